"""Compile times, each in a fresh process with empty caches.

The figure is processor time, with that of the compilers that the process starts. It leaves out `import torch` and the
making of the data, and includes every other import.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.report import Record
from benchmarks.workloads.catalogue import brainc_form, gpu_workloads
from benchmarks.workloads.workload import Data

FIRST_CALL = "brainc, first call"


def cold_compile(name: str, how: str, length: int = 8) -> Record:
    """`how` is `brainc` for text to cubins, `torch.compile`, or `FIRST_CALL`, which also loads and launches them."""
    with TemporaryDirectory() as folder:
        caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.gpu.cold", name, how, str(length)],
            cwd=Path(__file__).parents[2],
            env=os.environ | caches | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
    record = {"workload": name, "compiler": how, "length": length}
    return record | ({"failure": done.stderr[-400:]} if done.returncode else json.loads(done.stdout.splitlines()[-1]))


def _measure(name: str, how: str, length: int) -> Record:
    workload = gpu_workloads()[name]
    data = Data(np.ones(8, np.int64) if workload.family == "dense" else np.full(2, length), torch.device("cpu"))
    given, record = workload.tensors(data), {}
    start = sum(os.times()[:4])
    if how == "brainc":
        from brainc.cli.compile import build_all, plan_of
        from brainc.driver.selection import Selection
        from brainc.dsl.reader import parse_network
        from brainc.kernels.triton.emit import emit_plan
        from brainc.lowering.ir.graph import DType

        network = parse_network(workload.text)
        selection = Selection(network, {"y": network.find("y")}, DType.FLOAT)
        record["kernels"] = len(build_all(emit_plan(plan_of(selection.graphs(selection.declared_feeds()))), "sm_90"))
    elif how == FIRST_CALL:
        from benchmarks.gpu.standin import stand_in_gpu

        with stand_in_gpu() as built, torch.no_grad():
            form = brainc_form(workload, data, given)
            form.function(*form.operands)
        record["kernels"] = len(built)
    else:
        with torch.no_grad():
            form = workload.peers[how](data, given)
            form.function(*form.operands)
    return {**record, "seconds": sum(os.times()[:4]) - start}


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
