"""Saved models: brainc's own, and CNTK's two formats."""
