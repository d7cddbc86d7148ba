"""`brainc bench`: what each launch of a plan moves and needs and, on a GPU, how long the plan takes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from brainc._compile import build_all, plan_of, step_name
from brainc._data import Report, Supplier, open_source
from brainc._listing import table
from brainc._run import function_of
from brainc._splitting import samples_for
from brainc.dsl.diagnostics import error
from brainc.dsl.graph import Node
from brainc.formats.data import Csr, Minibatch, Samples
from brainc.kernels.build import require_triton
from brainc.kernels.emit import emit_plan
from brainc.kernels.kernel import Kernel
from brainc.kernels.targets import SHARED_MEMORY, Binary
from brainc.lowering.context import shape_of
from brainc.lowering.primitives import Compact
from brainc.lowering.values import in_order
from brainc.runtime.backends import Backend, Function, default_device
from brainc.runtime.executor import Tensors
from brainc.runtime.layout import Layouts
from brainc.runtime.timing import seconds_per_call
from brainc.runtime.traffic import Traffic
from brainc.training.feeding import host_type
from brainc.training.selection import _INDEX_OPERANDS, Graphs, Selection

MOST_RANDOM_VALUES = 2**31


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
    device = default_device()
    if inputs or aliases:
        selection, source = open_source(selection, inputs, aliases, report)
        supplier = Supplier(selection, next(source.minibatches(1)), params, device, report)
        graphs = selection.graphs(supplier.feeds)
        size = samples_for([*graphs.outputs.values(), *filter(None, [graphs.differentiated]), *graphs.wanted.values()])
        minibatch, origin = next(source.minibatches(size)), "the first minibatch"
    else:
        minibatch, origin = random_minibatch(selection, sequences, length), "random data"
        supplier = Supplier(selection, minibatch, params, device, report)
    tensors, layouts = supplier.supply(minibatch)
    samples = max((layout.count for axis, layout in layouts.items() if not axis.entries), default=0)
    lines = [f"{origin}: {layouts.sequences:,} sequences, {samples:,} samples"]

    target, start = _target(device), time.perf_counter()
    plan = plan_of(graphs := selection.graphs(supplier.feeds))
    kernels = emit_plan(plan)
    with _empty_cache():
        binaries = build_all(kernels, target)
    cold = time.perf_counter() - start

    roots = [*graphs.outputs.values(), *filter(None, [graphs.differentiated])]
    wheres = {str(i): value for i, value in enumerate(in_order(roots)) if isinstance(value.op, Compact)}
    Backend.choose("torch", device).function(wheres)(tensors, layouts)  # finds the lengths of their axes
    traffic = Traffic(plan, tensors, layouts, device)
    total, least = traffic.total(), traffic.least()
    lines += [
        _launches(traffic, kernels, binaries),
        f"bytes moved: {total:,}" + (f", {total / least:.2f} times the least possible ({least:,})" if least else ""),
        f"peak memory: {traffic.peak():,} bytes, apart from inputs and parameters",
        f"cold compile for {target}: {cold:.1f} s",
    ]
    if device.type == "cuda":
        lines += compare_times(graphs, tensors, layouts, device, total, tune=tune)
    else:
        lines.append("there is no GPU, so nothing was timed" + (" or tuned" if tune else ""))
    return "\n".join(lines)


def random_minibatch(selection: Selection, sequences: int, length: int) -> Minibatch:
    """Every axis gets the same lengths, so that axes which the network brings together agree."""
    values = sequences * length * max(sum(1 if n.type.sparse else n.type.size for n in selection.inputs), 1)
    if values > MOST_RANDOM_VALUES:
        raise error(f"the random data would have {values:,} values", help="lower --sequences or --length")
    random, real = np.random.default_rng(0), host_type(selection.precision)
    spread = random.integers(0, length // 2 + 1, sequences // 2)
    lengths = random.permutation(length + np.concatenate([spread, -spread, np.zeros(sequences % 2, np.int64)]))
    rows = sequences * length
    indices = {n.inputs[_INDEX_OPERANDS[n.op.name]] for n in selection.nodes if n.op.name in _INDEX_OPERANDS}
    conditions = {n.inputs[0] for n in selection.nodes if n.op.name == "Where"}

    def data(node: Node) -> np.ndarray | Csr:
        shape = (rows, *shape_of(node))
        if node.type.sparse:
            return Csr(np.arange(rows + 1), random.integers(0, node.type.size, rows), np.ones(rows, real))
        if node in indices:
            return np.zeros(shape, real)  # the one index that is always in range
        return random.integers(0, 2, shape).astype(real) if node in conditions else random.standard_normal(shape, real)

    return Minibatch({node.name: Samples(data(node), lengths) for node in selection.inputs}, np.arange(sequences), 1)


def _target(device: torch.device) -> str:
    own = "sm_{}{}".format(*torch.cuda.get_device_capability(device)) if device.type == "cuda" else ""
    return own if own in SHARED_MEMORY else "sm_90"


@contextmanager
def _empty_cache() -> Iterator[None]:
    from triton import knobs

    with TemporaryDirectory() as folder, knobs.cache.scope():
        knobs.cache.dir = folder
        yield


def _launches(traffic: Traffic, kernels: Mapping[int, Kernel], binaries: Mapping[int, Binary]) -> str:
    rows: list[list[object]] = [["launch", "form", "bytes moved", "load bits", "registers", "spills", ""]]
    for i, step in enumerate(traffic.plan.steps):
        kernel, binary = kernels.get(i), binaries.get(i)
        needs = [binary.widest_load, binary.registers, binary.spill_bytes] if binary else [""] * 3
        when = "only when parameters change" if step.cached else "at every time step" if step.loop else ""
        rows.append([step_name(step, kernel), step.group.form, traffic.moved(step), *needs, when])
    return table(rows)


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
