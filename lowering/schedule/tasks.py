"""An anchor together with all that is evaluated for it, and the places at which that reads other anchors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Type, Value, in_order
from brainc.lowering.ir.indices import (
    VIEWS,
    Index,
    broadcast_from,
    flatten,
    replaced,
    source_index,
    unflatten,
    variable,
)
from brainc.lowering.schedule.anchors import data_inputs
from brainc.lowering.schedule.target import Target
from brainc.lowering.schedule.tiles import Split

Access = tuple[Value, bool, Index]  # a value, whether it is taken from the task's own row, and where in the sample


@dataclass
class Reads:
    offsets: dict[Value, set[Expr | None]] = field(default_factory=dict)  # None: in another row
    after: dict[Value, None] = field(default_factory=dict)  # anchors that must be complete before the launch
    inlined: dict[Value, None] = field(default_factory=dict)
    work: int = 0


class Task:
    def __init__(self, value: Value, anchors: set[Value], target: Target) -> None:
        self.value, self.target = value, target
        self._anchors = anchors
        self._reads: dict[Expr, Reads] = {}
        op = value.op
        # What the task iterates over: its source if it reduces or scatters, else its result.
        self.domain: Type = value.type
        if isinstance(op, p.Reduce | p.ReduceRows | p.Compact | p.Scatter):
            self.domain = value.inputs[isinstance(op, p.Scatter)].type
        self.split = Split.of(self.domain.shape, op.dims if isinstance(op, p.Reduce) else ())
        self.reads = self.reads_at(self.split.offset(self.domain.size))

    def reads_at(self, offset: Expr) -> Reads:
        if offset not in self._reads:
            self._reads[offset] = self._walk(unflatten(offset, self.domain.shape))
        return self._reads[offset]

    def _walk(self, index: Index) -> Reads:
        reads = Reads()
        if isinstance(self.value.op, p.Scatter):
            reads.after[self.value.inputs[0]] = None
        self._note_layouts(self.value, reads)
        stack, seen = list(_accesses(self.value, index)), set()
        while stack:
            access = value, own_row, index = stack.pop()
            if access in seen:
                continue
            seen.add(access)
            if value in self._anchors and not isinstance(value.op, p.Constant):
                reads.offsets.setdefault(value, set()).add(flatten(index, value.shape) if own_row else None)
                continue
            reads.inlined[value] = None
            self._note_layouts(value, reads)
            stack.extend((x, own_row and same, at) for x, same, at in _accesses(value, index))
        reads.work = len(seen) + 1
        return reads

    def _note_layouts(self, value: Value, reads: Reads) -> None:
        """A layout that `Where` decides is known only after its launch, and is checked before it is used."""
        op = value.op
        layouts: Sequence[Value] = value.inputs[1:] if isinstance(op, p.Spread | p.Relabel) else ()
        layouts = [x for x in value.inputs if isinstance(x.op, p.Rows)] if isinstance(op, p.SeveralResults) else layouts
        layouts = (value,) if isinstance(op, p.Rows | p.Table | p.Agree) else layouts
        for x in in_order(layouts, lambda v: v.inputs if isinstance(v.op, p.Rows | p.Table | p.Agree) else ()):
            (reads.inlined if isinstance(x.op, p.Rows | p.Table | p.Agree) else reads.after)[x] = None


def _unknown(extent: int) -> Expr:
    return variable("unknown", extent)


def _accesses(value: Value, index: Index) -> Iterator[Access]:
    """What evaluating `value` at `index` reads. Reductions and scatters are indexed like their source."""
    op, inputs = value.op, value.inputs
    match op:
        case p.Rows() | p.Table() | p.Result():
            return
        case _ if isinstance(op, VIEWS):
            yield inputs[0], True, source_index(value, index)
        case p.Spread():
            yield inputs[0], False, index
        case p.Concat(dim):
            yield from ((x, True, replaced(index, dim, _unknown(x.shape[dim]))) for x in inputs)
        case p.Gather(by_row, by_slot):
            leading = len(inputs[-1].shape)
            slot = (_unknown(inputs[0].shape[0]),) if by_slot else ()
            yield inputs[0], not by_row and value.axis is None, (*slot, *index[leading:])
            yield from ((x, True, index[: len(x.shape)]) for x in inputs[1:])
        case p.Scatter():
            yield from ((x, True, index[: len(x.shape)]) for x in inputs[1:])
        case p.RangeSum():
            leading = len(inputs[1].shape)
            yield inputs[0], False, index[leading:]
            yield from ((x, True, index[:leading]) for x in inputs[1:])
        case p.Search():
            yield inputs[0], False, ()
            yield from ((x, True, broadcast_from(index, x.shape)) for x in inputs[1:])
        case _ if isinstance(op, (*p.LIBRARY_CALLS, p.TiledProduct, p.SeveralResults)):
            yield from ((x, False, unflatten(_unknown(x.type.size), x.shape)) for x in data_inputs(value))
        case _:
            yield from ((x, True, broadcast_from(index, x.shape)) for x in inputs)
