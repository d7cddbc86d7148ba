"""The search for the node that first made a NaN."""
