"""An anchor together with all that is evaluated for it, and the places at which that reads other anchors."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Read, Type, Value, in_order
from brainc.lowering.ir.indices import Index, flatten, unflatten
from brainc.lowering.schedule.target import Target
from brainc.lowering.schedule.tiles import Split


@dataclass
class Reads:
    """What a task needs at one element. The dicts of `None` are sets that keep their order."""

    offsets: dict[Value, set[Expr | None]] = field(default_factory=dict)  # in other anchors; None: in another row
    after: dict[Value, None] = field(default_factory=dict)  # anchors that must be complete before the launch
    inlined: dict[Value, None] = field(default_factory=dict)  # the values that it evaluates on the way
    work: int = 0  # operations


class Task:
    """The work of computing one anchor from other anchors: the unit that fusion puts into kernels.

    `domain` is what it iterates over, and `split` how a kernel of its own would divide that.
    """

    def __init__(self, value: Value, anchors: Container[Value], target: Target) -> None:
        self.value, self.target = value, target
        self._anchors = anchors
        self._reads: dict[Expr, Reads] = {}
        self.domain: Type = value.op.domain(value)
        self.split = Split.of(self.domain.shape, value.op.dims if isinstance(value.op, p.Reduce) else ())
        self.reads = self.reads_at(self.split.offset(self.domain.size))

    def reads_at(self, offset: Expr) -> Reads:
        """For a kernel that handles this element of the domain at its (col, k)."""
        if offset not in self._reads:
            self._reads[offset] = self._walk(unflatten(offset, self.domain.shape))
        return self._reads[offset]

    def _walk(self, index: Index) -> Reads:
        reads = Reads()
        if isinstance(self.value.op, p.Scatter):
            reads.after[self.value.inputs[0]] = None
        _note_layouts(self.value, reads)
        stack, seen = list(self.value.op.reads(self.value, index)), set()
        while stack:
            read = stack.pop()
            if read in seen:
                continue
            seen.add(read)
            value, at, own_row = read
            if value in self._anchors and not isinstance(value.op, p.Constant):
                reads.offsets.setdefault(value, set()).add(flatten(at, value.shape) if own_row else None)
                continue
            reads.inlined[value] = None
            _note_layouts(value, reads)
            further = value.op.reads(value, at)
            stack.extend(further if own_row else (Read(x.value, x.at, own_row=False) for x in further))
        reads.work = len(seen) + 1
        return reads


def _note_layouts(value: Value, reads: Reads) -> None:
    """A layout that `Where` decides is known only after its launch, and is checked before it is used."""
    layouts = [value] if value.op.is_layout else value.op.layout_inputs(value)
    if not layouts:
        return
    for x in in_order(layouts, lambda v: v.inputs if v.op.is_layout else ()):
        if x.op.is_layout:
            reads.inlined[x] = None
        else:
            reads.after[x] = None
