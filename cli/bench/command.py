"""`brainc bench`: the time, bytes and source lines of each launch and, on a GPU, the time of the whole plan."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import torch

from brainc.cli.bench.launch_times import Times, device_times, interpreter_times
from brainc.cli.bench.random_data import random_minibatch
from brainc.cli.compile import build_all, plan_of, step_name
from brainc.cli.data import Report, open_source, with_stand_ins
from brainc.cli.listing import table
from brainc.cli.run.command import function_of
from brainc.driver.bound import BoundNetwork
from brainc.driver.selection import Graphs, Selection
from brainc.driver.splitting import samples_for
from brainc.dsl.diagnostics.render import printable
from brainc.formats.dot import shortened
from brainc.kernels.kernel import Kernel
from brainc.kernels.triton.build import require_triton
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.targets import SHARED_MEMORY, Binary
from brainc.lowering.ir.graph import in_order
from brainc.lowering.ir.primitives import Compact
from brainc.lowering.schedule.plan import Step
from brainc.runtime.backends import Backend, Function, default_device
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Tensors
from brainc.runtime.plans.timing import seconds_per_call
from brainc.runtime.traffic import Traffic

MOST_LINES = 20  # of source, under one launch
LONGEST_LINE = 100


def bench_network(
    selection: Selection,
    *,
    report: Report,
    inputs: Sequence[str],
    params: Path | None,
    aliases: Mapping[str, str],
    tune: bool,
    sequences: int,
    length: int,
) -> str:
    require_triton()
    device, given = default_device(), with_stand_ins(selection, params, report)
    if inputs or aliases:
        selection, source = open_source(selection, inputs, aliases, report)
        bound = BoundNetwork(selection, Backend.choose("triton", device), given)
        graphs = selection.graphs(bound.feeds(next(source.minibatches(1))))
        size = samples_for([*graphs.roots, *graphs.wanted.values()])
        minibatch, origin = next(source.minibatches(size)), "the first minibatch"
    else:
        minibatch, origin = random_minibatch(selection, sequences, length), "random data"
        bound = BoundNetwork(selection, Backend.choose("triton", device), given)
    tensors, layouts = bound.supply(minibatch)
    samples = max((layout.count for axis, layout in layouts.items() if not axis.entries), default=0)
    lines = [f"{origin}: {layouts.sequences:,} sequences, {samples:,} samples"]

    target, start = _target(device), time.perf_counter()
    plan = plan_of(graphs := selection.graphs(bound.feeds(minibatch)))
    kernels = emit_plan(plan)
    with _empty_cache():
        binaries = build_all(kernels, target)
    cold = time.perf_counter() - start

    wheres = {str(i): value for i, value in enumerate(in_order(graphs.roots)) if isinstance(value.op, Compact)}
    Backend.choose("torch", device).function(wheres)(tensors, layouts)  # finds the lengths of their axes
    traffic = Traffic(plan, tensors, layouts, device)
    total, least = traffic.total(), traffic.least()
    if device.type == "cuda":
        whole = compare_times(graphs, tensors, layouts, device, total, tune=tune)  # first, since it may tune
        times = device_times(plan, tensors, layouts, device)
    else:
        whole = ["--tune is ignored: it needs a GPU"] * tune
        times = interpreter_times(plan, bound, minibatch, total, samples)
    return "\n".join(
        [
            *lines,
            *_launches(traffic, kernels, binaries, times),
            f"bytes moved: {total:,}"
            + (f", {total / least:.2f} times the least possible ({least:,})" if least else ""),
            f"peak memory: {traffic.peak():,} bytes, apart from inputs and parameters",
            f"cold compile for {target}: {cold:.1f} s",
            times.remark,
            *whole,
        ]
    )


def _target(device: torch.device) -> str:
    own = "sm_{}{}".format(*torch.cuda.get_device_capability(device)) if device.type == "cuda" else ""
    return own if own in SHARED_MEMORY else "sm_90"


@contextmanager
def _empty_cache() -> Iterator[None]:
    from triton import knobs

    with TemporaryDirectory() as folder, knobs.cache.scope():
        knobs.cache.dir = folder
        yield


def _launches(
    traffic: Traffic, kernels: Mapping[int, Kernel], binaries: Mapping[int, Binary], times: Times
) -> Iterator[str]:
    rows: list[list[object]] = [
        ["launch", "form", "bytes moved", "load bits", "registers", "spills", times.heading, ""]
    ]
    for i, step in enumerate(traffic.plan.steps):
        kernel, binary = kernels.get(i), binaries.get(i)
        needs = [binary.widest_load, binary.registers, binary.spill_bytes] if binary else [""] * 3
        when = "only when parameters change" if step.cached else "at every time step" if step.loop else ""
        rows.append([step_name(step, kernel), step.group.form, traffic.moved(step), *needs, times.of(i), when])
    heading, *launches = table(rows).split("\n")
    yield heading
    for launch, step in zip(launches, traffic.plan.steps, strict=True):
        yield launch
        yield from (f"    {line}" for line in _source_lines(step))


def _source_lines(step: Step) -> list[str]:
    """A saved model has no lines, so there the nodes' names stand in."""
    lines: dict[tuple[bool, str, int], str] = {}
    for origin in step.origins:
        if (span := origin.span) and span.line:
            text = f"{PurePath(span.file).name}:{span.line}  {shortened(span.text.strip(), LONGEST_LINE)}"
            lines[origin.gradient, span.file, span.line] = printable(text)
        else:
            lines[origin.gradient, origin.node, 0] = shortened(origin.node, LONGEST_LINE)
    shown = ["gradient of " * key[0] + lines[key] for key in sorted(lines)]
    return (
        shown if len(shown) <= MOST_LINES else [*shown[: MOST_LINES - 1], f"and {len(shown) - MOST_LINES + 1:,} more"]
    )


def compare_times(
    graphs: Graphs, tensors: Tensors, layouts: Layouts, device: torch.device, moved: int, *, tune: bool
) -> list[str]:
    def seconds(function: Function) -> float:
        with torch.no_grad():
            return seconds_per_call(lambda: function(tensors, Layouts(layouts, layouts.sequences, layouts.ids)), device)

    backends = Backend.choose("triton", device, tune=tune), Backend.choose("torch", device)
    ours, theirs = (seconds(function_of(graphs, backend)) for backend in backends)
    return [
        f"{backends[0]}: {ours * 1e6:,.1f} us a minibatch, {moved / ours / 1e9:,.1f} GB/s",
        f"{backends[1]}: {theirs * 1e6:,.1f} us a minibatch, {theirs / ours:.2f} times as long",
    ]
