"""Checks each form of a workload against double precision, then times it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.gpu.static import traffic_of
from benchmarks.report import Record
from benchmarks.workloads.catalogue import brainc_form
from benchmarks.workloads.checking import check, reference, step_of
from benchmarks.workloads.workload import PASSES, Data, Peer, Tensors, Workload
from brainc.runtime.plans.timing import WARM_UPS, seconds_per_call, synchronize


def forms_of(workload: Workload, tune: bool = False) -> dict[str, Peer]:
    return {
        "brainc": partial(brainc_form, workload, tune=tune),
        **workload.peers,
        "brainc, torch back end": partial(brainc_form, workload, backend="torch"),
    }


def measure(workload: Workload, forms: dict[str, Peer], device: torch.device, budget: float | None) -> Iterator[Record]:
    """A record for each form and pass. Without a `budget` of seconds for each, they are only built and checked."""
    torch.backends.cudnn.allow_tf32 = False  # float means float, for all
    torch.compiler.reset()  # or a function that many workloads share would run out of recompilations
    data = Data(workload.lengths, device)
    given = workload.tensors(data)
    dy, expected = reference(workload, data, given)
    for name, make in forms.items():
        form = None
        for which in PASSES:
            record: Record = {"workload": workload.name, "form": name, "pass": which}
            try:
                form = form or make(data, given)
                step = step_of(form, dy if which != "forward" else None)
                for _ in range(WARM_UPS if name == "brainc" else 1):  # launched one by one, recorded and replayed
                    record["error"] = check(form, step(), given, expected)
                if budget is not None:
                    record["seconds"] = seconds_per_call(step, device, budget, warm_ups=0)
            except Exception as fault:  # one form's failure must not cost the others their turn
                record["failure"] = f"{type(fault).__name__}: {fault}".strip()[:400]
                synchronize(device)  # raises if the GPU is now unusable, and the process is then replaced
            yield record
    if budget is not None:
        yield from _copies(workload, data, given, budget)


def _copies(workload: Workload, data: Data, given: Tensors, budget: float) -> Iterator[Record]:
    """A copy that moves the least bytes that the workload could: half of them read, and half written."""
    for which, cost in zip(PASSES, traffic_of(workload, data, given), strict=True):
        source = torch.zeros(cost.least // 8, device=data.device)
        seconds = seconds_per_call(partial(torch.empty_like(source).copy_, source), data.device, budget)
        yield {"workload": workload.name, "form": "copy", "pass": which, "seconds": seconds, "bytes": cost.least}
