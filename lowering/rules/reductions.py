"""The eight reductions, and the softmax family."""

from __future__ import annotations

import math
from functools import partial

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.rules.pairs import reduce_across
from brainc.lowering.sequences import axis_of

Dims = tuple[int, ...]


def _operand_and_dims(context: Context, node: Node) -> tuple[Value, Dims]:
    x = context.dense(node.inputs[0])
    return x, tuple(sorted(len(x.shape) - 1 - axis for axis in node.attrs["axes"]))


@lowers("ReduceElements")
def _reduce(context: Context, node: Node) -> Value:
    if node.attrs["over"] == "across":
        return reduce_across(context, node)
    x, dims = _operand_and_dims(context, node)
    reduction = node.attrs["reduction"]
    to = {None: x.axis, "sequence": PER_SEQUENCE, "batch": None}[node.attrs["over"]] if x.axis else None
    if reduction in ("argmin", "argmax"):
        return b.cast(_argmax(b.neg(x) if reduction == "argmin" else x, dims, to), x.dtype)
    if reduction != "mean":
        return b.reduce_rows(reduction, b.reduce(reduction, x, dims), to)
    total = b.reduce_rows("sum", b.reduce("sum", x, dims), to)
    count = math.prod(x.shape[d] for d in dims)
    if to == x.axis:
        return b.div(total, count)
    rows = b.lengths(axis_of(x)) if to else b.table("count", axis_of(x))
    return b.div(total, b.cast(b.mul(rows, count), x.dtype))


def _argmax(x: Value, dims: Dims, to: Axis | None) -> Value:
    within = b.reduce("argmax", x, dims)
    if to == x.axis:
        return within
    step = b.time(axis_of(x)) if to else b.rows(axis_of(x))
    positions = b.add(b.mul(step, math.prod(x.shape[d] for d in dims)), within)
    return b.reduce_rows("argmax", b.reduce("max", x, dims), to, positions)


def exponentials(x: Value, dims: Dims) -> tuple[Value, Value]:
    """The maximum, and the sum of the exponentials of x less that."""
    peak = b.stop_gradient(b.reduce("max", x, dims, keep=True))
    return peak, b.reduce("sum", b.exp(b.sub(x, peak)), dims, keep=True)


def _shifted(x: Value, dims: Dims) -> tuple[Value, Value]:
    """x less its maximum, and the sum of the exponentials of that."""
    shifted = b.sub(x, b.stop_gradient(b.reduce("max", x, dims, keep=True)))
    return shifted, b.reduce("sum", b.exp(shifted), dims, keep=True)


def _softmax_gradient(dims: Dims, dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (b.mul(y, b.sub(dy, b.reduce("sum", b.mul(dy, y), dims, keep=True))),)


def _log_softmax_gradient(dims: Dims, dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (b.sub(dy, b.mul(b.exp(y), b.reduce("sum", dy, dims, keep=True))),)


@lowers("Softmax")
def _softmax(context: Context, node: Node) -> Value:
    x, dims = _operand_and_dims(context, node)
    shifted, total = _shifted(x, dims)
    return b.stated(b.mul(b.exp(shifted), b.div(1, total)), partial(_softmax_gradient, dims), x, binding=False)


@lowers("LogSoftmax")
def _log_softmax(context: Context, node: Node) -> Value:
    x, dims = _operand_and_dims(context, node)
    shifted, total = _shifted(x, dims)
    return b.stated(b.sub(shifted, b.apply("log", total)), partial(_log_softmax_gradient, dims), x, binding=False)


@lowers("Hardmax")
def _hardmax(context: Context, node: Node) -> Value:
    x, dims = _operand_and_dims(context, node)
    positions = b.iota(tuple(size if d in dims else 1 for d, size in enumerate(x.shape)))
    return b.cast(b.eq(positions, b.reduce("argmax", x, dims, keep=True)), x.dtype)
