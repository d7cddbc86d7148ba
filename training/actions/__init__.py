"""What each `action` of a config's commands does."""
