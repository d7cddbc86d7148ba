"""`scripts/gpu-check`: the tests and benchmarks that matter most on a GPU, within a time limit."""
