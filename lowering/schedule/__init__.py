"""From a graph of primitives to a plan of kernels and library calls."""
