"""The scalar functions in ONNX's operators."""

from __future__ import annotations

from collections.abc import Sequence

from brainc.dsl.diagnostics.errors import error
from brainc.formats.onnx.graph import OnnxGraph
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType


def apply(g: OnnxGraph, function: str, xs: Sequence[str], dtype: DType) -> str:
    x = xs[0]

    def number(value: float) -> str:
        return g.constant(value, dtype)

    def near_zero(then: str, otherwise: str) -> str:
        return g("Where", g("Less", g("Abs", x), number(0.5)), then, otherwise)

    match function:
        case "ne":
            return g("Not", g("Equal", *xs))
        case "where" if dtype is DType.BOOL:
            return g("Or", g("And", x, xs[1]), g("And", g("Not", x), xs[2]))
        case "logaddexp":  # equal infinities have no difference
            gap = g("Where", g("Equal", *xs), number(0), g("Abs", g("Sub", *xs)))
            return g("Add", g("Max", *xs), g("Softplus", g("Neg", gap)))
        case "erfc":
            return g("Sub", number(1), g("Erf", x))
        case "log1p" if dtype is DType.DOUBLE:  # runtimes have no more in double, and its result ends up in float
            return g("Log", g("Add", x, number(1)))
        case "expm1" if dtype is DType.DOUBLE:
            return g("Sub", g("Exp", x), number(1))
        case "log1p":
            half = g("Atanh", g("Div", x, g("Add", x, number(2))))
            return near_zero(g("Add", half, half), g("Log", g("Add", x, number(1))))
        case "expm1":
            half = g("Mul", x, number(0.5))
            rise = g("Mul", g("Sinh", half), g("Exp", half))
            return near_zero(g("Add", rise, rise), g("Sub", g("Exp", x), number(1)))
        case "fmod":
            return g("Mod", *xs, fmod=1)
    if operator := p.FUNCTIONS[function].onnx:
        return g(operator, *xs)
    raise error(f"the network cannot be exported: ONNX has no counterpart of the function `{function}`")
