"""The rules for the criteria and metrics of speech."""
