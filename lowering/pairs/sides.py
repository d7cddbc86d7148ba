"""What needs only the query of a pair, or only its key, is computed once for that step."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value


class OneSided(NamedTuple):
    """A value on pairs, as one on the axis of their queries or keys."""

    side: p.Side
    value: Value


def one_sided(value: Value) -> OneSided | None:
    """Conditions are never stored, so they stay on the pairs until they are used."""
    if isinstance(value.op, p.Paired):
        x = value.inputs[0]
        return OneSided(value.op.side, x.inputs[0] if isinstance(x.op, p.Keys) else x)
    return _on_its_side(value) if value.dtype is DType.BOOL and p.is_on_pairs(value) else None


def on_side(value: Value, side: p.Side) -> Value | None:
    found = one_sided(value)
    return found.value if found and found.side == side else None


def _on_its_side(value: Value) -> OneSided | None:
    found = {x: one_sided(x) for x in value.inputs if x.axis}
    parts = {x: part for x, part in found.items() if part}
    sides = {part.side for part in parts.values()}
    if len(parts) < len(found) or len(sides) != 1:
        return None
    inputs = tuple(parts[x].value if x in parts else x for x in value.inputs)
    axis = next(iter(parts.values())).value.axis
    return OneSided(sides.pop(), Value(value.op, inputs, replace(value.type, axis=axis), value.origin))


def hoisted(value: Value) -> Value:
    """f (Across (x)) is Across (f (x)). The value's inputs must have been hoisted."""
    if not p.is_on_pairs(value) or value.dtype is DType.BOOL or not (found := _on_its_side(value)):
        return value
    assert value.axis is not None
    return b.paired(found.value, value.axis, found.side)
