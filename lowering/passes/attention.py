"""Attention pooling in one pass over the data.

As written, sum(exp(s - logsum(s)) * v) reads each sequence twice, since the weights need the whole sum first. A
`weighted` reduction carries a running maximum instead, and rescales what it has added whenever that rises.
"""

from __future__ import annotations

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Value, rewrite


def pool_in_one_pass(graph: Graph) -> dict[str, Value]:
    """Takes a simplified graph, in which equal values are one."""
    return rewrite(graph, _pooled)


def _pooled(total: Value) -> Value:
    if total.op != p.ReduceRows("sum") or (product := total.inputs[0]).op != p.Map("mul"):
        return total
    for weights, values in (product.inputs, product.inputs[::-1]):
        scores = _softmax_of(weights, total)
        if scores and values.type == product.type and (scores.type.size == 1 or scores.type == values.type):
            scores = b.reshape(scores, ()) if scores.type.size == 1 else scores
            return Value(p.ReduceRows("weighted"), (values, scores), total.type)
    return total


def _softmax_of(weights: Value, total: Value) -> Value | None:
    """The scores, if `weights` is their softmax over the same rows that `total` adds up."""
    if weights.op != p.Map("exp") or weights.inputs[0].op != p.Map("sub"):
        return None
    scores, logsum = weights.inputs[0].inputs
    logsum = logsum.inputs[0] if isinstance(logsum.op, p.Spread) else logsum
    return (
        scores if (logsum.op, logsum.inputs, logsum.axis) == (p.ReduceRows("logsum"), (scores,), total.axis) else None
    )
