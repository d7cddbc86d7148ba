"""By how much a process's peak memory grows in one forward and backward pass. Run as a module, it measures one form."""

from __future__ import annotations

import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.report import Record
from benchmarks.workloads import attention, matrices
from benchmarks.workloads.catalogue import brainc_form
from benchmarks.workloads.workload import Data, Workload

JOB = (sys.executable, "-m", "benchmarks.cpu.memory")
_STATUS = Path("/proc/self/status")
IS_MEASURABLE = _STATUS.is_file()


def _with_peer(workload: Workload, name: str) -> Workload:
    return replace(workload, peers={name: workload.peers[name]})


def long_sequences(tiny: bool) -> dict[str, Workload]:
    """Each has one peer, the most frugal."""
    heads, size, steps = (2, 4, 16) if tiny else (8, 64, 2048)
    cases = (
        _with_peer(matrices.workload("gated-attention", heads, size, size, np.array([steps])), "chunks of 64"),
        _with_peer(attention.workload("causal", heads, size, "single", np.array([2 * steps])), "one by one"),
    )
    return {case.name: case for case in cases}


def memory_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())[0])


def growth(workload: str, form: str, backend: str, tiny: bool) -> Record:
    """Over what the process holds once it has the inputs, and has run a short sequence and so built its kernels."""
    chosen = long_sequences(tiny)[workload]
    make = chosen.peers.get(form) or partial(brainc_form, chosen, backend=backend)
    short, long = (Data(lengths, torch.device("cpu")) for lengths in (np.array([3]), chosen.lengths))
    long.built = short.built
    for data in (short, long):
        made = make(data, chosen.tensors(data))
        before = memory_bytes("VmRSS")
        y = made.function(*made.operands)
        torch.autograd.grad(y, made.operands, torch.ones_like(y))
    return {"steps": long.rows, "bytes": memory_bytes("VmHWM") - before}


if __name__ == "__main__":
    print(json.dumps(growth(**json.loads(sys.argv[1]))))
