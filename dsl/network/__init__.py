"""The graph of nodes, and their types."""
