"""Imports `benchmarks`, which is not installed. The root leaves the path again: its folders would hide others."""

import sys

from click.testing import CliRunner
from support import ROOT

sys.path.insert(0, str(ROOT))
try:
    import benchmarks
finally:
    sys.path.remove(str(ROOT))

__all__ = ["benchmarks", "run"]


def run(folder, *args, code=0):
    from benchmarks.__main__ import main

    result = CliRunner().invoke(main, [*args, "--tiny", "-o", str(folder)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output
