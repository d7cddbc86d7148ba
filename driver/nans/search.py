"""Finds the first node whose value holds a NaN, for training's report and for `brainc run --check-nan`.

One function of the back end grades every node, and gives back a number for each. Values are fetched only for the
node that is found and for its operands.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.feeding import input_axis
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.network.axes import is_pairs
from brainc.dsl.network.graph import Node
from brainc.dsl.network.ordering import components, is_cycle
from brainc.formats.data import Minibatch
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.lower import INFERENCE, INPUTS, PARAMETER, lower
from brainc.lowering.rules.context import Mode
from brainc.lowering.rules.delays import delay_of
from brainc.lowering.sparse import entries_axis
from brainc.runtime.backends import Backend, Function
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.plans.executor import Tensors

FINITE, INFINITE, NAN = 0, 1, 2  # grades, from the best to the worst


class Data(NamedTuple):
    """One minibatch, with the parameters."""

    tensors: Tensors
    layouts: Layouts


class SampleOfNode(NamedTuple):
    """A sample of a node. One without a dynamic axis has only row 0."""

    node: Node
    row: int


class Finding(NamedTuple):
    """The first NaN of one minibatch."""

    spot: SampleOfNode
    rank: int  # findings in different minibatches compare by this: the least is the first
    grades: Mapping[Node, float]  # of the nodes that could be computed


def row_grades(value: Value) -> Value:
    """The worst grade in each sample; on a pair axis, in all those of each query."""
    x = b.cast(value, value.dtype.computed_in)
    infinite = b.cast(b.eq(b.apply("abs", x), float("inf")), x.dtype)
    grades = b.reduce("max", b.where(b.eq(x, x), infinite, NAN))
    return b.reduce_pairs("max", grades) if p.is_on_pairs(value) else grades


def _by_query(pairs: Value) -> Value:
    """A value on pairs is never stored. This stands for it: the sum of what is not finite among each query's pairs."""
    size = b.apply("abs", pairs)
    return b.reduce_pairs("sum", b.where(b.lt(size, float("inf")), 0, size))


def to_numpy(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so half types become float32."""
    return (tensor.float() if tensor.element_size() == 2 else tensor).detach().cpu().contiguous().numpy()


def fetch(backend: Backend, values: Iterable[Value], data: Data) -> dict[Value, np.ndarray]:
    """Each array has a leading dimension of rows, which is 1 for a value without an axis."""
    named = {str(number): value for number, value in enumerate(dict.fromkeys(values))}
    results = backend.function(named)(*data)
    return {x: to_numpy(results[name]) if x.axis else to_numpy(results[name])[None] for name, x in named.items()}


def earliest(rows: np.ndarray, layout: Layout, *, forwards: bool) -> int:
    """Of these ascending rows, the one in the first of their sequences that a loop comes to first."""
    return int(rows[0] if forwards else rows[layout.sequence[rows] == layout.sequence[rows[0]]][-1])


class Grader:
    """Grades the values of some nodes, for minibatches in the form of the `example`.

    A sparse value is never made dense: an input's entries are read, and what only moves them makes no NaN.
    """

    def __init__(self, bound: BoundNetwork, nodes: Sequence[Node], example: Minibatch, mode: Mode = INFERENCE) -> None:
        feeds = bound.feeds(example)
        self.precision, self.backend, self.given = bound.precision, bound.backend, frozenset(feeds)
        self.sparse = {node for node in nodes if node.name in feeds and feeds[node.name].sparse}
        dense = {n.name: n for n in nodes if n.op.has_value and not n.type.sparse and n not in self.sparse}
        stored = {name: node for name, node in dense.items() if not is_pairs(node.type.axis)}
        lowering = lower(bound.network, stored, bound.precision, feeds, mode)
        self.values = {node: lowering.exact[name] for name, node in stored.items()}
        self.values |= {dense[name]: _by_query(x) for name, x in lowering.pairs.items() if name in dense}
        parts = (part for part in components(nodes) if part[0] in self.values or part[0] in self.sparse)
        self._parts = sorted(parts, key=lambda part: (part[0].op.name not in INPUTS, part[0].op.name != PARAMETER))
        self._graders: dict[int, Function] = {}

    def first_nan(self, data: Data) -> Finding | None:
        try:
            grades = self._grades(data, len(self._parts))
        except Error:  # a NaN that is used as an index or a condition stops the nodes after it
            sound = bisect_left(range(len(self._parts)), True, key=lambda count: self._fails(data, count + 1))
            if NAN not in (grades := self._grades(data, sound)).values():
                raise
        spoilt = {node for node, grade in grades.items() if grade == NAN}
        return Finding(*self._first(spoilt, NAN, data), grades) if spoilt else None

    def first_infinity(self, finding: Finding, data: Data) -> SampleOfNode | None:
        """Where the infinite values among the operands of the node that was found began."""
        pending, reached = [finding.spot.node], set[Node]()
        for node in pending:
            fresh = [x for x in node.inputs if finding.grades.get(x, FINITE) > FINITE and x not in reached]
            reached.update(fresh)
            pending += fresh
        return self._first(reached, INFINITE, data)[0] if reached else None

    def entries(self, node: Node, data: Data) -> tuple[np.ndarray, Layout]:
        """The values of a sparse input, and how many each sample has."""
        axis = entries_axis(node.name, input_axis(node))
        return to_numpy(data.tensors[f"{node.name}.values"]), data.layouts[axis]

    def _grades(self, data: Data, count: int) -> dict[Node, float]:
        """Of the nodes in the first `count` parts."""
        nodes = [node for part in self._parts[:count] for node in part]
        dense = [node for node in nodes if node in self.values]
        if count not in self._graders:
            worst = {node.name: b.reduce_rows("max", row_grades(self.values[node]), None) for node in dense}
            self._graders[count] = self.backend.function(worst)
        results = self._graders[count](*data)
        grades = {node: results[node.name].item() for node in dense}
        return grades | {node: self._sparse_grades(node, data).max(initial=FINITE) for node in self.sparse}

    def _fails(self, data: Data, count: int) -> bool:
        try:
            self._grades(data, count)
        except Error:
            return True
        return False

    def _sparse_grades(self, node: Node, data: Data) -> np.ndarray:
        values, layout = self.entries(node, data)
        grades = np.zeros(layout.sequences)
        grades[layout.sequence[np.isinf(values)]] = INFINITE
        grades[layout.sequence[np.isnan(values)]] = NAN
        return grades

    def _first(self, nodes: Collection[Node], grade: int, data: Data) -> tuple[SampleOfNode, int]:
        """In a cycle every node may be spoilt in the end. The first is one that is so at the earliest step."""
        rank, part = next((i, part) for i, part in enumerate(self._parts) if any(node in nodes for node in part))
        if part[0] in self.sparse:
            return SampleOfNode(part[0], int(np.argmax(self._sparse_grades(part[0], data) >= grade))), rank
        graded = {node: row_grades(self.values[node]) for node in part if node in nodes}
        arrays = fetch(self.backend, graded.values(), data)
        bad = {node: arrays[value] >= grade for node, value in graded.items()}
        rows = np.flatnonzero(np.any(list(bad.values()), axis=0))
        if not len(rows):  # a sum that only just overflows may not do so in another order
            return SampleOfNode(next(iter(bad)), 0), rank
        row, axis = int(rows[0]), self.values[part[0]].axis
        if is_cycle(part) and axis:
            row = earliest(rows, data.layouts[axis], forwards=delay_of(part[0]) > 0)
        return SampleOfNode(next(node for node in bad if bad[node][row]), row), rank
