"""Elementwise operations, with CNTK's guards."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.rules.context import Context, lowers

LOG_FLOOR, LOG_OF_FLOOR = 1e-37, -85.1


def _log_gradient(dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (b.div(dy, b.where(b.lt(x, LOG_FLOOR), math.exp(LOG_OF_FLOOR), x)),)


def log(x: Value) -> Value:
    return b.stated(b.where(b.lt(x, LOG_FLOOR), LOG_OF_FLOOR, b.apply("log", x)), _log_gradient, x)


def _sqrt_gradient(dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (b.where(b.eq(y, 0), 0, b.div(dy, b.add(y, y))),)


def sqrt(x: Value) -> Value:
    return b.stated(b.apply("sqrt", b.apply("relu", x)), _sqrt_gradient, x)


def _reciprocal_gradient(dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (b.neg(b.mul(b.mul(dy, y), y)),)


def reciprocal(x: Value) -> Value:
    return b.stated(b.where(b.eq(x, 0), 0, b.div(1, x)), _reciprocal_gradient, x)


def divide(x: Value, y: Value) -> Value:
    """0 where y is 0. It divides by 1 there, so that the gradients are 0 too."""
    zero = b.eq(y, 0)
    return b.where(zero, 0, b.div(x, b.where(zero, 1, y)))


_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: b.mul(x, x),
    3: lambda x: b.mul(b.mul(x, x), x),
    -1: lambda x: b.div(1, x),
    0.5: lambda x: b.apply("sqrt", x),
    -0.5: lambda x: b.div(1, b.apply("sqrt", x)),
}


def _power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent.op, p.Constant) and exponent.type.size == 1 and exponent.op.value in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent.op.value](x)
    return b.apply("pow", x, exponent)


def _compare(function: str, x: Value, y: Value) -> Value:
    return b.cast(b.apply(function, x, y), x.dtype)


COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
OPERATIONS: dict[str, Callable[..., Value]] = {
    **{function.node: partial(b.apply, name) for name, function in p.FUNCTIONS.items() if function.node},
    **{name: partial(_compare, function) for name, function in zip(COMPARISONS, b.COMPARISONS, strict=True)},
    "Log": log,
    "Sqrt": sqrt,
    "Reciprocal": reciprocal,
    "ElementDivide": divide,
    "Pow": _power,
    "StopGradient": b.stop_gradient,
    "If": lambda condition, then, otherwise: b.where(b.ne(condition, 0), then, otherwise),
    "Clip": lambda low, high, x: b.where(b.lt(x, low), low, b.where(b.gt(x, high), high, x)),
}


@lowers(*OPERATIONS)
def _elementwise(context: Context, node: Node) -> Value:
    if node.op.name == "ElementDivide" and (softmax := context.softmaxes.quotient(*map(context.dense, node.inputs))):
        return softmax
    return OPERATIONS[node.op.name](*(context.operand(node, i) for i in range(len(node.inputs))))
