"""Data and parameter files, to and from NumPy arrays."""
