"""Inputs whose samples are rows: NumPy arrays and CSV."""
