"""The kernels of loops over a matrix state."""
