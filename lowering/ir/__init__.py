"""The graph of primitives."""
