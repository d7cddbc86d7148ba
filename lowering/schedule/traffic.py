"""The bytes that a plan moves: as a formula in the sizes of any minibatch, and as a count for one.

A buffer counts once for each launch that uses it, and a loop's weights again for each time that it reads them.
Layout tables and partial results are left out. The formula takes whole buffers; the count knows the indices, so in it
a gather, a slice or a scatter outside a loop counts only what it touches.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import sympy
from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Placement, Value, depending_on, in_order, storage
from brainc.lowering.loops.cells import StoredGate
from brainc.lowering.schedule.chunks import summarised_rows
from brainc.lowering.schedule.costs import bytes_per_row, peak_memory, rows_symbol, total_bytes
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Plan, Step
from brainc.lowering.schedule.target import TILE_SEQUENCES
from brainc.lowering.sequences import axis_of


def steps_symbol(axis: Axis) -> Expr:
    """The length of the longest sequence."""
    return sympy.Symbol("steps" if axis.name == "*" else f"steps({axis.name})")


def tiles_symbol(axis: Axis) -> Expr:
    """The tiles of running sequences, added up over all time steps."""
    return sympy.Symbol("tiles" if axis.name == "*" else f"tiles({axis.name})")


def traffic(step: Step) -> Expr:
    """For a launch that a loop repeats, over all time steps."""
    if not step.loop:
        return total_bytes(bytes_per_row([*_data_read(step), *step.writes])) + _weights_read_again(step)
    axis = _loop_axis(step)
    stored = [y.inputs[1] if isinstance(y.op, StoredGate) else y for y in step.writes]
    per_row = sum(x.type.row_bytes for x in (*_data_read(step), *stored) if x.axis)
    readings = tiles_symbol(axis) if step.group.form is Form.CELL else steps_symbol(axis)
    return per_row * rows_symbol(axis) + _weights_in_a_step(step) * readings


def least_traffic(plan: Plan) -> Expr:
    """Every input read once, and every output written once."""
    return total_bytes(bytes_per_row({*plan.inputs.values(), *map(storage, plan.outputs.values())}))


def _data_read(step: Step) -> list[Value]:
    """Without those that it only waits for, or adds to."""
    if step.group.tasks[0].value.op.placement is Placement.ALONE:
        return step.reads
    return [x for x in step.reads if any(x in member.reads.offsets for member in step.group.members.values())]


def _loop_axis(step: Step) -> Axis:
    return axis_of((step.loop or step).writes[0])


def _weights_in_a_step(step: Step) -> int:
    """The bytes of them that a launch reads for one time step. Of a packed tensor, a cell takes only its own part."""
    whole = sum(x.type.row_bytes for x in _data_read(step) if x.axis is None)
    if step.is_library or step.group.target.has_vectors:
        return whole
    values = in_order(step.recurrence.plan.outputs.values()) if step.recurrence else step.values
    parts = {p.uncast(x) for value in values if value.axis for x in value.inputs if x.axis is None}
    return min(whole, sum(x.type.row_bytes for x in parts if not isinstance(x.op, p.Constant)))


def _weights_read_again(step: Step) -> Expr:
    """By a loop in one kernel, if they do not stay on chip: a CPU's sequences share a reading, and a GPU's do not."""
    if not step.recurrence or step.recurrence.carried is not None:
        return sympy.Integer(0)
    weights, target, axis = _weights_in_a_step(step), step.group.target, _loop_axis(step)
    if not target.has_vectors:
        return weights * (rows_symbol(axis) - 1)
    return weights * (steps_symbol(axis) - 1) if weights > target.loop_weight_bytes else sympy.Integer(0)


def deciding_values(plan: Plan) -> list[Value]:
    """The indices and the `Where`s that decide what is touched, except those that come from a loop."""
    values = in_order(plan.outputs.values())
    wanted = [value for value in values if isinstance(value.op, p.Compact)]
    wanted += [x for v in values if isinstance(v.op, p.Gather | p.Scatter) for x in v.op.indices(v)]
    looped = depending_on(values, lambda value: isinstance(value.op, p.SeveralResults | p.Scan))
    return [value for value in wanted if value not in looped]


class _Sizes(Protocol):
    """What the count needs of an axis's layout."""

    count: int
    lengths: np.ndarray

    @property
    def sequence(self) -> np.ndarray: ...


@dataclass(frozen=True)
class _Part:
    """Those elements of those rows."""

    rows: np.ndarray
    elements: np.ndarray
    most: int | None = None  # where each row has elements of its own, and so there are fewer than the product

    @property
    def size(self) -> int:
        return int(self.rows.sum()) * int(self.elements.sum()) if self.most is None else self.most

    def __or__(self, other: _Part) -> _Part:
        both = _Part(self.rows | other.rows, self.elements | other.elements)
        return _Part(both.rows, both.elements, min(both.size, self.size + other.size))


class Traffic:
    """The count for one minibatch. `known` holds the `deciding_values`; any other index touches everything."""

    def __init__(self, plan: Plan, layout_of: Callable[[Axis], _Sizes], known: Mapping[Value, np.ndarray]) -> None:
        self.plan, self._layout_of, self._known = plan, layout_of, known

    def moved(self, step: Step) -> int:
        """For a launch that a loop repeats, over all time steps."""
        if step.loop:
            return self._evaluated(traffic(step), _loop_axis(step))
        if step.group.form is Form.CHUNKS:
            return self._summarised(step)
        again = max(self._evaluated(_weights_read_again(step), _loop_axis(step)), 0) if step.recurrence else 0
        written = sum(
            (self._picked(y, self._whole(y.inputs[1])) if isinstance(y.op, p.Scatter) else self._whole(y)).size
            * y.dtype.bytes
            for y in step.writes
        )
        return written + self._read(step.writes, set(step.reads)) + again

    def _summarised(self, step: Step) -> int:
        """The share of a scan's operands that lies in chunks which others follow. Summaries are partial results."""
        layout = self._layout_of(axis_of(step.writes[0].inputs[0]))
        rows = summarised_rows(layout.lengths, step.group.split.columns)
        return self._read(step.writes[0].inputs, set(step.reads)) * rows // max(layout.count, 1)

    def total(self) -> int:
        """Without the launches that only run when parameters change."""
        return sum(self.moved(step) for step in self.plan.steps if not step.cached)

    def least(self, outputs: Iterable[str] | None = None) -> int:
        """Each output written once, and whatever it depends on read once."""
        results = list({storage(self.plan.outputs[name]) for name in outputs or self.plan.outputs})
        return sum(map(self.size, results)) + self._read(results, set(self.plan.inputs.values()), bases=True)

    def peak(self) -> int:
        """Of memory, apart from inputs and parameters."""
        axes = {y.axis for step in self.plan.stages for y in step.writes if y.axis}
        rows = {rows_symbol(axis): self._layout_of(axis).count for axis in axes}
        return max((int(peak.subs(rows)) for peak in peak_memory(self.plan)), default=0)

    def size(self, value: Value) -> int:
        return self._rows(value) * value.type.row_bytes

    def _evaluated(self, formula: Expr, axis: Axis) -> int:
        layout = self._layout_of(axis)
        longest_first = np.sort(layout.lengths)[::-1]  # a tile runs for as long as its first sequence does
        steps, tiles = longest_first[:1].sum(), longest_first[::TILE_SEQUENCES].sum()
        return int(
            formula.subs({rows_symbol(axis): layout.count, steps_symbol(axis): steps, tiles_symbol(axis): tiles})
        )

    def _rows(self, value: Value) -> int:
        return self._layout_of(value.axis).count if value.axis else 1

    def _whole(self, value: Value) -> _Part:
        return _Part(np.ones(self._rows(value), bool), np.ones(value.shape, bool))

    def _read(self, results: Sequence[Value], buffers: Collection[Value], *, bases: bool = False) -> int:
        """The bytes of `buffers` that the results need. Only with `bases` does what a scatter adds to count."""
        needed = {y: self._whole(y) for y in results}
        for value in reversed(in_order(results, lambda v: () if v in buffers else v.inputs)):
            if value in needed and value not in buffers:
                operands = list(self._operands(value, needed[value]))
                if isinstance(value.op, p.Scatter) and not bases:
                    del operands[0]
                for x, part in operands:
                    needed[x] = needed[x] | part if x in needed else part
        return sum(part.size * x.dtype.bytes for x, part in needed.items() if x in buffers)

    def _operands(self, value: Value, part: _Part) -> Iterator[tuple[Value, _Part]]:
        """What this part of a value is computed from. Of a primitive that is not named here, all of each input."""
        op = value.op
        if op.is_layout:
            return
        for number, x in enumerate(value.inputs):
            whole = self._whole(x)
            rows, elements = part.rows if x.axis == value.axis else whole.rows, whole.elements
            most = None
            if isinstance(op, p.Gather) and number == 0:
                yield x, self._picked(value, part)
                continue
            if op.same_memory and number:
                return
            if op.same_memory:
                elements, most = part.elements.reshape(x.shape), part.most
            elif isinstance(op, p.Spread) and x.axis == PER_SEQUENCE:
                rows = np.zeros_like(rows)
                rows[self._layout_of(axis_of(value)).sequence[part.rows]] = True
            elif isinstance(op, p.Transpose):
                elements = part.elements.transpose(np.argsort(op.order))
            elif isinstance(op, p.Slice):
                elements = np.zeros(x.shape, bool)
                elements[(slice(None),) * op.dim + (slice(op.begin, op.begin + value.shape[op.dim]),)] = part.elements
            elif isinstance(op, p.Map | p.Copy | p.Checked) and x.shape == value.shape:
                elements, most = part.elements, part.most if x.axis == value.axis else None
            elif not isinstance(op, p.Map | p.Broadcast | p.Concat | p.Reduce | p.Gather):
                rows = whole.rows
            yield x, _Part(rows, elements, most)

    def _picked(self, value: Value, part: _Part) -> _Part:
        """The part of its first operand that a gather reads for `part`, or that a scatter adds `part` to."""
        assert isinstance(value.op, p.Gather | p.Scatter)
        source, indices = value.inputs[0], value.op.indices(value)
        if any(x not in self._known for x in indices):
            return self._whole(source)
        rank = max(len(x.shape) for x in indices)
        columns = [self._known[x].reshape(self._rows(x), *x.shape, *(1,) * (rank - len(x.shape))) for x in indices]
        own = np.arange(len(part.rows)).reshape(-1, *(1,) * rank)
        row = columns[0] if value.op.by_row else own if source.axis else 0
        row, slot, own = np.broadcast_arrays(row, columns[-1] if value.op.by_slot else 0, own)
        live = (row >= 0) & (slot >= 0) & part.rows[own]
        row, slot = row[live], slot[live]
        slots, *piece_shape = source.shape if value.op.by_slot else (1, *source.shape)
        piece = part.elements.any(tuple(range(rank))).reshape(piece_shape)
        rows, elements = np.zeros(self._rows(source), bool), np.zeros((slots, *piece.shape), bool)
        rows[row], elements[np.unique(slot)] = True, piece
        return _Part(rows, elements.reshape(source.shape), len(np.unique(row * slots + slot)) * int(piece.sum()))
