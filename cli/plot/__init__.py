"""`brainc plot`."""
