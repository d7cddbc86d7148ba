"""What kernels compute, for every target. A target's frames say which program computes it, and in which order."""
