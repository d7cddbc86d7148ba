"""Typed constructors for the primitives. Each returns its operand where there is nothing to do."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Literal

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Shape, Type, Value

Operand = Value | float

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
MOST_PIECES = 16  # of one concatenation, since each piece is an argument of the kernel


def as_float32(value: float) -> float:
    return struct.unpack("<f", struct.pack("<f", value))[0]


def constant(value: float, dtype: DType, shape: Shape = ()) -> Value:
    if dtype is DType.FLOAT and math.isfinite(value):
        try:
            value = as_float32(value)
        except OverflowError:
            value = math.copysign(math.inf, value)
    return Value(p.Constant(float(value) if dtype.is_real else int(value)), (), Type(shape, dtype))


def filled(value: float, type: Type) -> Value:
    return spread(constant(value, type.dtype, type.shape), type.axis)


def iota(shape: Shape) -> Value:
    return Value(p.Iota(), (), Type(shape, DType.INDEX))


def common_shape(*shapes: Shape) -> Shape:
    return tuple(max(sizes) for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1))[::-1]


def apply(function: str, *operands: Operand) -> Value:
    """A scalar function of values and plain numbers. A value with one row a sequence spreads to the others' axis."""
    values = [x for x in operands if isinstance(x, Value)]
    dtype = next((x.dtype for x in values if x.dtype is not DType.BOOL), DType.BOOL)
    axes = {x.axis for x in values if x.axis}
    assert len(axes - {PER_SEQUENCE}) <= 1, f"{function} of values on {axes}"
    axis = next(iter(axes - {PER_SEQUENCE} or axes), None)
    inputs = tuple((spread(x, axis) if x.axis else x) if isinstance(x, Value) else constant(x, dtype) for x in operands)
    shape = common_shape(*(x.shape for x in inputs))
    return Value(p.Map(function), inputs, Type(shape, DType.BOOL if function in COMPARISONS else dtype, axis))


add, sub, mul, div = (partial(apply, name) for name in ("add", "sub", "mul", "div"))
eq, ne, lt, le, gt, ge = (partial(apply, name) for name in COMPARISONS)
neg, exp, where, both = (partial(apply, name) for name in ("neg", "exp", "where", "and"))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else Value(p.Map("cast"), (x,), replace(x.type, dtype=dtype))


def reshape(x: Value, shape: Shape) -> Value:
    assert math.prod(shape) == x.type.size, f"{x} as {shape}"
    return x if x.shape == shape else Value(p.Reshape(), (x,), replace(x.type, shape=shape))


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def broadcast(x: Value, shape: Shape) -> Value:
    if x.type.size == math.prod(shape):
        return reshape(x, shape)
    return Value(p.Broadcast(), (x,), replace(x.type, shape=shape))


def transpose(x: Value, order: Sequence[int]) -> Value:
    shape = tuple(x.shape[d] for d in order)
    moved = [d for d in order if x.shape[d] > 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return Value(p.Transpose(tuple(order)), (x,), replace(x.type, shape=shape))


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def narrow(x: Value, dim: int, begin: int, end: int) -> Value:
    if end - begin == x.shape[dim]:
        return x
    return Value(p.Slice(dim, begin), (x,), replace(x.type, shape=resized(x.shape, dim, end - begin)))


def concat(pieces: Sequence[Value], dim: int) -> Value:
    """Pieces agree in all dimensions but `dim`; some may lack the axis."""
    pieces = [piece for piece in pieces if piece.shape[dim]]
    while len(pieces) > MOST_PIECES:
        pieces = [concat(pieces[i : i + MOST_PIECES], dim) for i in range(0, len(pieces), MOST_PIECES)]
    if len(pieces) == 1:
        return pieces[0]
    shape = resized(pieces[0].shape, dim, sum(piece.shape[dim] for piece in pieces))
    axis = next((piece.axis for piece in pieces if piece.axis), None)
    return Value(p.Concat(dim), tuple(pieces), Type(shape, pieces[0].dtype, axis))


def pad(x: Value, dim: int, before: int, after: int) -> Value:
    low, high = (constant(0, x.dtype, resized(x.shape, dim, size)) for size in (before, after))
    return concat([low, x, high], dim)


def reduce(reduction: p.Reduction, x: Value, dims: Sequence[int] | None = None, *, keep: bool = False) -> Value:
    dims = range(len(x.shape)) if dims is None else dims
    kept = tuple(1 if d in dims else size for d, size in enumerate(x.shape))
    dropped = tuple(size for d, size in enumerate(x.shape) if d not in dims)
    if math.prod(dropped) == x.type.size:
        result = filled(0, replace(x.type, dtype=DType.INDEX)) if reduction == "argmax" else x
    elif reduction == "argmax":
        positions = iota(tuple(size if d in dims else 1 for d, size in enumerate(x.shape)))
        result = Value(p.Reduce(reduction, tuple(sorted(dims))), (x, positions), Type(dropped, DType.INDEX, x.axis))
    else:
        result = Value(p.Reduce(reduction, tuple(sorted(dims))), (x,), replace(x.type, shape=dropped))
    return reshape(result, kept if keep else dropped)


def reduce_rows(reduction: p.Reduction, x: Value, to: Axis | None, positions: Value | None = None) -> Value:
    """Reduces each sequence (`to` is PER_SEQUENCE), or the whole minibatch (`to` is None)."""
    if x.axis == to:
        return filled(0, replace(x.type, dtype=DType.INDEX)) if reduction == "argmax" else x
    if positions is not None:
        return Value(p.ReduceRows(reduction), (x, positions), Type(x.shape, DType.INDEX, to))
    return Value(p.ReduceRows(reduction), (x,), replace(x.type, axis=to))


def rows(axis: Axis) -> Value:
    return Value(p.Rows(), (axis.made_by,) if axis.made_by else (), Type((), DType.INDEX, axis))


def table(column: Literal["sequence", "start", "end", "count"], axis: Axis) -> Value:
    owner = axis.parent if axis.entries else PER_SEQUENCE
    on = {"sequence": axis, "start": owner, "end": owner, "count": None}[column]
    return Value(p.Table(column), (rows(axis),), Type((), DType.INDEX, on))


def lengths(axis: Axis) -> Value:
    return sub(table("end", axis), table("start", axis))


def time(axis: Axis) -> Value:
    """Each row's position in its sequence."""
    return sub(rows(axis), table("start", axis))


def spread(x: Value, axis: Axis | None) -> Value:
    if x.axis == axis:
        return x
    assert axis is not None and x.axis in (None, PER_SEQUENCE), f"{x} along {axis}"
    return Value(p.Spread(), (x, rows(axis)), replace(x.type, axis=axis))


def relabel(x: Value, rows: Value) -> Value:
    return Value(p.Relabel(), (x, rows), replace(x.type, axis=rows.axis))


def gather(x: Value, row: Value | None = None, slot: Value | None = None, *, holes: bool = False) -> Value:
    indices = [index for index in (row, slot) if index is not None]
    shape = x.shape if slot is None else slot.shape + x.shape[1:]
    op = p.Gather(row is not None, slot is not None, holes)
    return Value(op, (x, *indices), Type(shape, x.dtype, indices[0].axis))


def scatter(x: Value, into: Type, row: Value | None = None, slot: Value | None = None, *, holes: bool = False) -> Value:
    indices = [index for index in (row, slot) if index is not None]
    return Value(p.Scatter(row is not None, slot is not None, holes), (filled(0, into), x, *indices), into)


def range_sum(x: Value, low: Value, high: Value) -> Value:
    return Value(p.RangeSum(), (x, low, high), Type(low.shape + x.shape, x.dtype, low.axis))


def search(ordered: Value, low: Value, high: Value, key: Value) -> Value:
    return Value(p.Search(), (ordered, spread(low, key.axis), spread(high, key.axis), key), key.type)


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False, *, summed: bool = False) -> Value:
    """`summed` adds up the rows' products; the library does that in one call only as a^T b."""
    shape = (a.shape[transpose_a], b.shape[not transpose_b])
    axis = a.axis or b.axis
    if summed and axis:
        a, b = (a if transpose_a else transpose(a, (1, 0))), (transpose(b, (1, 0)) if transpose_b else b)
        return Value(p.MatMul(True, False), (spread(a, axis), spread(b, axis)), Type(shape, a.dtype))
    return Value(p.MatMul(transpose_a, transpose_b), (a, b), Type(shape, a.dtype, axis))


def convolution(op: p.Convolution, first: Value, second: Value, shape: Shape) -> Value:
    return Value(op, (first, second), Type(shape, first.dtype, None if op.role == "w" else first.axis or second.axis))


def copy(x: Value) -> Value:
    return Value(p.Copy(), (x,), x.type, x.origin)


def stated(y: Value, rule: p.GradientRule, *xs: Value, binding: bool = True) -> Value:
    return Value(p.Stated(rule, binding), (y, *xs), y.type)


def _no_gradients(dy: Value, y: Value) -> tuple[()]:
    return ()


def stop_gradient(x: Value) -> Value:
    return stated(x, _no_gradients)
