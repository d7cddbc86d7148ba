"""The frames of a pass over pairs of steps."""
