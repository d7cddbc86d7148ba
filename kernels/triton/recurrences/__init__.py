"""The kernels that take a recurrence through all its steps."""
