"""Local rewrites and common subexpressions. None changes a result beyond the order of a scatter's additions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Graph, Primitive, Value, label, rewrite, with_inputs

Rewrite = Callable[[Value], Value | None]  # a better value of the same type, or None if it does not apply
Pattern = type[Primitive] | str  # a class of primitives, or the name of a scalar function

REWRITES: list[tuple[Rewrite, tuple[Pattern, ...]]] = []  # of those that apply to a value, the first is taken


def simplify(graph: Graph) -> dict[str, Value]:
    """Drops stated gradients too, so differentiate first; and the inputs of `Rows`, for which see `where_order`."""
    known: dict[tuple[object, ...], Value] = {}
    finished: set[Value] = set()

    def canonical(value: Value) -> Value:
        if value in finished:
            return value
        op = value.op
        value = with_inputs(value, () if isinstance(op, p.Rows) else map(canonical, value.inputs))
        primitive: type = type(op)
        for rule in _rewrites_for(primitive, op.function if isinstance(op, p.Map) else None):
            if (better := rule(value)) is not None:
                return canonical(label(better, value.origin))
        value = known.setdefault((op, value.inputs, value.type), value)
        finished.add(value)
        return value

    return rewrite(graph, canonical)


@cache
def _rewrites_for(primitive: type, function: str | None) -> list[Rewrite]:
    def matches(pattern: Pattern) -> bool:
        return pattern == function if isinstance(pattern, str) else issubclass(primitive, pattern)

    return [rule for rule, patterns in REWRITES if any(map(matches, patterns))]


def rewrites(*patterns: Pattern) -> Callable[[Rewrite], Rewrite]:
    def register(rule: Rewrite) -> Rewrite:
        REWRITES.append((rule, patterns))
        return rule

    return register


def is_zeros(value: Value) -> bool:
    return _number(value.inputs[0] if isinstance(value.op, p.Spread) else value) == 0


def _number(value: Value) -> float | None:
    return value.op.value if isinstance(value.op, p.Constant) else None


def _like(x: Value, value: Value) -> Value:
    """x, stretched to the shape and the axis of `value`."""
    return b.spread(b.broadcast(x, value.shape), value.axis)


@rewrites(p.Stated)
def drop_stated_gradient(value: Value) -> Value:
    return value.inputs[0]


@rewrites(p.StaticView)
def view_of_constant(view: Value) -> Value | None:
    """A constant is the same at every element."""
    x = view.inputs[0]
    return Value(x.op, (), view.type) if isinstance(x.op, p.Constant) else None


@rewrites(p.StaticView)
def view_before_spread(view: Value) -> Value | None:
    """Every row gets the same view, and so spreads move towards the results, where maps can drop them."""
    if not isinstance(view.inputs[0].op, p.Spread):
        return None
    x = view.inputs[0].inputs[0]
    return b.spread(Value(view.op, (x,), replace(view.type, axis=x.axis)), view.axis)


@rewrites(p.Reshape)
def merge_reshapes(outer: Value) -> Value | None:
    inner = outer.inputs[0]
    return b.reshape(inner.inputs[0], outer.shape) if isinstance(inner.op, p.Reshape) else None


@rewrites(p.Map)
def map_before_broadcast(value: Value) -> Value | None:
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


@rewrites("cast")
def cast_before_reshape(cast: Value) -> Value | None:
    """So that a widening and a narrowing cast meet."""
    x = cast.inputs[0]
    return b.reshape(b.cast(x.inputs[0], cast.dtype), cast.shape) if isinstance(x.op, p.Reshape) else None


@rewrites("cast")
def undo_widening(cast: Value) -> Value | None:
    """A half type comes back from float32 unchanged."""
    wide = cast.inputs[0]
    undone = p.is_cast(wide) and wide.inputs[0].dtype is cast.dtype and cast.dtype.computed_in is wide.dtype
    return wide.inputs[0] if undone else None


@rewrites(*(name for name, function in p.FUNCTIONS.items() if function.fold))
def fold_constants(value: Value) -> Value | None:
    assert isinstance(value.op, p.Map)
    fold, numbers = p.FUNCTIONS[value.op.function].fold, [_number(x) for x in value.inputs]
    return b.constant(fold(*numbers), value.dtype) if fold and None not in numbers else None


@rewrites("div")
def fold_division(value: Value) -> Value | None:
    """One by zero is left to the kernel, since Python refuses it."""
    dividend, divisor = map(_number, value.inputs)
    return b.constant(dividend / divisor, value.dtype) if dividend is not None and divisor else None


@rewrites("where")
def choose_by_constant(value: Value) -> Value | None:
    condition, then, otherwise = value.inputs
    return None if _number(condition) is None else _like(then if _number(condition) else otherwise, value)


@rewrites("add", "sub", "mul", "div")
def drop_neutral_operand(value: Value) -> Value | None:
    """x + 0, x - 0, x * 1, x / 1, 0 + x and 1 * x are x. (x * 0 is not 0, where x is not finite.)"""
    assert isinstance(value.op, p.Map)
    function, (left, right) = value.op.function, value.inputs
    neutral = 0 if function in ("add", "sub") else 1
    if _number(right) == neutral:
        return _like(left, value)
    return _like(right, value) if function in ("add", "mul") and _number(left) == neutral else None


@rewrites("div")
def multiply_by_exact_inverse(value: Value) -> Value | None:
    """Only a power of two has one, and only if that is not too large or small for a float."""
    dividend, divisor = value.inputs[0], _number(value.inputs[1])
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-126 <= abs(divisor) <= 2**126:
        return None
    return _like(b.mul(dividend, 1 / divisor), value)


@rewrites("neg")
def cancel_negations(value: Value) -> Value | None:
    x = value.inputs[0]
    return x.inputs[0] if x.op == value.op else None


@rewrites("ne")
def condition_from_its_number(value: Value) -> Value | None:
    """A condition that was turned into 0 or 1, and is then compared with 0, is itself."""
    x, other = value.inputs
    is_condition = _number(other) == 0 and p.is_cast(x) and x.inputs[0].dtype is DType.BOOL
    return _like(x.inputs[0], value) if is_condition else None


@rewrites("add")
def interleave_padded_terms(total: Value) -> Value | None:
    """The sum of two padded values that do not overlap, such as the gradients of two slices, as one concatenation."""
    op = total.inputs[0].op
    if not isinstance(op, p.Concat) or any((term.op, term.type) != (op, total.type) for term in total.inputs):
        return None
    dim, placed = op.dim, []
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


@rewrites("add")
def scatter_into_other_term(total: Value) -> Value | None:
    """A scatter into zeros that is added to something may as well start from that."""
    for other, term in (total.inputs, total.inputs[::-1]):
        scatter = term.inputs[0] if isinstance(term.op, p.Reshape) else term
        if isinstance(scatter.op, p.Scatter) and term.type == total.type and is_zeros(scatter.inputs[0]):
            base = b.reshape(_like(other, total), scatter.shape)
            return b.reshape(Value(scatter.op, (base, *scatter.inputs[1:]), scatter.type), total.shape)
    return None
