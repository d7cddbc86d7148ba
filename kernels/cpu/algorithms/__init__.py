"""The kernels of each `Algorithm`, for a CPU."""
