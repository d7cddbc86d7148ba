"""Recurrences: building a loop, and the forms in which it can be run."""
