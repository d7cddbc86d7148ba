"""Criteria, metrics and gradients of a minibatch, which is shared among workers and run in parts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainc.driver.additivity import additivity
from brainc.driver.bookkeeping import Adder, commit
from brainc.driver.model import Model, sparse_streams, with_options
from brainc.driver.streams import Carried
from brainc.dsl.config.blocks import Block
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import DEFAULT_AXIS
from brainc.formats.data import Minibatch
from brainc.formats.sequences import take
from brainc.lowering.gradients import differentiate
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Axis, DType, Value
from brainc.lowering.lower import INFERENCE, lower, needed_nodes
from brainc.lowering.rules.context import RANDOM_KEY, Mode
from brainc.runtime.backends import Function
from brainc.runtime.layout import Layouts
from brainc.training.job import Job
from brainc.training.log import Score
from brainc.training.workers import Workers

TOTALS, _COUNTS = "totals of the criteria", "counts of samples"


def gradient_name(name: str) -> str:
    return f"gradient of {name}"


def lengths_of(minibatch: Minibatch, name: str) -> np.ndarray:
    lengths = minibatch.streams[name].lengths
    return np.ones(len(minibatch.ids), np.int64) if lengths is None else lengths


@dataclass(frozen=True)
class Phase:
    """What a function is built for."""

    mode: Mode = INFERENCE
    normalization: tuple[tuple[str, float], ...] = ()  # options that replace those of every batch normalisation


class Measured(NamedTuple):
    tensors: dict[str, Tensor]  # TOTALS, and each parameter's gradient
    counts: np.ndarray  # the samples of each node


class _Built(NamedTuple):
    function: Function
    axes: list[Axis | None]
    updates: list[str]


class Measurer:
    """The gradients are those of the first node."""

    def __init__(
        self, job: Job, block: Block, model: Model, nodes: Sequence[Node], learned: Sequence[Node] = ()
    ) -> None:
        self.model, self.nodes, self._learned = model, list(nodes), learned
        self.inputs = model.inputs(nodes)
        self.needed = needed_nodes(model.network, nodes)
        self.workers, self.carried = job.workers, Carried(self.needed, model.precision, model.backend)
        self.own_samples = 0  # that this worker has seen, for merging running statistics
        self._log = job.log
        self._parts = _parts_of(block)
        self._add = Adder(model.backend)
        self._built: dict[tuple[object, ...], _Built] = {}
        obstacle, self._has_constant = additivity(model.network, nodes)
        if obstacle and (self.workers.count > 1 or self._parts != (1, 0)):
            message = f"minibatches are not split, because `{obstacle.name}` needs the whole of each"
            job.log.warn(message, obstacle.span, help="only sums over samples add up over workers and sub-minibatches")
            self.workers, self._parts = Workers(), (1, 0)
        for node in self.needed:
            if node.op.name == "EpochAccumulator":
                job.log.warn(f"`{node.name}` averages over each minibatch here, not over the epoch", node.span)

    def _build(self, minibatch: Minibatch, phase: Phase) -> _Built:
        model = self.model
        with with_options(model.normalizations, dict(phase.normalization)):
            outputs = {node.name: node for node in self.nodes}
            lowering = lower(model.network, outputs, model.precision, model.feeds(minibatch), phase.mode)
        values = list(lowering.exact.values())
        graph = {f"new {name}": b.stop_gradient(value) for name, value in lowering.updates.items()}
        graph[TOTALS] = b.concat([_total(value) for value in values], 0)
        if wanted := {gradient_name(node.name): lowering.sources[node.name] for node in self._learned}:
            if not self._built:
                self._check_gradient(values[0], wanted)
            function = model.backend.function_with_gradients(graph, values[0], wanted)
        else:
            function = model.backend.function(graph)
        return _Built(function, [value.axis for value in values], list(lowering.updates))

    def _check_gradient(self, criterion: Value, parameters: Mapping[str, Value]) -> None:
        if not any(differentiate([(criterion, b.filled(1, criterion.type))], parameters).values()):
            node = self.nodes[0]
            message = f"no gradient reaches any parameter from `{node.name}`, so training cannot improve it"
            help = (
                "none passes a count of errors, a comparison, `Hardmax`, `Floor` or `StopGradient`; "
                "train a smooth criterion, and list this one in `evaluationNodes`"
            )
            self._log.warn(message, node.span, help=help)

    def _length(self, minibatch: Minibatch, axis: str) -> np.ndarray | None:
        name = next((n.name for n in self.inputs if n.type.axis and n.type.axis.name == axis), None)
        return None if name is None else lengths_of(minibatch, name)

    def _samples(self, minibatch: Minibatch) -> int:
        """What a node without an axis counts."""
        lengths = self._length(minibatch, DEFAULT_AXIS.name)
        if lengths is None:
            return max(int(lengths_of(minibatch, node.name).sum()) for node in self.inputs)
        return int(lengths.sum())

    def ranges(self, minibatch: Minibatch, size: int) -> list[tuple[int, int]]:
        """This worker's parts, as ranges of sequences. It has at least one, which may be empty."""
        begin, end = self.workers.share(len(minibatch.ids))
        number, most = self._parts
        parts = max(min(max(number, -(-size // most) if most else 1), end - begin), 1)
        return list(pairwise(begin + (end - begin) * i // parts for i in range(parts + 1)))

    def supply(
        self, minibatch: Minibatch, begin: int, end: int, phase: Phase, seed: int
    ) -> tuple[dict[str, Tensor], Layouts]:
        part = minibatch if end - begin == len(minibatch.ids) else take(minibatch, begin, end)
        tensors, layouts = self.model.supply(self.inputs, part)
        if phase.mode.streaming:
            tensors |= self.carried.of(begin, end)
        if phase.mode.dropout_rate:
            axis = next((n.type.axis.name for n in self.needed if n.op.name == "Dropout" and n.type.axis), "")
            lengths = self._length(minibatch, axis)
            first = begin if lengths is None else int(lengths[:begin].sum())
            tensors[RANDOM_KEY] = torch.tensor([seed, first]).to(self.model.backend.device, non_blocking=True)
        return tensors, layouts

    def __call__(self, minibatch: Minibatch, size: int, phase: Phase = Phase(), seed: int = 0) -> Measured:
        """`size` is the configured minibatch size."""
        if (key := (phase, sparse_streams(minibatch))) not in self._built:
            self._built[key] = self._build(minibatch, phase)
        built, model = self._built[key], self.model
        total: dict[str, Tensor] = {}
        counts = np.zeros(len(self.nodes), np.int64)
        ranges = self.ranges(minibatch, size)
        for begin, end in ranges:
            tensors, layouts = self.supply(minibatch, begin, end, phase, seed)
            results = built.function(tensors, layouts)
            updates = {name: results.pop(f"new {name}") for name in built.updates}
            commit(
                model.tensors,
                {name: updates.pop(name) for name in built.updates if name in model.tensors},
                model.backend,
            )
            self.carried.keep(begin, end, updates)
            total = self._add(total, results)
            counts += [layouts[axis].count if axis else 0 for axis in built.axes]
            self.own_samples += int(lengths_of(minibatch, self.inputs[0].name)[begin:end].sum())
        if self._has_constant and (surplus := len(ranges) - self.workers.writes):  # no data gives that term alone
            results = built.function(*self.supply(minibatch, 0, 0, phase, seed))
            total = self._add(total, {name: results[name] for name in total}, -surplus)
        if self.workers.count > 1:
            total = self.workers.sum(total | {_COUNTS: torch.from_numpy(counts)})
            counts = total.pop(_COUNTS).numpy()
        return Measured(total, np.where([axis is None for axis in built.axes], self._samples(minibatch), counts))

    def each_part(
        self, minibatch: Minibatch, size: int, phase: Phase, seed: int
    ) -> Iterator[tuple[dict[str, Tensor], Layouts]]:
        return (self.supply(minibatch, begin, end, phase, seed) for begin, end in self.ranges(minibatch, size))


def _parts_of(block: Block) -> tuple[int, int]:
    """The least number of parts of a minibatch, and the most samples in one, or 0 for any."""
    return max(block.get("numSubminibatches", 1), 1), block.get("maxSamplesInRAM", 0)


def _total(value: Value) -> Value:
    total = b.reduce_rows("sum", b.reduce("sum", b.stop_gradient(value)), None)
    return b.reshape(b.cast(total, DType.DOUBLE), (1,))


@dataclass
class Tally:
    """Totals stay on the device until they are asked for."""

    names: Sequence[str]
    add: Adder
    _totals: Mapping[str, Tensor] = field(default_factory=dict)
    _counts: np.ndarray | int = 0

    def note(self, measured: Measured) -> None:
        self._totals = self.add(self._totals, {TOTALS: measured.tensors[TOTALS]})
        self._counts = self._counts + measured.counts

    def scores(self) -> dict[str, Score]:
        if isinstance(self._counts, int):
            return dict.fromkeys(self.names, Score())
        return dict(zip(self.names, map(Score, self._totals[TOTALS].tolist(), self._counts.tolist()), strict=True))
