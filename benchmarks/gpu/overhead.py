"""Python's share of a call: Triton's real launch path, down to a launcher that does nothing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.gpu.standin import stand_in_gpu
from benchmarks.report import Record
from benchmarks.workloads.catalogue import brainc_form
from benchmarks.workloads.workload import PASSES, Data, Workload
from brainc.runtime.plans.timing import seconds_per_call


def python_cost(workload: Workload) -> Iterator[Record]:
    """Not for a network with a `Where`, whose lengths would never be written."""
    device, launches = torch.device("cpu"), [0]
    data = Data(np.ones(2, np.int64), device)

    def count(*_: object) -> None:
        launches[0] += 1

    with stand_in_gpu(count):
        form = brainc_form(workload, data, workload.tensors(data))
        leaves = [x for x in (*form.operands, *form.weights.values()) if x.requires_grad]
        dy = torch.empty_like(form.function(*form.operands))

        def forward() -> None:
            with torch.no_grad():
                form.function(*form.operands)

        def both() -> None:
            torch.autograd.grad(form.function(*form.operands), leaves, dy)

        for which, step in zip(PASSES, (forward, both), strict=True):
            seconds = seconds_per_call(step, device)
            launches[0] = 0
            step()
            yield {"workload": workload.name, "pass": which, "seconds": seconds, "launches": launches[0]}
