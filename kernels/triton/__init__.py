"""Kernels for a GPU, in Triton: their frames, their text, and how they are built and launched."""
