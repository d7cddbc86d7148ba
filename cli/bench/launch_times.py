"""A time for each launch of a plan: a GPU's where there is one, and else the interpreter's, within a few seconds."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from brainc.driver.bound import BoundNetwork
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.render import printable
from brainc.formats.data import Minibatch, Samples
from brainc.formats.packing import count_rows, slice_rows
from brainc.formats.sequences import take
from brainc.kernels.triton.launchers import Interpreted
from brainc.lowering.schedule.plan import Plan
from brainc.runtime.backends import Backend
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.timing import StepTimer, on_device, on_processor

# The interpreter is given the whole minibatch, or failing that a few samples, within these bytes and processor seconds.
WHOLE_BYTES, WHOLE_SECONDS = 2**23, 2
FEW_BYTES, FEW_SECONDS = 2**30, 10
FEW_SAMPLES = 2  # so that a loop has a previous step
_NO_GPU = "there is no GPU"


class Times(NamedTuple):
    seconds: dict[int, float]  # by the launch's number
    heading: str
    per_second: int  # of the heading's unit
    remark: str

    def of(self, number: int) -> float | str:
        return self.seconds[number] * self.per_second if number in self.seconds else "-"


class _OutOfTime(Exception):
    pass


def device_times(plan: Plan, tensors: Tensors, layouts: Layouts, device: torch.device) -> Times:
    executor = Executor(plan, device, Backend.choose("triton", device).launcher)
    with torch.no_grad():
        seconds = StepTimer(executor, on_device).medians(tensors, layouts)
    total = sum(x for number, x in seconds.items() if not plan.steps[number].cached)
    remark = f"the launches take {total * 1e6:,.1f} us on the device, without Python and the gaps between them"
    return Times(seconds, "device us", 10**6, remark)


def interpreter_times(plan: Plan, bound: BoundNetwork, minibatch: Minibatch, moved: int, samples: int) -> Times:
    """`moved` is the bytes that the plan moves for the minibatch's `samples`."""
    seconds, finished = dict[int, float](), False
    remark = f"{_NO_GPU}: the times are those of Triton's interpreter on the CPU, and no guide to a GPU's"
    try:
        if moved <= WHOLE_BYTES:
            seconds, finished = _interpreted(plan, bound, minibatch, WHOLE_SECONDS)
        if not finished and moved * FEW_SAMPLES <= FEW_BYTES * max(samples, FEW_SAMPLES):
            seconds, finished = _interpreted(plan, bound, _start_of(minibatch), FEW_SECONDS)
            remark += f"\nto be quick, it ran at most {FEW_SAMPLES} samples; the bytes are for the whole minibatch"
    except Error as fault:  # random data need not suit the network
        remark = f"{_NO_GPU}, and the interpreter has timed nothing, because {printable(fault.diagnostics[0].message)}"
    else:
        if not finished:
            remark += "\nit would take too long over the launches marked -"
    return Times(seconds, "interpreter ms", 10**3, remark)


def _start_of(minibatch: Minibatch) -> Minibatch:
    """The first few samples of the first sequence."""
    first, streams = take(minibatch, 0, min(len(minibatch.ids), 1)), {}
    for name, samples in first.streams.items():
        rows = min(count_rows(samples.data), FEW_SAMPLES)
        streams[name] = Samples(slice_rows(samples.data, 0, rows), np.full(len(first.ids), rows))
    return replace(first, streams=streams)


def _interpreted(plan: Plan, bound: BoundNetwork, minibatch: Minibatch, budget: float) -> tuple[dict[int, float], bool]:
    """The times that were found before the budget ran out, and whether those are all."""
    end = time.process_time() + budget

    def look_at_clock(*access: object) -> None:
        if time.process_time() > end:
            raise _OutOfTime

    executor = Executor(plan, torch.device("cpu"), lambda kernel: Interpreted(kernel, observer=look_at_clock))
    timer = StepTimer(executor, on_processor)
    try:
        with torch.no_grad():
            timer.run(*bound.supply(minibatch))
    except _OutOfTime:  # a loop that was cut short would have too small a time
        return {number: x for number, x in timer.seconds().items() if not plan.steps[number].loop}, False
    return timer.seconds(), True
