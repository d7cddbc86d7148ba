"""brainc beside torch eager, `torch.compile` and a plain copy. Run `python -m benchmarks --help`."""
