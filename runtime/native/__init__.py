"""The native back end: runs plans as machine code on the CPU."""
