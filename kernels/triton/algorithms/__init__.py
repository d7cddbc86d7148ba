"""The kernels of each `Algorithm`, for a GPU."""
