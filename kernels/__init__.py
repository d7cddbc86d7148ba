"""A plan's steps as kernels: typed statements, and from those Triton source or machine code for a CPU."""
