"""Imports `benchmarks`, which is not installed. The root leaves the path again: its folders would hide others."""

import sys

from support import ROOT

sys.path.insert(0, str(ROOT))
try:
    import benchmarks
finally:
    sys.path.remove(str(ROOT))

__all__ = ["benchmarks"]
