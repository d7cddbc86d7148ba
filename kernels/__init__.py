"""Plan steps to Triton source, and that source to launches."""
