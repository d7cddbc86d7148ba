"""`Map`, and the table of the scalar functions that it applies."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Gradients, Placement, Primitive, Read, Type, Value
from brainc.lowering.ir.indices import Index
from brainc.lowering.ir.primitives.base import (
    GradientRule,
    broadcasts_to,
    common_shape,
    elementwise,
    require,
    shared_axis,
    shared_dtype,
)
from brainc.lowering.ir.primitives.sources import constant
from brainc.lowering.ir.primitives.views import Reshape, spread

__all__ = ["FUNCTIONS", "Map", "ScalarFunction", "is_cast", "uncast"]

Operand = Value | float

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
REALS = frozenset(dtype for dtype in DType if dtype.is_real)
INTEGERS = frozenset([DType.INDEX])
CONDITIONS = frozenset([DType.BOOL])
NUMBERS = REALS | INTEGERS
ANY = NUMBERS | CONDITIONS


@dataclass(frozen=True)
class ScalarFunction:
    """A scalar function. Unless it has a form of its own there, each back end calls its library's of the same name."""

    name: str
    derivative: GradientRule | None  # (dy, y, *operands) -> a gradient for each operand; None if no gradient flows
    operands: int = 1
    takes: frozenset[DType] = REALS
    node: str | None = None  # the operation of the node graph that is this function, and no more
    onnx: str | None = None  # ONNX's operator for it
    fold: Callable[..., float] | None = None  # its value for constants, where Python gives just what a kernel would


@dataclass(frozen=True)
class Map(Primitive):
    """One of the `FUNCTIONS`, elementwise. Operands broadcast, and may lack the result's axis."""

    function: str

    placement = Placement.WHERE_USED
    shares_across_rows = True

    def expected_type(self, y: Value) -> Type:
        require(self.function in FUNCTIONS, "there is no such function")
        function, operands = FUNCTIONS[self.function], y.inputs
        require(len(operands) == function.operands, f"it takes {function.operands} operands")
        shape = common_shape(*(x.shape for x in operands))
        require(all(broadcasts_to(x.shape, shape) for x in operands), "the operands' shapes must broadcast")
        if self.function == "where":
            require(operands[0].dtype is DType.BOOL, "the first operand must be a condition")
            operands = operands[1:]
        dtype = shared_dtype(operands)
        require(dtype in function.takes, f"it does not take {dtype}")
        if self.function == "cast":
            dtype = y.dtype
        return Type(shape, DType.BOOL if self.function in COMPARISONS else dtype, shared_axis(y.inputs))

    def reads(self, y: Value, index: Index) -> list[Read]:
        return elementwise(y.inputs, index)

    def differentiable_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs if FUNCTIONS[self.function].derivative else ()

    def gradient(self, dy: Value, y: Value) -> Gradients:
        derivative = FUNCTIONS[self.function].derivative
        return derivative(dy, y, *y.inputs) if derivative else ()

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


def apply(function: str, *operands: Operand) -> Value:
    """A scalar function of values and plain numbers. Values of each sequence, or query, spread to the others' axis."""
    values = [x for x in operands if isinstance(x, Value)]
    dtype = next((x.dtype for x in values if x.dtype is not DType.BOOL), DType.BOOL)
    axes = {x.axis for x in values if x.axis}
    axes -= {axis.pairing.queries for axis in axes if axis.pairing}
    assert len(axes - {PER_SEQUENCE}) <= 1, f"{function} of values on {axes}"
    axis = next(iter(axes - {PER_SEQUENCE} or axes), None)
    inputs = tuple((spread(x, axis) if x.axis else x) if isinstance(x, Value) else constant(x, dtype) for x in operands)
    shape = common_shape(*(x.shape for x in inputs))
    return Value(Map(function), inputs, Type(shape, DType.BOOL if function in COMPARISONS else dtype, axis))


add, sub, mul, div = (partial(apply, name) for name in ("add", "sub", "mul", "div"))
eq, ne, lt, le, gt, ge = (partial(apply, name) for name in COMPARISONS)
neg, exp, sqrt, where, both = (partial(apply, name) for name in ("neg", "exp", "sqrt", "where", "and"))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else Value(Map("cast"), (x,), replace(x.type, dtype=dtype))


def is_cast(value: Value) -> bool:
    return isinstance(value.op, Map) and value.op.function == "cast"


def uncast(value: Value) -> Value:
    """The value before any reshapes and casts."""
    while isinstance(value.op, Reshape) or is_cast(value):
        value = value.inputs[0]
    return value


def share(x: Value, logsum: Value) -> Value:
    """exp(x - logsum): x's part in a log-sum, which is none where x is minus infinity."""
    return where(eq(x, -math.inf), 0, exp(sub(x, logsum)))


def _one_less_square(x: Value) -> Value:
    return mul(sub(1, x), add(1, x))


def _sign(x: Value) -> Value:
    return sub(cast(gt(x, 0), x.dtype), cast(lt(x, 0), x.dtype))


def _normal_slope(dy: Value, x: Value) -> Value:
    return mul(dy, mul(exp(neg(mul(x, x))), 2 / math.sqrt(math.pi)))


def _power_gradients(dy: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    """Where the power is constant in one operand, the formula for that would give NaN."""
    by_base = mul(dy, mul(exponent, apply("pow", base, sub(exponent, 1))))
    by_exponent = where(both(eq(base, 0), ge(exponent, 0)), 0, mul(y, apply("log", base)))
    return where(eq(exponent, 0), 0, by_base), mul(dy, by_exponent)


def _remainder_gradients(dy: Value, y: Value, a: Value, b: Value) -> Gradients:
    ratio = div(a, b)
    return dy, mul(dy, where(lt(ratio, 0), apply("floor", neg(ratio)), neg(apply("floor", ratio))))


def _to_winner(loses: Callable[[Value, Value], Value], dy: Value, y: Value, a: Value, b: Value) -> Gradients:
    shared = where(eq(a, b), mul(dy, 0.5), dy)
    return where(loses(a, b), 0, shared), where(loses(b, a), 0, shared)


def _unary(name: str, derivative: Callable[[Value, Value, Value], Value], node: str | None = None) -> ScalarFunction:
    """A real function that ONNX knows by the same name. `derivative` is (dy, y, x) -> dx."""
    return ScalarFunction(name, lambda dy, y, x: (derivative(dy, y, x),), node=node, onnx=name.title())


_binary = partial(ScalarFunction, operands=2, takes=NUMBERS)

_ROWS = (
    _unary("abs", lambda dy, y, x: mul(dy, _sign(x)), node="Abs"),
    _unary("relu", lambda dy, y, x: where(le(y, 0), 0, dy), node="RectifiedLinear"),
    _unary("exp", lambda dy, y, x: mul(dy, y), node="Exp"),
    _unary("log", lambda dy, y, x: div(dy, x)),
    _unary("sqrt", lambda dy, y, x: div(dy, add(y, y))),
    _unary("sigmoid", lambda dy, y, x: mul(dy, mul(y, sub(1, y))), node="Sigmoid"),
    _unary("tanh", lambda dy, y, x: mul(dy, sub(1, mul(y, y))), node="Tanh"),
    _unary("sin", lambda dy, y, x: mul(dy, apply("cos", x)), node="Sin"),
    _unary("cos", lambda dy, y, x: neg(mul(dy, apply("sin", x))), node="Cosine"),
    _unary("sinh", lambda dy, y, x: mul(dy, apply("cosh", x)), node="Sinh"),
    _unary("cosh", lambda dy, y, x: mul(dy, apply("sinh", x)), node="Cosh"),
    _unary("asin", lambda dy, y, x: div(dy, sqrt(_one_less_square(x))), node="Asin"),
    _unary("acos", lambda dy, y, x: neg(div(dy, sqrt(_one_less_square(x)))), node="Acos"),
    _unary("atan", lambda dy, y, x: div(dy, add(1, mul(x, x))), node="Atan"),
    _unary("asinh", lambda dy, y, x: div(dy, sqrt(add(1, mul(x, x)))), node="Asinh"),
    _unary("atanh", lambda dy, y, x: div(dy, _one_less_square(x)), node="Atanh"),
    _unary("erf", lambda dy, y, x: _normal_slope(dy, x), node="Erf"),
    ScalarFunction("erfc", lambda dy, y, x: (neg(_normal_slope(dy, x)),), node="Erfc"),
    ScalarFunction("expm1", lambda dy, y, x: (mul(dy, exp(x)),), node="Expm1"),
    ScalarFunction("log1p", lambda dy, y, x: (div(dy, add(x, 1)),), node="Log1p"),
    ScalarFunction("floor", None, node="Floor", onnx="Floor"),
    ScalarFunction("neg", lambda dy, y, x: (neg(dy),), takes=NUMBERS, node="Negate", onnx="Neg", fold=operator.neg),
    _binary("add", lambda dy, y, a, b: (dy, dy), node="Plus", onnx="Add", fold=operator.add),
    _binary("sub", lambda dy, y, a, b: (dy, neg(dy)), node="Minus", onnx="Sub", fold=operator.sub),
    _binary("mul", lambda dy, y, a, b: (mul(dy, b), mul(dy, a)), node="ElementTimes", onnx="Mul", fold=operator.mul),
    _binary("div", lambda dy, y, a, b: (div(dy, b), neg(mul(div(dy, b), y))), takes=REALS, onnx="Div"),
    _binary("logaddexp", lambda dy, y, a, b: (mul(dy, share(a, y)), mul(dy, share(b, y))), takes=REALS, node="LogPlus"),
    _binary("pow", _power_gradients, takes=REALS, onnx="Pow"),
    _binary("fmod", _remainder_gradients, takes=REALS, node="ElementMod"),
    _binary("maximum", partial(_to_winner, lt), node="ElementMax", onnx="Max"),
    _binary("minimum", partial(_to_winner, gt), node="ElementMin", onnx="Min"),
    _binary("quotient", None, takes=INTEGERS, onnx="Div"),
    _binary("remainder", None, takes=INTEGERS, onnx="Mod"),
    _binary("xor", None, takes=INTEGERS, onnx="BitwiseXor"),
    _binary("and", None, takes=CONDITIONS, onnx="And"),
    _binary("eq", None, onnx="Equal", fold=operator.eq),
    _binary("ne", None, fold=operator.ne),
    _binary("lt", None, onnx="Less", fold=operator.lt),
    _binary("le", None, onnx="LessOrEqual", fold=operator.le),
    _binary("gt", None, onnx="Greater", fold=operator.gt),
    _binary("ge", None, onnx="GreaterOrEqual", fold=operator.ge),
    ScalarFunction("where", lambda dy, y, c, a, b: (None, where(c, dy, 0), where(c, 0, dy)), 3, ANY, onnx="Where"),
    ScalarFunction("cast", lambda dy, y, x: (cast(dy, x.dtype),), takes=ANY),
)
FUNCTIONS = {row.name: row for row in _ROWS}
