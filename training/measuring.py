"""Criteria, metrics and gradients of a minibatch, which is shared among workers and run in parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainc.driver.bound import BoundNetwork, with_options
from brainc.driver.feeding import input_axis, random_key
from brainc.driver.merging import Adder
from brainc.driver.parts import InParts
from brainc.driver.splitting import additivity, fitting, parts, samples_for
from brainc.driver.streams import StreamState, part_of, state_types, supply
from brainc.driver.tables import Rows, Table
from brainc.driver.updates import commit, take_updates, update_outputs
from brainc.dsl.config.blocks import Block
from brainc.dsl.evaluate.building import without_collection
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import DEFAULT_AXIS
from brainc.formats.data import Minibatch
from brainc.formats.packing import count_rows
from brainc.formats.sequences import take
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Axis, DType, Graph
from brainc.lowering.lower import INFERENCE, Lowering, lower, needed_nodes
from brainc.lowering.rules.context import RANDOM_KEY, Mode
from brainc.lowering.rules.dropout import needs_random_key
from brainc.runtime.devices import upload
from brainc.runtime.layout import Layouts
from brainc.runtime.staged import Receiver
from brainc.training.accumulating import OPERAND, Accumulation
from brainc.training.gradients import check_gradient, gradient_name, with_gradients
from brainc.training.job import Job
from brainc.training.lattices import lattice_inputs
from brainc.training.rates import Rates
from brainc.training.readers.packing import Slots
from brainc.training.summing import Summing, early_buckets, summed_counts
from brainc.training.workers import Workers

TOTALS = "totals of the criteria"


def lengths_of(minibatch: Minibatch, name: str) -> np.ndarray:
    lengths = minibatch.streams[name].lengths
    return np.ones(len(minibatch.ids), np.int64) if lengths is None else lengths


@dataclass(frozen=True)
class Phase:
    """What a function is built for."""

    mode: Mode = INFERENCE
    normalization: tuple[tuple[str, float], ...] = ()  # options that replace those of every batch normalisation


class Measured(NamedTuple):
    """The criteria, metrics and gradients of some samples. The next measurement may write over them."""

    tensors: dict[str, Tensor]  # TOTALS, and each parameter's gradient
    counts: list[int]  # the samples of each node that is summed
    rows: Rows  # a table's gradient has only these


class Prepared(NamedTuple):
    """What a minibatch needs that does not depend on the steps before it."""

    minibatch: Minibatch
    rows: Rows  # all parts and all workers use those of the whole minibatch, so that their gradients simply add up
    data: tuple[dict[str, Tensor], Layouts] | None  # if it is sure to be run whole


class _Built(NamedTuple):
    function: Callable[..., dict[str, Tensor]]  # a `StagedFunction` if there are buckets
    axes: list[Axis | None]  # of each node
    running: list[str]  # the running statistics that it updates
    carried: dict[str, Axis | None]  # the stream's state that it updates, and the axis of each update
    most: int | None  # the samples that fit in memory; a step of training is split only as its config says
    draws: bool  # whether it reads a random key


class Measurer:
    """Sums some nodes over a minibatch of one reader, and differentiates the first for the `learned` parameters."""

    def __init__(
        self,
        job: Job,
        block: Block,
        model: BoundNetwork,
        nodes: Sequence[Node],
        learned: Sequence[Node] = (),
        tables: Sequence[Table] = (),
    ) -> None:
        self.model, self.nodes, self._learned = model, list(nodes), learned
        self.inputs = model.inputs(nodes)
        lattices = lattice_inputs(model.network)
        self.counted = [node for node in self.inputs if node not in lattices]  # the inputs whose rows are samples
        self.needed = needed_nodes(model.network, nodes)
        self.workers = job.workers
        self.stream = StreamState()  # of truncated backpropagation; a worker keeps only its own rows up to date
        self._state_types = state_types(self.needed, model.precision)
        self._state_before: dict[str, Tensor] = {}  # the minibatch in hand starts from this
        self._slot_bounds: Sequence[int] = ()  # of the minibatch in hand, if it is truncated
        self._input_on = {node.type.axis.name: node.name for node in reversed(self.inputs) if node.type.axis}
        dropped = (node.type.axis for node in self.needed if node.op.name == "Dropout" and node.type.axis)
        self._dropout_axis = next(((axis.pairing.queries if axis.pairing else axis).name for axis in dropped), "")
        self.own_samples = 0  # that this worker has seen, for merging running statistics
        self._log = job.log
        self._parts = _parts_of(block)
        self._tables = {gradient_name(table.name): table for table in tables}
        self._add = Adder(model.backend, self._tables)
        self._built: dict[Phase, _Built] = {}
        self.accumulation = Accumulation(model, nodes, trained=bool(learned))
        self._rates = Rates(list(self.accumulation.summed.values()), self.accumulation.sizes, TOTALS, model.backend)
        obstacle, self._has_constant = additivity(model.network, self._rates.additive)
        self.adds_up = not (obstacle or self._has_constant or self._rates.nodes)  # whatever the size of minibatches
        self._merges = bool(obstacle) and not learned
        self._in_parts: InParts | None = None
        if obstacle and (self.workers.count > 1 or self._parts != (1, 0)):
            message = f"minibatches are not split, because `{obstacle.name}` needs the whole of each"
            job.log.warn(message, obstacle.span, help="only sums over samples add up over workers and sub-minibatches")
            self.workers, self._parts = Workers(), (1, 0)
        self._is_whole = bool(learned) and self.workers.count == 1 and self._parts == (1, 0)
        self._buckets = early_buckets(learned, self.needed, self._tables, model.held) if self.workers.count > 1 else []
        self._results = self._buffers() if self._is_whole and model.backend.name == "native" else {}
        for node in self.accumulation.by_minibatch:
            help = "only a metric that reads the data through accumulators alone is computed for the whole epoch"
            job.log.warn(f"`{node.name}` averages over each minibatch here, not over the epoch", node.span, help=help)

    def _buffers(self) -> dict[str, Tensor]:
        """For every step's results, since making and freeing a tensor can take longer than filling it."""
        parameters = {gradient_name(node.name): self.model.tensors[node.name] for node in self._learned}
        gradients = {name: x.new_empty(x.shape) for name, x in parameters.items() if name not in self._tables}
        return gradients | {TOTALS: torch.empty(sum(self.accumulation.sizes), dtype=torch.float64, device="cpu")}

    def _build(self, minibatch: Minibatch, phase: Phase) -> _Built:
        model = self.model
        with with_options(model.normalizations, dict(phase.normalization)):
            outputs = self.accumulation.summed
            lowering = lower(model.network, outputs, model.precision, model.feeds(minibatch), phase.mode)
        values = list(lowering.exact.values())
        graph = {
            **update_outputs(lowering),
            **_totals(lowering),
            **({} if self._is_whole else self._rates.sums(lowering)),
        }
        if wanted := {gradient_name(node.name): lowering.sources[node.name] for node in self._learned}:
            if not self._built:
                check_gradient(self.nodes[0], values[0], wanted, self._log)
            runs_once = self._is_whole or (self._parts == (1, 0) and not self._has_constant)
            backend = replace(model.backend, learning=runs_once)
            function = with_gradients(backend, graph, values[0], wanted, self._tables, self._buckets, self._results)
        else:
            function = model.backend.function(graph)
        running = [name for name in lowering.updates if name in model.tensors]
        carried = {name: value.axis for name, value in lowering.updates.items() if name not in model.tensors}
        most = None if self._learned else samples_for(values)
        draws = phase.mode.training and needs_random_key(self.needed, phase.mode.dropout_rate)
        return _Built(function, [value.axis for value in values], running, carried, most, draws)

    def expect(self, slots: Slots) -> None:
        """Before each truncated minibatch."""
        self.stream.rearrange(slots.continued)
        self._slot_bounds = slots.bounds

    def _samples(self, minibatch: Minibatch) -> int:
        """What a node without an axis counts."""
        if name := self._input_on.get(DEFAULT_AXIS.name):
            return count_rows(minibatch.streams[name].data)
        return max(count_rows(minibatch.streams[node.name].data) for node in self.counted)

    def _ranges(self, minibatch: Minibatch, size: int) -> list[tuple[int, int]]:
        """This worker's parts, as ranges of sequences. It has at least one, which may be empty."""
        least_parts, most_samples = self._parts
        wanted = max(least_parts, math.ceil(size / most_samples)) if most_samples else least_parts
        # A slot's state stays with one worker, so the pieces in a slot stay together.
        bounds = self._slot_bounds or range(len(minibatch.ids) + 1)
        return [(bounds[begin], bounds[end]) for begin, end in parts(*self.workers.share(len(bounds) - 1), wanted)]

    def _supply(
        self, built: _Built, prepared: Prepared, begin: int, end: int, phase: Phase, seed: int
    ) -> tuple[dict[str, Tensor], Layouts]:
        minibatch, rows, data = prepared
        part = minibatch if end - begin == len(minibatch.ids) else take(minibatch, begin, end)
        tensors, layouts = data or self.model.data(part, self.inputs)
        tensors = {**tensors, **self.model.tensors, **rows.tensors, **self._results}
        layouts.update(rows.layouts)
        if phase.mode.streaming:
            tensors |= supply(part_of(self._state_before, begin, end), self._state_types, layouts)
        if built.draws:
            name = self._input_on.get(self._dropout_axis)
            first = int(lengths_of(minibatch, name)[:begin].sum()) if name else begin
            tensors[RANDOM_KEY] = random_key(seed, first, self.model.backend.device)
        return tensors, layouts

    def prepare(self, minibatch: Minibatch) -> Prepared:
        rows = Rows({table: table.named_in(minibatch) for table in self._tables.values()}, self.model.backend.device)
        return Prepared(minibatch, rows, self.model.data(minibatch, self.inputs) if self._is_whole else None)

    def __call__(self, prepared: Prepared, size: int, phase: Phase = Phase(), seed: int = 0) -> Measured:
        """`size` is the configured minibatch size."""
        minibatch, rows, _ = prepared
        if self._merges:
            return self._merged(minibatch)
        if (built := self._built.get(phase)) is None:
            with without_collection():  # whose search through torch would take a third of the time
                built = self._built[phase] = self._build(minibatch, phase)
        if phase.mode.streaming:
            device = self.model.backend.device
            self._state_before = self.stream.for_piece(self._state_types, len(minibatch.ids), device)
        if self._is_whole:
            total, counts = self._run(built, prepared, 0, len(minibatch.ids), phase, seed)
        else:
            total, counts = self._added_up(built, prepared, size, phase, seed)
        samples = self._samples(minibatch)
        counts = [count if axis else samples for count, axis in zip(counts, built.axes, strict=True)]
        return Measured(total, counts, rows)

    def _run(
        self, built: _Built, prepared: Prepared, begin: int, end: int, phase: Phase, seed: int, *receive: Receiver
    ) -> tuple[dict[str, Tensor], list[int]]:
        """The results for some sequences, and the samples of each node that has an axis."""
        tensors, layouts = self._supply(built, prepared, begin, end, phase, seed)
        results = built.function(tensors, layouts, *receive)
        if built.running or built.carried:
            commit(self.model.tensors, take_updates(results, built.running), self.model.backend)
            self.stream.keep(self._state_before, take_updates(results, built.carried), built.carried, layouts, begin)
        self.own_samples += layouts[input_axis(self.counted[0])].count
        return results, [layouts[axis].count if axis else 0 for axis in built.axes]

    def _added_up(
        self, built: _Built, prepared: Prepared, size: int, phase: Phase, seed: int
    ) -> tuple[dict[str, Tensor], list[int]]:
        """Over this worker's parts, and over the workers. That sum begins during the last part."""
        minibatch, rows, _ = prepared
        ranges = self._ranges(minibatch, size)
        if built.most:
            ranges = [fit for begin, end in ranges for fit in fitting(minibatch, begin, end, built.most)]
        # A term that needs no data counts once for each part, and is what a part with no data gives.
        surplus = self._has_constant * (len(ranges) - 1 if self.workers.writes else len(ranges))
        constant = built.function(*self._supply(built, prepared, 0, 0, phase, seed)) if surplus else {}
        earlier: dict[str, Tensor] = {}
        counts = []
        for begin, end in ranges[:-1]:
            results, own = self._run(built, prepared, begin, end, phase, seed)
            earlier = self._add(earlier, results, rows=rows)
            counts.append(own)

        def complete(last: Mapping[str, Tensor]) -> dict[str, Tensor]:
            total = self._add({name: earlier[name] for name in last} if earlier else {}, last, rows=rows)
            return self._add(total, {name: constant[name] for name in last}, -surplus, rows) if surplus else total

        summing = Summing(self.workers, self._buckets, complete)
        receivers = [summing.receive] if self._buckets else []
        results, own = self._run(built, prepared, *ranges[-1], phase, seed, *receivers)
        total = self._rates.of_the_whole(summing.finish(results))
        return total, summed_counts(self.workers, np.sum([*counts, own], 0), built.axes, self.inputs, minibatch)

    def _merged(self, minibatch: Minibatch) -> Measured:
        """For nodes that are no sums over samples, such as means, without gradients."""
        if self._in_parts is None:
            self._in_parts = InParts(self.model, self.accumulation.summed, minibatch, _totals)
        axes, totals, counts = list(self._in_parts.axes.values()), [], []
        for results, layouts, _ in self._in_parts(minibatch):
            totals.append(results[TOTALS].tolist())
            counts.append([layouts[axis].count if axis else 0 for axis in axes])
        has_axis, device = [axis is not None for axis in axes], self.model.backend.device
        total = upload(
            np.where(np.repeat(has_axis, self.accumulation.sizes), np.sum(totals, 0), totals[0]), device, torch.float64
        )
        samples = np.where(has_axis, np.sum(counts, 0), self._samples(minibatch))
        return Measured({TOTALS: total}, samples.tolist(), Rows({}, device))

    def each_part(
        self, minibatch: Minibatch, size: int, phase: Phase, seed: int
    ) -> Iterator[tuple[dict[str, Tensor], Layouts]]:
        """What the last call has given to its function."""
        built, prepared = self._built[phase], self.prepare(minibatch)
        return (self._supply(built, prepared, begin, end, phase, seed) for begin, end in self._ranges(minibatch, size))


def _parts_of(block: Block) -> tuple[int, int]:
    """The least number of parts of a minibatch, and the most samples in one, or 0 for any."""
    return max(block.get("numSubminibatches", 1), 1), block.get("maxSamplesInRAM", 0)


def _totals(lowering: Lowering) -> Graph:
    totals = []
    for name, x in lowering.exact.items():
        total = b.reduce_rows(
            "sum", b.reduce("sum", b.stop_gradient(x), () if name.startswith(OPERAND) else None), None
        )
        totals.append(b.reshape(b.cast(total, DType.DOUBLE), (total.type.size,)))
    return {TOTALS: b.concat(totals, 0)}
