"""The kernel of `Edits`. The cells of one antidiagonal of the table need nothing of each other, so they fill lanes."""

from __future__ import annotations

from typing import NamedTuple

from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.kernel import Extent
from brainc.lowering.algorithms.transcripts import Edits
from brainc.lowering.ir.graph import DType

_KEPT = 3  # antidiagonals
_WORK = 16  # operations for one cell


class _Way(NamedTuple):
    """From the first i tokens of a to the first j of b."""

    cost: Expression
    edits: Expression

    def then(self, penalty: float) -> _Way:
        return _Way(self.cost + penalty, self.edits + 1)


def emit_edits(frame: Frame) -> None:
    op, code, result = frame.op, frame.code, frame.result(0)
    assert isinstance(op, Edits) and result is not None
    with frame.each_sequence(frame.axis(0), frame.mean_length(frame.axis(1)) * _WORK) as sequence:
        (first_a, length_a), (first_b, length_b) = (frame.bounds(frame.axis(side), sequence) for side in (0, 1))
        extent = Extent(frame.axis(0), spare=frame.lanes + 1)
        costs = frame.room("costs", DType.FLOAT, sequence, extent, elements=_KEPT)
        counts = frame.room("counts", DType.INDEX, sequence, extent, elements=_KEPT)

        def place(diagonal: Expression, i: Operand) -> Expression:
            """Of a cell, in each room. Before a diagonal's first there is one for lanes that look back from there."""
            return (diagonal + _KEPT) % _KEPT * (length_a + extent.spare) + 1 + i

        def way(name: str, diagonal: Expression, i: Expression) -> _Way:
            at = code.define(f"{name}_at", place(diagonal, i))
            return _Way(*(code.define(name, e.load(room.pointer, room.start + at)) for room in (costs, counts)))

        def either(condition: Expression, then: _Way, otherwise: _Way) -> _Way:
            condition = code.define("is_chosen", condition)
            parts = zip(_Way._fields, then, otherwise, strict=True)
            return _Way(*(code.define(name, e.where(condition, x, y)) for name, x, y in parts))

        last = code.define("last", length_a + length_b)
        with frame.loop("diagonal", 0, last + 1, delayed=(costs.pointer, counts.pointer)) as diagonal:
            end = code.define("end", e.smaller(diagonal, length_a) + 1)
            with frame.blocks("i", e.larger(diagonal - length_b, 0), end) as i:
                j = code.define("j", diagonal - i)
                is_inner = code.define("is_inner", (i > 0) & (j > 0) & (i < end))
                a = code.define("a", e.load(frame.operand(0), first_a + i - 1, is_inner))
                b = code.define("b", e.load(frame.operand(1), first_b + j - 1, is_inner))
                matched = way("before_both", diagonal - 2, i - 1)
                substituted = matched.then(op.substitution)
                deleted = way("before_a", diagonal - 1, i - 1).then(op.deletion)
                inserted = way("before_b", diagonal - 1, i).then(op.insertion)
                best = either(deleted.cost < inserted.cost, deleted, inserted)
                best = either(e.equal(a, b), matched, either(substituted.cost <= best.cost, substituted, best))
                at_edge = e.cast(i, DType.FLOAT) * op.deletion + e.cast(j, DType.FLOAT) * op.insertion
                for room, part in zip((costs, counts), either(is_inner, best, _Way(at_edge, i + j)), strict=True):
                    code.store(room.pointer, room.start + place(diagonal, i), part)
            frame.barrier()
        code.store(result, sequence, e.load(counts.pointer, counts.start + place(last, length_a)), origin=frame.origin)
