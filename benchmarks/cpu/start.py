"""Whole commands by the clock: on the torch back end, then with an empty cache of kernels, and then once more."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.options import ROOT
from benchmarks.report import Record

_EXAMPLES = ROOT / "examples"
COMMANDS = {
    "exec examples/spirals.cntk": ["exec", _EXAMPLES / "spirals.cntk"],
    "run examples/pool.bs": ["run", _EXAMPLES / "pool.bs", "--input", _EXAMPLES / "pool.ctf"],
    "ResNet-20, one training step": ["exec", Path(__file__).parent / "resnet20.cntk"],
}


def first_runs(name: str, backend: str, environment: Mapping[str, str]) -> Iterator[Record]:
    with TemporaryDirectory() as cache:
        for form, used in (("torch back end", "torch"), ("brainc, empty cache", backend), ("brainc, again", backend)):
            found = _run([*COMMANDS[name], "--backend", used], {**environment, "BRAINC_CACHE_DIR": cache})
            yield {"workload": name, "form": form, **found}


def _run(arguments: Sequence[object], environment: Mapping[str, str]) -> Record:
    """In an empty folder, so that no run finds an earlier one's model."""
    with TemporaryDirectory() as folder:
        images = np.random.default_rng(0).integers(0, 256, (64, 3072))
        lines = (f"|label {i % 10}:1 |image {' '.join(map(str, image))}\n" for i, image in enumerate(images))
        Path(folder, "images.ctf").write_text("".join(lines))
        command, start = [sys.executable, "-m", "brainc", *map(str, arguments)], time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return {"failure": done.stderr[-400:]} if done.returncode else {"seconds": time.perf_counter() - start}
