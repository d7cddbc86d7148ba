"""The bytes that a plan moves for one minibatch. A gather, a slice or a scatter counts only what it touches.

A buffer counts once for each launch that uses it. Layout tables and partial results are left out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Value, depending_on, in_order, storage
from brainc.lowering.schedule.costs import peak_memory, rows_symbol
from brainc.lowering.schedule.plan import Plan, Step
from brainc.lowering.sequences import axis_of
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts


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
    """Computes, with torch, only the indices and the `Where`s: they decide what is touched.

    It runs no loop. An index that comes from one is taken to touch everything, and `layouts` must already hold the
    axis of any such `Where`.
    """

    def __init__(self, plan: Plan, tensors: Mapping[str, torch.Tensor], layouts: Layouts, device: torch.device) -> None:
        self.plan, self._layouts = plan, layouts
        values = in_order(plan.outputs.values())
        wanted = [value for value in values if isinstance(value.op, p.Compact)]
        wanted += [x for v in values if isinstance(v.op, p.Gather | p.Scatter) for x in _indices(v)]
        looped = depending_on(values, lambda value: isinstance(value.op, p.SeveralResults | p.Scan))
        wanted = [value for value in wanted if value not in looped]
        with torch.no_grad():
            found = TorchProgram({str(i): value for i, value in enumerate(wanted)}, device)(tensors, layouts)
        self._known = {value: found[str(i)].cpu().numpy() for i, value in enumerate(wanted)}

    def moved(self, step: Step) -> int:
        """For a launch that a loop repeats, over all time steps."""
        if step.loop:
            layout = self._layouts[axis_of(step.loop.writes[0])]
            steps = len(layout.running)
            buffers = [
                x for x in step.reads if not any(x is y.inputs[0] for y in step.writes if isinstance(y.op, p.Scatter))
            ]
            return sum(x.type.row_bytes * (layout.count if x.axis else steps) for x in (*buffers, *step.writes))
        written = sum(
            (self._picked(y, self._whole(y.inputs[1])) if isinstance(y.op, p.Scatter) else self._whole(y)).size
            * y.dtype.bytes
            for y in step.writes
        )
        return written + self._read(step.writes, set(step.reads))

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
        rows = {rows_symbol(axis): self._layouts[axis].count for axis in axes}
        return max((int(peak.subs(rows)) for peak in peak_memory(self.plan)), default=0)

    def size(self, value: Value) -> int:
        return self._rows(value) * value.type.row_bytes

    def _rows(self, value: Value) -> int:
        return self._layouts[value.axis].count if value.axis else 1

    def _whole(self, value: Value) -> _Part:
        return _Part(np.ones(self._rows(value), bool), np.ones(value.shape, bool))

    def _read(self, results: Sequence[Value], buffers: Collection[Value], *, bases: bool = False) -> int:
        needed = {y: self._whole(y) for y in results}
        for value in reversed(in_order(results, lambda v: () if v in buffers else v.inputs)):
            if value in needed and value not in buffers:
                operands = list(self._operands(value, needed[value]))
                for x, part in operands[isinstance(value.op, p.Scatter) and not bases :]:
                    needed[x] = needed[x] | part if x in needed else part
        return sum(part.size * x.dtype.bytes for x, part in needed.items() if x in buffers)

    def _operands(self, value: Value, part: _Part) -> Iterator[tuple[Value, _Part]]:
        """What this part of a value is computed from."""
        op = value.op
        if isinstance(op, p.Rows | p.Table | p.Agree):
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
                rows[self._layouts[axis_of(value)].sequence[part.rows]] = True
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
        source, indices = value.inputs[0], _indices(value)
        if any(x not in self._known for x in indices):
            return self._whole(source)
        rank = max(len(x.shape) for x in indices)
        columns = [self._known[x].reshape(self._rows(x), *x.shape, *(1,) * (rank - len(x.shape))) for x in indices]
        own = np.arange(len(part.rows)).reshape(-1, *(1,) * rank)
        row = columns[0] if value.op.by_row else own if source.axis else 0
        row, slot, own = np.broadcast_arrays(row, columns[-1] if value.op.by_slot else 0, own)
        live = (row >= 0) & (slot >= 0) & part.rows[own]
        row, slot = row[live], slot[live]
        slots = source.shape[0] if value.op.by_slot else 1
        piece = part.elements.any(tuple(range(rank))).reshape(source.shape[value.op.by_slot :])
        rows, elements = np.zeros(self._rows(source), bool), np.zeros((slots, *piece.shape), bool)
        rows[row], elements[np.unique(slot)] = True, piece
        return _Part(rows, elements.reshape(source.shape), len(np.unique(row * slots + slot)) * int(piece.sum()))


def _indices(value: Value) -> Sequence[Value]:
    return value.inputs[2 if isinstance(value.op, p.Scatter) else 1 :]
