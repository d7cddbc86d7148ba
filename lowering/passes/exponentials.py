"""Sums of exponentials, in the form that suits where a row is kept while it is reduced."""

from __future__ import annotations

import math

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Value, rewrite, storage


def sum_beside_maximum(graph: Graph, on_chip_bytes: int) -> dict[str, Value]:
    """Finds sum(exp(x - max(x))) in the pass that finds the maximum, if a row is too long to stay on chip."""

    def in_one_pass(total: Value) -> Value:
        if not isinstance(total.op, p.Reduce) or total.op.reduction != "sum":
            return total
        terms = total.inputs[0]
        if terms.op != p.Map("exp") or terms.inputs[0].op != p.Map("sub"):
            return total
        x, kept_peak = terms.inputs[0].inputs
        peak = storage(kept_peak)
        if peak.op != p.Reduce("max", total.op.dims) or peak.inputs != (x,):
            return total
        kept_shape = tuple(1 if dim in total.op.dims else size for dim, size in enumerate(x.shape))
        if kept_peak.shape != kept_shape or x.type.row_bytes // total.type.size <= on_chip_bytes:
            return total
        # As written, an infinite maximum gives NaN.
        return b.add(Value(p.Reduce("expsum", total.op.dims), (x,), total.type), b.sub(peak, peak))

    return rewrite(graph, in_one_pass)


def sum_after_maximum(graph: Graph) -> dict[str, Value]:
    """Spells a log-sum out as two passes, which is cheaper than rescaling a running sum if the row stays in cache."""

    def in_two_passes(total: Value) -> Value:
        if not isinstance(total.op, p.Reduce) or total.op.reduction != "logsum":
            return total
        x, dims = total.inputs[0], total.op.dims
        peak = b.reduce("max", x, dims, keep=True)
        shift = b.where(b.lt(b.apply("abs", peak), math.inf), peak, 0)
        mass = b.reduce("sum", b.exp(b.sub(x, shift)), dims, keep=True)
        return b.reshape(b.add(b.apply("log", mass), shift), total.shape)

    return rewrite(graph, in_two_passes)
