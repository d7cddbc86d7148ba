"""A syntax tree to a graph of nodes."""
