"""brainc compiles BrainScript networks to Triton kernels."""
