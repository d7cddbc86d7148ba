"""The kernels of passes over pairs."""
