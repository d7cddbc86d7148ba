"""A gradient takes a block a band of rows at a time, if those never meet, so that its tape stays in the first cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from brainc.kernels.body.blocks import Place, Source, operands_of, viewed
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, in_order
from brainc.lowering.ir.primitives.blocks import DEPTH, LANES, MatrixGradient

BAND_ROWS = 16


def sums_rows(value: Value) -> bool:
    return isinstance(value.op, p.Reduce) and DEPTH in value.op.dims


def band_rows(op: MatrixGradient) -> int:
    """All the block's, unless the sums down them are results, and are the only results that have one row."""
    step, depth = op.step, op.block[DEPTH]
    ends = [viewed(y) for y in step.outputs if y.shape[DEPTH] == 1]
    states = zip(step.previous, step.news, strict=True)
    totals = {viewed(new): total for total, new in states if total.shape[DEPTH] == 1}
    ends += [x for new, total in totals.items() for x in operands_of(new) if x is not total]
    values = in_order(map(viewed, (*step.outputs, *step.news, *op.forward.news)), operands_of)
    used = [x for value in values if value not in totals for x in operands_of(value)]
    has_whole_states = all(x.shape[DEPTH] > 1 for x in op.forward.previous)
    is_apart = has_whole_states and all(map(sums_rows, ends)) and not any(map(sums_rows, used))
    return BAND_ROWS if is_apart and not depth % BAND_ROWS else depth


@dataclass(frozen=True)
class Band:
    """So many `rows` of a block, from the `top` on."""

    top: Expression
    rows: int

    def place(self, place: Place) -> Place:
        depth, lanes = place.shape[DEPTH], place.shape[LANES]
        return replace(place, start=place.start + self.top * lanes, shape=(self.rows, lanes)) if depth > 1 else place

    def sources(self, sources: Mapping[Value, Source]) -> dict[Value, Source]:
        return {x: self.place(source) if isinstance(source, Place) else source for x, source in sources.items()}
