"""CNTK Text Format."""
