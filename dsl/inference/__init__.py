"""Finds the type of every node."""
