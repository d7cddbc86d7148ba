"""`brainc bench`."""
