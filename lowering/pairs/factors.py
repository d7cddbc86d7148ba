"""A product on pairs as its factors, so that they can be grouped by what they depend on."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.pairs.sides import hoisted

DEEPEST = 6  # operations that a pattern is followed through, so that a long chain of them costs no more


def factors(value: Value, depth: int = DEEPEST) -> list[Value]:
    """Each broadcasts to the value's shape."""
    if not p.is_on_pairs(value) or not depth:
        return [value]
    if isinstance(value.op, p.Broadcast):
        return factors(value.inputs[0], depth - 1)
    if value.op == p.Map("mul"):
        return [factor for x in value.inputs for factor in factors(x, depth - 1)]
    if isinstance(value.op, p.Reshape):
        found = factors(value.inputs[0], depth - 1)
        if len(found) > 1 and all(x.type.size in (1, value.type.size) for x in found):
            return [hoisted(b.reshape(x, value.shape if x.type.size > 1 else ())) for x in found]
    return [value]


def product(values: Iterable[Value]) -> Value | None:
    """The smallest are multiplied first. None if there are none."""
    ordered = sorted(values, key=lambda x: x.type.size)
    return reduce(lambda x, y: hoisted(b.mul(x, y)), ordered) if ordered else None


def leads(factor: Value, terms: Value) -> bool:
    """Whether each element of the factor multiplies one stretch of the terms."""
    sizes = (1,) * (len(terms.shape) - len(factor.shape)) + factor.shape
    last = max((d for d, size in enumerate(sizes) if size > 1), default=-1)
    return sizes[: last + 1] == terms.shape[: last + 1]
