"""BrainScript text to a typed graph of nodes."""
