"""What the kernels of an `Algorithm` share between the targets."""
