"""Follows a NaN in a gradient back to the node whose derivative made it.

Derivatives have no nodes of their own, so this walks the primitives. Guards compute NaNs and then discard them,
so it starts at the result and follows only what was kept.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from brainc.driver.nans.evidence import HALF_ADVICE, Evidence, axis_of, operands_note, operands_of, place, titled
from brainc.driver.nans.search import INFINITE, NAN, Data, Grader, SampleOfNode, earliest, fetch, row_grades
from brainc.dsl.diagnostics.errors import Label
from brainc.dsl.network.graph import Network, Node
from brainc.lowering.gradients import differentiate
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Value, in_order
from brainc.lowering.loops.building import delayed, initials_and_operands, results_of, unrolled

_ACROSS_ROWS = (p.RangeSum, p.Scan)
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


class _Point(NamedTuple):
    value: Value
    row: int
    origin: Origin | None  # the nearest on the way to it


class _Walker:
    """Grades every value that a gradient is computed from, and steps from a bad one to what made it so."""

    def __init__(self, gradient: Value, probe: Grader, data: Data) -> None:
        self._data = data
        self._loops: dict[Value, tuple[list[Value], list[Value]]] = {}
        self._sources: dict[Value, list[tuple[Value, Value]]] = {}
        values = in_order([gradient], self._visit)
        kept = [kept for sources in self._sources.values() for kept, _ in sources]
        results = [y for results, _ in self._loops.values() for y in results]
        graded = {value: row_grades(value) for value in (*values, *kept, *results)}
        arrays = fetch(probe.backend, graded.values(), data)
        self.grades = {value: arrays[grades] for value, grades in graded.items()}

    def _visit(self, value: Value) -> list[Value]:
        """Notes each value that this one takes numbers from, after the part of it that is kept."""
        if isinstance(value.op, p.Result) and isinstance(value.inputs[0].op, p.Loop):
            body = self._unrolled(value.inputs[0])[1][value.op.number]
            sources = [(body, body)] if body.dtype.is_real else []
        elif value.op == p.Map("where") and value.dtype.is_real:
            condition, then, otherwise = value.inputs
            sources = [(b.where(condition, then, 0), then), (b.where(condition, 0, otherwise), otherwise)]
        else:
            inputs = value.inputs[:1] if isinstance(value.op, p.Stated) else value.inputs
            inputs = inputs[0].inputs if isinstance(value.op, p.Result) else inputs  # those of an algorithm
            sources = [(x, x) for x in inputs if x.dtype.is_real]
        self._sources[value] = sources
        return [x for _, x in sources]

    def _unrolled(self, loop: Value) -> tuple[list[Value], list[Value]]:
        """A loop's results, and the same computed for all steps at once from each step's previous states."""
        if loop not in self._loops:
            assert isinstance(loop.op, p.Loop)
            results, initials = results_of(loop), initials_and_operands(loop)[0]
            previous = [delayed(results[t.result], t.delay, x) for t, x in zip(loop.op.taps, initials, strict=True)]
            self._loops[loop] = results, unrolled(loop, previous)
        return self._loops[loop]

    def source(self, point: _Point, grade: int) -> _Point | None:
        """What the point has its bad numbers from, if it did not make them itself."""
        value, row, origin = point
        if isinstance(value.op, p.Result) and isinstance(value.inputs[0].op, p.Loop):
            return self._into_loop(point, grade)
        moves = isinstance(value.op, _ACROSS_ROWS) or getattr(value.op, "by_row", False)
        for kept, x in self._sources[value]:
            rows = np.flatnonzero(self.grades[kept] >= grade)
            if kept.axis == value.axis and not moves:
                rows = rows[rows == row]
            if len(rows) and x.axis != kept.axis:
                rows = np.flatnonzero(self.grades[x] >= grade)
            if len(rows):
                return _Point(x, int(rows[0]), x.origin or origin)
        return None

    def _into_loop(self, point: _Point, grade: int) -> _Point | None:
        """Goes to the earliest step with a bad state, where the previous states are still sound."""
        loop, op = point.value.inputs[0], point.value.op
        assert isinstance(loop.op, p.Loop) and isinstance(op, p.Result) and loop.axis
        results, body = self._loops[loop]
        numbers = [*(tap.result for tap in loop.op.taps), op.number]
        bad = {i: self.grades[results[i]] >= grade for i in numbers if body[i] in self._sources}
        if not len(rows := np.flatnonzero(np.any(list(bad.values()), axis=0))):
            return None
        row = earliest(rows, self._data.layouts[loop.axis], forwards=loop.op.taps[0].delay > 0)
        value = next(body[i] for i in bad if bad[i][row])
        return _Point(value, row if value.axis == loop.axis else 0, value.origin or point.origin)

    def beginning(self, point: _Point, grade: int) -> _Point:
        seen = {point[:2]}
        while (source := self.source(point, grade)) and source[:2] not in seen:
            seen.add(source[:2])
            point = source
        return point


def first_in_gradient(
    network: Network, of: Value, wanted: Mapping[str, Value], name: str, probe: Grader, data: Data
) -> tuple[Node, Evidence] | None:
    """For the gradient `name` among `wanted`, when no node's value holds a NaN. None if brainc's rules give none."""
    if (gradient := differentiate([(of, b.filled(1, of.type))], wanted)[name]) is None:
        return None
    walker = _Walker(gradient, probe, data)
    if not len(rows := np.flatnonzero(walker.grades[gradient] == NAN)):
        return None
    point = walker.beginning(_Point(gradient, int(rows[0]), gradient.origin), NAN)
    if point.origin is None or (node := network.by_name.get(point.origin.node)) is None:
        return None

    notes, labels, at = [_arithmetic(point, probe, data)], [], point
    if infinite := walker.source(point, INFINITE):
        at = point if point.value.axis else infinite  # a sum over all samples has no place of its own
        origin = walker.beginning(infinite, INFINITE).origin
        if origin and (first := network.by_name.get(origin.node)):
            what = "the gradient first becomes infinite at" if origin.gradient else "the infinite value comes from"
            notes.append(f"{what} {titled(first)}")
            if first is not node:
                labels.append(Label(first.span, "the infinite value comes from here"))
    axis = at.value.axis if at.value.axis and not (at.value.axis.entries or at.value.axis.repeat) else None
    axis = axis.pairing.queries if axis and axis.pairing else axis
    if node in probe.values and axis_of(node, probe) in (axis, None):
        operands = operands_of(SampleOfNode(node, at.row if node.type.axis else 0), probe, data)
        notes[1:1] = [operands_note(node, operands)] if operands else []
    help = HALF_ADVICE if probe.precision is DType.HALF and infinite else ""
    return node, Evidence(place(axis, at.row, data), tuple(notes), tuple(labels), help)


def _arithmetic(point: _Point, probe: Grader, data: Data) -> str:
    value, row, _ = point
    if p.is_on_pairs(value):
        return "its derivative makes it on pairs of steps, which are not stored; the sample is their query"
    if not isinstance(value.op, p.Map):
        return "its derivative adds up infinities of both signs, or products of infinity and 0"
    arrays = fetch(probe.backend, [value, *value.inputs], data)
    element = np.argmax(np.isnan(arrays[value][row]))
    numbers = [f"{np.broadcast_to(arrays[x][row if x.axis else 0], value.shape).flat[element]:g}" for x in value.inputs]
    sign = _SIGNS.get(value.op.function)
    return "its derivative computes " + (f" {sign} ".join(numbers) if sign else f"{value.op.function} ({numbers[0]})")
