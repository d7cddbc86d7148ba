"""Local rewrites and common subexpressions. None changes a result beyond the order of a scatter's additions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Graph, Value, label, rewrite, with_inputs

_FOLDS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    **{name: getattr(operator, name) for name in b.COMPARISONS},
}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def simplify(graph: Graph) -> dict[str, Value]:
    """Drops stated gradients too, so differentiate first; and the inputs of `Rows`, for which see `waiting`."""
    known: dict[tuple[object, ...], Value] = {}
    finished: set[Value] = set()

    def canonical(value: Value) -> Value:
        if value in finished:
            return value
        value = with_inputs(value, () if isinstance(value.op, p.Rows) else map(canonical, value.inputs))
        if (better := _improved(value)) is not None:
            return canonical(label(better, value.origin))
        value = known.setdefault((value.op, value.inputs, value.type), value)
        finished.add(value)
        return value

    return rewrite(graph, canonical)


def _number(value: Value) -> float | None:
    return value.op.value if isinstance(value.op, p.Constant) else None


def _improved(value: Value) -> Value | None:
    op = value.op
    if isinstance(op, p.Stated):
        return value.inputs[0]
    if isinstance(op, p.Map):
        return _before_broadcast(value) or _of_map(op.function, value)
    if isinstance(op, p.STATIC_VIEWS):
        x = value.inputs[0]
        if isinstance(x.op, p.Constant):
            return Value(x.op, (), value.type)
        if isinstance(x.op, p.Spread):
            return b.spread(Value(op, x.inputs[:1], replace(value.type, axis=x.inputs[0].axis)), value.axis)
        if isinstance(op, p.Reshape) and isinstance(x.op, p.Reshape):
            return b.reshape(x.inputs[0], value.shape)
    return None


def _before_broadcast(value: Value) -> Value | None:
    """Applies a function to operands as they were before they were broadcast, where there is less of them."""
    all_spread = all(x.axis is None or isinstance(x.op, p.Spread) for x in value.inputs)

    def bare(x: Value) -> Value:
        if isinstance(x.op, p.Spread) and (all_spread or x.inputs[0].axis is None):
            return x.inputs[0]
        if isinstance(x.op, p.Constant) and x.shape:
            return Value(x.op, (), replace(x.type, shape=()))
        return x.inputs[0] if isinstance(x.op, p.Broadcast) else x

    inputs = tuple(map(bare, value.inputs))
    if inputs == value.inputs:
        return None
    axis = next((x.axis for x in inputs if x.axis), None)
    shape = b.common_shape(*(x.shape for x in inputs))
    return _like(Value(value.op, inputs, replace(value.type, shape=shape, axis=axis), value.origin), value)


def _like(x: Value, value: Value) -> Value:
    return b.spread(b.broadcast(x, value.shape), value.axis)


def _of_map(function: str, value: Value) -> Value | None:
    x, numbers = value.inputs[0], [_number(operand) for operand in value.inputs]
    if function == "cast":
        if isinstance(x.op, p.Reshape):  # so that a widening and a narrowing cast meet
            return b.reshape(b.cast(x.inputs[0], value.dtype), value.shape)
        undone = x.op == value.op and x.inputs[0].dtype is value.dtype and value.dtype.computed_in is x.dtype
        return x.inputs[0] if undone else None
    if None not in numbers and function in _FOLDS:
        return b.constant(_FOLDS[function](*numbers), value.dtype)
    if function == "div" and numbers[0] is not None and numbers[1]:
        return b.constant(numbers[0] / numbers[1], value.dtype)
    if function == "where" and numbers[0] is not None:
        return _like(value.inputs[1 if numbers[0] else 2], value)
    if function in _RIGHT_IDENTITY and numbers[1] == _RIGHT_IDENTITY[function]:
        return _like(x, value)
    if function in ("add", "mul") and numbers[0] == _RIGHT_IDENTITY[function]:
        return _like(value.inputs[1], value)
    if function == "neg" and x.op == value.op:
        return x.inputs[0]
    if function == "ne" and numbers[1] == 0 and x.op == p.Map("cast") and x.inputs[0].dtype is DType.BOOL:
        return _like(x.inputs[0], value)
    if function == "add" and all(
        isinstance(y.op, p.Concat) and (y.op, y.type) == (x.op, value.type) for y in value.inputs
    ):
        return _interleaved(value)
    return _scattered_into(value) if function == "add" else None


def _scattered_into(total: Value) -> Value | None:
    """A scatter into zeros that is added to something may as well start from that."""
    for other, term in (total.inputs, total.inputs[::-1]):
        scatter = term.inputs[0] if isinstance(term.op, p.Reshape) else term
        if isinstance(scatter.op, p.Scatter) and term.type == total.type and is_zeros(scatter.inputs[0]):
            base = b.reshape(_like(other, total), scatter.shape)
            return b.reshape(Value(scatter.op, (base, *scatter.inputs[1:]), scatter.type), total.shape)
    return None


def _interleaved(total: Value) -> Value | None:
    """The sum of two padded values that do not overlap, such as the gradients of two slices, as one concatenation."""
    assert isinstance(total.inputs[0].op, p.Concat)
    dim = total.inputs[0].op.dim
    placed = []
    for padded in total.inputs:
        ends = accumulate(piece.shape[dim] for piece in padded.inputs)
        placed += [(end - x.shape[dim], x) for x, end in zip(padded.inputs, ends, strict=True) if not is_zeros(x)]
    pieces, end = [], 0
    for begin, piece in sorted(placed, key=lambda pair: pair[0]):
        if begin < end:
            return None
        pieces += [b.constant(0, total.dtype, b.resized(total.shape, dim, begin - end)), piece]
        end = begin + piece.shape[dim]
    pieces.append(b.constant(0, total.dtype, b.resized(total.shape, dim, total.shape[dim] - end)))
    return b.spread(b.concat(pieces, dim), total.axis)


def is_zeros(value: Value) -> bool:
    return _number(value.inputs[0] if isinstance(value.op, p.Spread) else value) == 0
