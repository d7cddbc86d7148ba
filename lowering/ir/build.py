"""The constructors of all primitives, and a few compositions. Each returns its operand where there is nothing to do."""

from __future__ import annotations

from brainc.lowering.ir.graph import Axis, Value
from brainc.lowering.ir.primitives.base import common_shape, resized
from brainc.lowering.ir.primitives.indexing import gather, order, range_sum, scatter, search
from brainc.lowering.ir.primitives.maps import (
    COMPARISONS,
    Operand,
    add,
    apply,
    both,
    cast,
    div,
    eq,
    exp,
    ge,
    gt,
    le,
    lt,
    mul,
    ne,
    neg,
    sub,
    where,
)
from brainc.lowering.ir.primitives.pairs import paired
from brainc.lowering.ir.primitives.products import convolution, matmul
from brainc.lowering.ir.primitives.reductions import reduce, reduce_pairs, reduce_rows
from brainc.lowering.ir.primitives.sources import as_float32, constant, iota, rows, table
from brainc.lowering.ir.primitives.views import (
    broadcast,
    concat,
    copy,
    filled,
    narrow,
    noted,
    pad,
    relabel,
    reshape,
    spread,
    stated,
    stop_gradient,
    transpose,
)


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def lengths(axis: Axis) -> Value:
    return sub(table("end", axis), table("start", axis))


def time(axis: Axis) -> Value:
    """Each row's position in its sequence."""
    return sub(rows(axis), table("start", axis))
