"""The operations that a node can have."""
