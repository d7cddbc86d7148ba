"""The model format of CNTK's Python API."""
