"""The operands of products over pairs, in the form in which tensor cores take them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, in_order

_HALVES = (DType.HALF, DType.BFLOAT16)


def product_type(operands: Iterable[Value], loaded: Collection[Value]) -> DType:
    """If any is read from memory in a half type, all are rounded to that, as they are for a library's product."""
    operands = list(operands)
    sources = in_order(operands, lambda x: () if x in loaded else x.inputs)
    return next((x.dtype for x in sources if x in loaded and x.axis and x.dtype in _HALVES), operands[0].dtype)


def in_type(x: Value, dtype: DType, loaded: Collection[Value]) -> Value:
    """What is stored in that type is not widened first."""
    if x.dtype is dtype or x in loaded:
        return b.cast(x, dtype)
    if p.is_cast(x) and x.inputs[0].dtype is dtype:
        return x.inputs[0]
    if isinstance(x.op, p.StaticView | p.Keys):
        return Value(x.op, (in_type(x.inputs[0], dtype, loaded),), replace(x.type, dtype=dtype), x.origin)
    return b.cast(x, dtype)
