"""Pairs of steps: the rewrites that keep work off a pair axis, and the passes over pairs that remain."""
