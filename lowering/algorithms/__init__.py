"""The primitives that are algorithms along each sequence, with kernels of their own."""
