"""Runs a measurement of `jobs` in a fresh process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from benchmarks.options import ROOT
from benchmarks.report import Record

JOBS = (sys.executable, "-m", "benchmarks.training.jobs")


def with_threads(threads: int) -> dict[str, str]:
    """The environment for a process that computes on so many threads."""
    return os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def launch(python: Sequence[str], environment: Mapping[str, str], **job: Any) -> Record:
    done = subprocess.run([*python, json.dumps(job)], cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{' '.join(python)} failed on {job}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])
