"""Products with weights, as generated code."""
