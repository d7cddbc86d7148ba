"""Finds loops that are elementwise and linear in their state, and turns them into scans."""

from __future__ import annotations

from collections.abc import Sequence

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, between, label, since
from brainc.lowering.loops.building import delayed, initials_and_operands, unrolled
from brainc.lowering.passes.simplify import is_zeros
from brainc.lowering.sequences import axis_of

Affine = tuple[Value | None, Value | None]  # (a, b) of a * previous + b; None is an exact zero


def _affine(value: Value, inputs: list[Affine]) -> Affine | None:
    def each(function: str, *extra: Value) -> Affine:
        slope, offset = inputs[0]
        return slope and b.apply(function, slope, *extra), offset and b.apply(function, offset, *extra)

    def plus(x: Value | None, y: Value | None) -> Value | None:
        return b.add(x, y) if x and y else x or y

    zero = b.constant(0, value.dtype)
    match value.op:
        case p.Stated():
            return inputs[0]
        case p.Reshape():
            slope, offset = (x and b.reshape(b.broadcast(x, value.inputs[0].shape), value.shape) for x in inputs[0])
            return slope, offset
        case p.Map("neg"):
            return each("neg")
        case p.Map("add" | "sub" as function):
            slope, offset = (x and (b.neg(x) if function == "sub" else x) for x in inputs[1])
            return plus(inputs[0][0], slope), plus(inputs[0][1], offset)
        case p.Map("mul" | "div" as function) if inputs[1][0] is None:
            return each(function, value.inputs[1])
        case p.Map("mul") if inputs[0][0] is None:
            inputs = inputs[::-1]
            return each("mul", value.inputs[0])
        case p.Map("where") if inputs[0][0] is None:
            pairs = zip(inputs[1], inputs[2], strict=True)
            slope, offset = ((x or y) and b.where(value.inputs[0], x or zero, y or zero) for x, y in pairs)
            return slope, offset
    return None


def affine_in(x: Value, roots: Sequence[Value]) -> list[Affine] | None:
    """Each root as a * x + b; None unless all are such, element by element."""
    inside = between([x], roots)
    forms: dict[Value, Affine] = {x: (b.constant(1, x.dtype), None)}
    for value in since([x], roots):
        if value in inside and value is not x:
            if (form := _affine(value, [forms.get(y, (None, y)) for y in value.inputs])) is None:
                return None
            forms[value] = form
    return [forms.get(root, (None, root)) for root in roots]


def as_scan(loop: Value) -> list[Value] | None:
    """The loop's results, computed by a scan; None if the loop is not of that kind."""
    op = loop.op
    assert isinstance(op, p.Loop)
    if len(op.taps) > 1 or abs(op.taps[0].delay) > 1:
        return None
    tap, initial = op.taps[0], initials_and_operands(loop)[0][0]
    new, inside = op.results[tap.result], between([tap.previous], op.results)
    is_elementwise = all(value.type.size == new.type.size for value in inside)
    if not (forms := is_elementwise and affine_in(tap.previous, op.results)):
        return None
    terms = [label(x or b.constant(0, new.dtype), new.origin) for x in forms[tap.result]]
    slope, offset = unrolled(loop, [tap.previous], terms)
    if not is_zeros(initial):
        axis = axis_of(new)
        edge = b.table("start", axis) if tap.delay > 0 else b.sub(b.table("end", axis), 1)
        first = unrolled(loop, [b.spread(b.broadcast(initial, new.shape), axis)], [new])[0]
        offset = b.where(b.eq(loop.inputs[-1], edge), first, offset)
    chooses = any(value.op == p.Map("where") for value in inside)
    inputs = tuple(label(b.spread(b.broadcast(x, new.shape), new.axis), new.origin) for x in (slope, offset))
    scan = Value(p.Scan(tap.delay < 0, chooses), inputs, new.type, new.origin)
    results = unrolled(loop, [delayed(scan, tap.delay, initial)])
    results[tap.result] = scan
    return results
