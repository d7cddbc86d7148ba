"""Rewrites from a graph of primitives to an equivalent one."""
