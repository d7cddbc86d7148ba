"""The gradient of a table, for only some of its rows."""

from __future__ import annotations

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Shape, Type, Value, in_order, label
from brainc.lowering.passes.simplify import is_zeros
from brainc.lowering.sequences import axis_of

_ADD = p.Map("add")


def rows_of(gradient: Value, shape: Shape, rows: Value) -> Value:
    """Those `rows` of a gradient, as a matrix of `shape`. They ascend, and include all that any look-up has read.

    The gradient of a look-up is added straight to its place among them, so that no buffer has the table's size.
    """
    found: dict[Value, Value] = {}
    for value in in_order([gradient], _terms):
        if terms := [found[x] for x in _terms(value)]:
            picked = b.add(*terms) if value.op == _ADD else terms[0]
        elif _is_of_lookup(value, shape):
            picked = _scattered_among(value, rows)
        else:
            picked = b.gather(b.reshape(value, shape), None, rows)
        found[value] = label(picked, value.origin)
    return found[gradient]


def _terms(value: Value) -> tuple[Value, ...]:
    is_sum = value.op == _ADD or isinstance(value.op, p.Reshape)
    return value.inputs if is_sum and all(x.type.size == value.type.size for x in value.inputs) else ()


def _is_of_lookup(value: Value, shape: Shape) -> bool:
    op = value.op
    if not isinstance(op, p.Scatter) or op.by_row or value.shape != shape:
        return False
    base, _, slot = value.inputs
    return is_zeros(base) and slot.shape == () and not op.holes


def _scattered_among(scatter: Value, rows: Value) -> Value:
    _, terms, slot = scatter.inputs
    place = b.search(rows, b.constant(0, DType.INDEX), b.table("count", axis_of(rows)), b.sub(slot, 1))
    return b.scatter(terms, Type(scatter.shape[1:], scatter.dtype, rows.axis), place)
