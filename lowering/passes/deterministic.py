"""Scatters without atomic additions: sort by destination, then let each destination add up its own run."""

from __future__ import annotations

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Graph, Shape, Value, rewrite
from brainc.lowering.sequences import axis_of


def without_atomics(graph: Graph) -> dict[str, Value]:
    return rewrite(graph, lambda v: _by_sorting(v) if isinstance(v.op, p.Scatter) and not v.op.overwrites else v)


def one_row_each(x: Value, count: int, shape: Shape) -> Value:
    """x, whose samples hold `count` pieces of `shape`, with a row for each piece."""
    parent = x.axis
    if parent and count == 1:
        return b.reshape(x, shape)
    axis = Axis(
        f"{count} of {parent.name if parent else ''}", parent, repeat=count, made_by=parent.made_by if parent else None
    )
    row = b.apply("quotient", b.rows(axis), count) if parent else None
    return b.gather(b.reshape(x, (count, *shape)), row, b.apply("remainder", b.rows(axis), count))


def _by_sorting(scatter: Value) -> Value:
    assert isinstance(scatter.op, p.Scatter)
    base, x = scatter.inputs[:2]
    row, slot = p.index_pair(scatter.inputs[2:], scatter.op.by_row)
    slots = scatter.shape[:1] if slot else ()
    key = slot or row
    destination = b.iota(slots) if slot else b.constant(0, DType.INDEX)
    assert key is not None
    if row:
        width = destination.type.size
        destination = b.add(b.mul(b.rows(axis_of(scatter)), width), destination)
        key = b.where(b.ge(slot, 0), b.add(b.mul(row, width), slot), -1) if slot else row
    keys = one_row_each(key, key.type.size, ())
    order = Value(p.Sort(), (keys,), keys.type)
    ordered, count = b.gather(keys, order), b.table("count", axis_of(keys))
    low, high = (b.search(ordered, b.constant(0, DType.INDEX), count, b.sub(destination, n)) for n in (1, 0))
    pieces = one_row_each(x, key.type.size, scatter.shape[len(slots) :])
    return b.add(base, b.range_sum(b.gather(pieces, order), low, high))
