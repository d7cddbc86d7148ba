"""A time for each launch of a plan, within a few seconds: on a GPU, as machine code, or in Triton's interpreter."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from brainc.cli.run.command import function_of
from brainc.driver.bound import BoundNetwork
from brainc.driver.selection import Graphs
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.render import printable
from brainc.formats.data import Minibatch, Samples
from brainc.formats.packing import count_rows, slice_rows
from brainc.formats.sequences import sizes, take
from brainc.kernels.triton.launchers import Interpreted
from brainc.lowering.schedule.plan import Plan
from brainc.runtime.backends import Backend, Function
from brainc.runtime.layout import Layouts
from brainc.runtime.native.executor import NativeExecutor
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.timing import WARM_UPS, StepTimer, on_clock, on_device, on_processor, seconds_per_call

# The interpreter is given the whole minibatch, or failing that a few samples, within these bytes and processor seconds.
WHOLE_BYTES, WHOLE_SECONDS = 2**23, 2
FEW_BYTES, FEW_SECONDS = 2**30, 10
FEW_SAMPLES = 2  # so that a loop has a previous step
NATIVE_BYTES = 2**30  # machine code is given as much of the minibatch as moves these
_NO_GPU = "there is no GPU"


class TimeColumn(NamedTuple):
    """The table's column of times, and the lines that go below it."""

    seconds: dict[int, float]  # by the launch's number
    heading: str
    per_second: int  # of the heading's unit
    remarks: list[str]

    def of(self, number: int) -> float | str:
        return self.seconds[number] * self.per_second if number in self.seconds else "-"


class _OutOfTime(Exception):
    pass


def device_times(
    plan: Plan, graphs: Graphs, backend: Backend, tensors: Tensors, layouts: Layouts, moved: int
) -> TimeColumn:
    whole = compare_times(graphs, backend, tensors, layouts, moved)  # first, since it may tune
    with torch.no_grad():
        seconds = StepTimer(Executor(plan, backend.device, backend.launcher), on_device).medians(tensors, layouts)
    total = sum(x for number, x in seconds.items() if not plan.steps[number].cached)
    remark = f"the launches take {total * 1e6:,.1f} us on the device, without Python and the gaps between them"
    return TimeColumn(seconds, "device us", 10**6, [remark, *whole])


def native_times(
    plan: Plan, graphs: Graphs, bound: BoundNetwork, minibatch: Minibatch, moved: int, samples: int
) -> TimeColumn:
    """`moved` is the bytes that the plan moves for the minibatch's `samples`."""
    remarks, most = [], max(samples * NATIVE_BYTES // max(moved, 1), FEW_SAMPLES)
    if most < samples:
        minibatch = _start_of(minibatch, most)
        remarks.append(_only(most))
    tensors, layouts = bound.supply(minibatch)
    try:
        with torch.no_grad():
            seconds = StepTimer(NativeExecutor(plan), on_clock).medians(tensors, layouts)
    except Error as fault:  # random data need not suit the network
        return TimeColumn(
            {}, "CPU us", 10**6, [f"nothing was timed, because {printable(fault.diagnostics[0].message)}"]
        )
    threads = "one thread" if torch.get_num_threads() == 1 else f"{torch.get_num_threads()} threads"
    remarks.append(f"the launches take {sum(seconds.values()) * 1e6:,.1f} us on {threads}")
    remarks += compare_times(graphs, bound.backend, tensors, layouts, None if most < samples else moved)
    return TimeColumn(seconds, "CPU us", 10**6, remarks)


def compare_times(graphs: Graphs, backend: Backend, tensors: Tensors, layouts: Layouts, moved: int | None) -> list[str]:
    """The time of the whole plan, and of the torch back end. With the bytes `moved`, also their rate."""
    device = backend.device
    warm_ups = WARM_UPS if device.type == "cuda" else 1

    def seconds(function: Function) -> float:
        def call() -> None:
            function(tensors, Layouts(layouts, layouts.sequences, layouts.ids))

        with torch.no_grad():
            return seconds_per_call(call, device, warm_ups=warm_ups)

    reference = Backend.choose("torch", device)
    ours, theirs = seconds(function_of(graphs, backend)), seconds(function_of(graphs, reference))
    rate = "" if moved is None else f", {moved / ours / 1e9:,.1f} GB/s"
    return [
        f"{backend}: {ours * 1e6:,.1f} us a minibatch{rate}",
        f"{reference}: {theirs * 1e6:,.1f} us a minibatch, {theirs / ours:.2f} times as long",
    ]


def interpreter_times(plan: Plan, bound: BoundNetwork, minibatch: Minibatch, moved: int, samples: int) -> TimeColumn:
    """`moved` is the bytes that the plan moves for the minibatch's `samples`."""
    seconds, finished = dict[int, float](), False
    remarks = [f"{_NO_GPU}: the times are those of Triton's interpreter on the CPU, and no guide to a GPU's"]
    try:
        if moved <= WHOLE_BYTES:
            seconds, finished = _interpreted(plan, bound, minibatch, WHOLE_SECONDS)
        if not finished and moved * FEW_SAMPLES <= FEW_BYTES * max(samples, FEW_SAMPLES):
            seconds, finished = _interpreted(plan, bound, _start_of(minibatch, FEW_SAMPLES), FEW_SECONDS)
            remarks.append(_only(FEW_SAMPLES))
    except Error as fault:  # random data need not suit the network
        cause = printable(fault.diagnostics[0].message)
        remarks = [f"{_NO_GPU}, and the interpreter has timed nothing, because {cause}"]
    else:
        if not finished:
            remarks.append("it would take too long over the launches marked -")
    return TimeColumn(seconds, "interpreter ms", 10**3, remarks)


def _only(samples: int) -> str:
    return f"to be quick, it ran at most {samples:,} samples; the bytes are for the whole minibatch"


def _start_of(minibatch: Minibatch, most: int) -> Minibatch:
    """The first sequences, as many as have `most` samples; or the start of the first, if that has more."""
    if whole := int(np.searchsorted(np.cumsum(sizes(minibatch)), most, side="right")):
        return take(minibatch, 0, whole)
    first, streams = take(minibatch, 0, min(len(minibatch.ids), 1)), {}
    for name, samples in first.streams.items():
        rows = min(count_rows(samples.data), most)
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
