"""Running sums and sorting along one axis of a sample, and `OneHot`."""

from __future__ import annotations

import math
from dataclasses import replace

from brainc.dsl.network.axes import is_sequence
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.rules.context import Context, Lowered, lowers
from brainc.lowering.sparse import Sparse

BLOCK = 16  # values whose running sums are each added up afresh
MOST_PASSES = 8  # for more of the largest values than this, sorting is better than a search for each


def _around_axis(context: Context, node: Node) -> Value:
    """The operand as (outer, along the node's axis, inner)."""
    shape, axis = node.inputs[0].type.shape, node.attrs["axis"]
    return b.reshape(context.operand(node, 0), (math.prod(shape[axis + 1 :]), shape[axis], math.prod(shape[:axis])))


def _sums_where(chosen: Value, x: Value) -> Value:
    """Of an x that is (outer, n, inner): for each of m results, the sum of what `chosen` (m, n, inner) marks."""
    outer, n, inner = x.shape
    return b.reduce("sum", b.where(chosen, b.reshape(x, (outer, 1, n, inner)), 0), [2])


def running_sums(x: Value, comparison: str) -> Value:
    """Result i adds the values j for which `comparison (j, i)` holds. Whole blocks are added through their totals."""
    outer, n, inner = x.shape
    if n <= BLOCK:  # j lies outside i, so vectors run along the results and need no sum of their lanes
        is_term = b.apply(comparison, b.iota((n, 1, 1)), b.iota((n, 1)))
        return b.reduce("sum", b.where(is_term, b.reshape(x, (outer, n, 1, inner)), 0), [1])
    count = -(-n // BLOCK)
    blocks = b.reshape(b.pad(x, 1, 0, count * BLOCK - n), (outer * count, BLOCK, inner))
    totals = b.reshape(b.reduce("sum", blocks, [1]), (outer, count, inner))
    others = running_sums(totals, "lt" if comparison in ("lt", "le") else "gt")
    sums = b.add(running_sums(blocks, comparison), b.reshape(others, (outer * count, 1, inner)))
    return b.narrow(b.reshape(sums, (outer, count * BLOCK, inner)), 1, 0, n)


@lowers("CumSum")
def _cumulative_sum(context: Context, node: Node) -> Value:
    return running_sums(_around_axis(context, node), "ge" if node.attrs["reverse"] else "le")


def _largest_positions(x: Value, count: int) -> Value:
    """One pass for each. A value that is taken becomes the least and the last, so it loses even to minus infinity."""
    outer, n, inner = x.shape
    positions, found = b.iota((n, 1)), []
    for _ in range(count):
        best = Value(p.Reduce("argmax", (1,)), (x, positions), replace(x.type, shape=(outer, inner), dtype=DType.INDEX))
        found.append(b.reshape(best, (outer, 1, inner)))
        taken = b.eq(b.iota((n, 1)), found[-1])
        x, positions = b.where(taken, -math.inf, x), b.where(taken, n, positions)
    return b.concat(found, 1)


def _order_by_ranks(x: Value, dim: int, descending: bool) -> Value:
    """As `order` gives it, with no library call: each value's rank is the number of those that come before it."""
    outer, n, inner = x.shape
    own, place = b.reshape(x, (outer, n, 1, inner)), b.iota((n, 1, 1))
    other = b.reshape(x, (outer, 1, n, inner))

    def is_less(low: Value, high: Value) -> Value:
        return b.where(b.ne(high, high), b.eq(low, low), b.lt(low, high))

    first, second = (own, other) if descending else (other, own)
    is_earlier = b.cast(b.lt(b.iota((n, 1)), place), x.dtype)
    ranks = b.reduce(
        "sum", b.where(is_less(first, second), 1, b.where(is_less(second, first), 0, is_earlier)), [dim + 1]
    )
    return b.reduce("argmax", b.cast(b.eq(b.reshape(ranks, other.shape), b.cast(place, x.dtype)), x.dtype), [dim + 1])


@lowers("Sort")
def _sort(context: Context, node: Node) -> Value:
    x, count, descending = _around_axis(context, node), node.attrs["count"], node.attrs["descending"]
    outer, n, inner = x.shape
    if n == 1:
        return b.filled(0, x.type) if node.attrs["positions"] else x
    keys, by_passes = b.stop_gradient(x), descending and count <= MOST_PASSES
    if by_passes:
        positions = _largest_positions(keys, count)
    else:
        positions = b.narrow((_order_by_ranks if p.is_on_pairs(x) else b.order)(keys, 1, descending), 1, 0, count)
    if node.attrs["positions"]:
        return b.cast(positions, x.dtype)
    if by_passes or p.is_on_pairs(x):  # its gradient has no scatter, so a recurrence that holds it can be one kernel
        return _sums_where(b.eq(b.iota((n, 1)), b.reshape(positions, (outer, count, 1, inner))), x)
    slots = b.add(b.mul(b.add(b.mul(b.iota((outer, 1, 1)), n), positions), inner), b.iota((inner,)))
    return b.gather(b.reshape(x, (x.type.size,)), b.rows(x.axis) if x.axis else None, slots)


@lowers("OneHot")
def _one_hot(context: Context, node: Node) -> Lowered:
    classes, given = node.options["numClasses"], context.index(node.inputs[0])
    within = b.both(b.ge(given, 0), b.lt(given, classes))
    index = b.cast(b.where(within, given, 0), DType.INDEX)
    is_class = b.eq(b.cast(index, given.dtype), given)
    on_steps = is_sequence(node.type.axis) and not p.is_on_pairs(given)
    if given.type.size == 1 and on_steps and node not in context.loop_axes:
        return Sparse(b.reshape(index, ()), b.reshape(b.cast(is_class, context.real), ()), (classes,), index.axis)
    column = b.reshape(b.where(is_class, index, -1), (given.type.size, 1))
    return b.cast(b.eq(column, b.iota((classes,))), context.real)
