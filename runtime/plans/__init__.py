"""Runs plans of Triton kernels and library calls."""
