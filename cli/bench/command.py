"""`brainc bench`: the time, bytes and source lines of each launch and the time of the whole plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

import torch

from brainc.cli.bench.builds import Build, cold_build
from brainc.cli.bench.launch_times import TimeColumn, device_times, interpreter_times, native_times
from brainc.cli.bench.random_data import random_minibatch
from brainc.cli.compile import step_name
from brainc.cli.data import Report, open_source, with_stand_ins
from brainc.cli.listing import table
from brainc.driver.bound import BoundNetwork
from brainc.driver.selection import Selection
from brainc.driver.splitting import samples_for
from brainc.dsl.diagnostics.render import printable
from brainc.formats.dot import shortened
from brainc.lowering.gradients import gradients_of_sum
from brainc.lowering.ir.graph import in_order
from brainc.lowering.ir.primitives import Compact
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.traffic import Traffic
from brainc.runtime.backends import Backend, default_device
from brainc.runtime.traffic import measure_traffic

MOST_LINES = 20  # of source, under one launch
LONGEST_LINE = 100


def bench_network(
    selection: Selection,
    *,
    report: Report,
    inputs: Sequence[str],
    params: Path | None,
    aliases: Mapping[str, str],
    backend: str,
    tune: bool,
    sequences: int,
    length: int,
) -> str:
    chosen, given = _backend(backend, tune), with_stand_ins(selection, params, report)
    if inputs or aliases:
        selection, source = open_source(selection, inputs, aliases, report)
        bound = BoundNetwork(selection, chosen, given)
        graphs = selection.graphs(bound.feeds(next(source.minibatches(1))))
        size = samples_for([*graphs.roots, *graphs.wanted.values()])
        minibatch, origin = next(source.minibatches(size)), "the first minibatch"
    else:
        minibatch, origin = random_minibatch(selection, sequences, length), "random data"
        bound = BoundNetwork(selection, chosen, given)
    tensors, layouts = bound.supply(minibatch)
    samples = max((layout.count for axis, layout in layouts.items() if not axis.entries), default=0)
    lines = [f"{origin}: {layouts.sequences:,} sequences, {samples:,} samples"]

    graphs = selection.graphs(bound.feeds(minibatch))
    of = graphs.differentiated
    gradients = gradients_of_sum(of, graphs.wanted, chosen.vector_bytes) if of else {}
    build = cold_build({**graphs.outputs, **gradients}, chosen)

    wheres = {str(i): value for i, value in enumerate(in_order(graphs.roots)) if isinstance(value.op, Compact)}
    Backend.choose("torch", chosen.device).function(wheres)(tensors, layouts)  # finds the lengths of their axes
    traffic = measure_traffic(build.plan, tensors, layouts, chosen.device)
    total, least = traffic.total(), traffic.least()
    if chosen.device.type == "cuda":
        times = device_times(build.plan, graphs, chosen, tensors, layouts, total)
    elif chosen.name == "native":
        times = native_times(build.plan, graphs, bound, minibatch, total, samples)
    else:
        times = interpreter_times(build.plan, bound, minibatch, total, samples)
    lines += _launches(traffic, build, times)
    lines += [
        f"bytes moved: {total:,}" + (f", {total / least:.2f} times the least possible ({least:,})" if least else ""),
        f"peak memory: {traffic.peak():,} bytes, apart from inputs and parameters",
        f"cold compile for {build.target}: {build.seconds:.1f} s",
        *times.remarks,
    ]
    if tune and chosen.device.type != "cuda":
        lines.append("--tune is ignored: it needs a GPU")
    return "\n".join(lines)


def _backend(name: str, tune: bool) -> Backend:
    """Always one that has launches, so never torch's."""
    device = default_device()
    if name == "native" or (name == "auto" and Backend.choose(name, device).name != "triton"):
        return Backend.choose("native", torch.device("cpu"))
    return Backend.choose("triton", device, tune=tune)


def _launches(traffic: Traffic, build: Build, times: TimeColumn) -> Iterator[str]:
    rows: list[list[object]] = [
        ["launch", "form", "bytes moved", "load bits", "registers", "spills", times.heading, ""]
    ]
    for i, step in enumerate(build.plan.steps):
        name, needs = build.names.get(i) or step_name(step, None), build.needs.get(i, ("", "", ""))
        when = "only when parameters change" if step.cached else "at every time step" if step.loop else ""
        rows.append([name, step.group.form, traffic.moved(step), *needs, times.of(i), when])
    heading, *launches = table(rows).split("\n")
    yield heading
    for launch, step in zip(launches, build.plan.steps, strict=True):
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
    shown = [f"gradient of {text}" if is_gradient else text for (is_gradient, _, _), text in sorted(lines.items())]
    if len(shown) <= MOST_LINES:
        return shown
    return [*shown[: MOST_LINES - 1], f"and {len(shown) - MOST_LINES + 1:,} more"]
