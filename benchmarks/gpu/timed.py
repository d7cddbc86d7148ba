"""Checks each form of a workload against double precision, then times it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from benchmarks.gpu.static import traffic_of
from benchmarks.report import Record
from benchmarks.workloads.catalogue import brainc_form
from benchmarks.workloads.checking import Minibatch, Step, check, minibatches_of, step_of
from benchmarks.workloads.workload import PASSES, Form, Peer, Workload
from brainc import _tensors
from brainc.runtime import layout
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
    minibatches = minibatches_of(workload, device)
    for name, make in forms.items():
        made: list[Form] = []
        for which in PASSES:
            record: Record = {"workload": workload.name, "form": name, "pass": which}
            try:
                made, steps = made or [make(minibatch.data, minibatch.given) for minibatch in minibatches], []
                for form, minibatch in zip(made, minibatches, strict=True):
                    steps.append(step := step_of(form, minibatch.dy if which != "forward" else None))
                    for _ in range(WARM_UPS if name.startswith("brainc") else 1):  # launched, recorded and replayed
                        error = check(form, step(), minibatch.given, minibatch.expected)
                        record["error"] = max(error, record.get("error", 0))
                if budget is not None:
                    record["seconds"] = _seconds_per_call(steps, device, budget)
            except Exception as fault:  # one form's failure must not cost the others their turn
                record["failure"] = f"{type(fault).__name__}: {fault}".strip()[:400]
                synchronize(device)  # raises if the GPU is now unusable, and the process is then replaced
            yield record
    if budget is not None:
        yield from _copies(workload, minibatches, budget)


def _seconds_per_call(steps: Sequence[Step], device: torch.device, budget: float) -> float:
    """Minibatches take turns, and brainc meets each one's lengths and indices as if for the first time."""

    def each_in_turn() -> None:
        for step in steps:
            layout._recent.clear()
            _tensors._verified.clear()
            step()

    return seconds_per_call(each_in_turn if len(steps) > 1 else steps[0], device, budget, warm_ups=0) / len(steps)


def _copies(workload: Workload, minibatches: Sequence[Minibatch], budget: float) -> Iterator[Record]:
    """A copy that moves the least bytes that the workload could: half of them read, and half written."""
    device, costs = minibatches[0].data.device, [traffic_of(workload, x.data, x.given) for x in minibatches]
    for which, *of_pass in zip(PASSES, *costs, strict=True):
        least = sum(cost.least for cost in of_pass) // len(of_pass)
        source = torch.zeros(least // 8, device=device)
        seconds = seconds_per_call(partial(torch.empty_like(source).copy_, source), device, budget)
        yield {"workload": workload.name, "form": "copy", "pass": which, "seconds": seconds, "bytes": least}
