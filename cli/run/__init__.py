"""`brainc run`."""
