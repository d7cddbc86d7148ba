"""Training and reading, from end to end."""
