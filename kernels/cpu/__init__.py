"""Kernels for a CPU: frames that walk memory a vector at a time, and their machine code."""
