"""Nodes to primitives, their gradients, and the plan that computes them."""
