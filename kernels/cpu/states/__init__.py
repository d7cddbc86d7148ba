"""The frame of a loop over a matrix state."""
