"""CNTK's outer configuration format, and the all-BrainScript form that takes its place."""
