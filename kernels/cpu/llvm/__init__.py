"""The kernel IR as LLVM's, and that as machine code."""
