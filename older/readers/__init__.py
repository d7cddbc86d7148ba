"""The readers that CNTK had before its text format."""
