"""Index expressions, in sympy. A view is a rule that turns an index of its result into one of its source.

Every expression is a sum of non-negative terms over variables with known extents, so C's division and
Python's agree, and `//` and `%` can often be resolved. Equal positions should simplify to equal expressions:
that is how the scheduler sees that a consumer reads what a producer has just computed.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import sympy
from sympy import Expr, Integer

from brainc.lowering.ir.graph import Placement, Primitive, Read, Shape, Value

Index = tuple[Expr, ...]
ZERO = Integer(0)


class Variable(sympy.Function):
    """Variable(name, extent): an integer from 0 up to the extent."""


class Quotient(sympy.Function):
    """Quotient(x, n): x // n, where `quotient` could not resolve it."""


class Remainder(sympy.Function):
    """Remainder(x, n): x % n, where `remainder` could not resolve it."""


def variable(name: str, extent: int) -> Expr:
    return Variable(sympy.Symbol(name), extent) if extent > 1 else ZERO


def unknown(extent: int) -> Expr:
    """A position that the scheduler cannot follow, such as one that is read from memory."""
    return variable("unknown", extent)


@lru_cache(maxsize=4096)
def variables_in(expr: Expr) -> tuple[Expr, ...]:
    return tuple(sorted(expr.atoms(Variable), key=lambda variable: variable.args[0].name))


@lru_cache(maxsize=4096)
def terms(expr: Expr) -> list[tuple[int, Expr]]:
    """(coefficient, factor) pairs, the largest first; a constant's factor is 1."""
    pairs = [(int(c), factor) for factor, c in expr.as_coefficients_dict().items() if c]
    return sorted(pairs, key=lambda pair: (pair[1] == 1, -pair[0], pair[1].sort_key()))


def _sum(pairs: list[tuple[int, Expr]]) -> Expr:
    return sympy.Add(*(c * factor for c, factor in pairs))


@lru_cache(maxsize=4096)
def largest(expr: Expr) -> int:
    if expr.is_Integer:
        return int(expr)
    if isinstance(expr, Variable | Remainder):
        return int(expr.args[1]) - 1
    if isinstance(expr, Quotient):
        return largest(expr.args[0]) // int(expr.args[1])
    return sum(c * largest(factor) for c, factor in terms(expr))


def least(expr: Expr) -> int:
    return int(expr.as_coeff_Add()[0])


def stays_below(expr: Expr, extent: int) -> bool:
    """Whether it has the form that this module relies on, and is within an extent."""
    sums = [expr, *(division.args[0] for division in expr.atoms(Quotient, Remainder))]
    return all(c > 0 for each in sums for c, _ in terms(each)) and largest(expr) < extent


def _factored(expr: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """(g, high, low) such that expr = g * high + low, with low < g and g a proper factor of the divisor."""
    pairs = terms(expr)
    for g in sorted({math.gcd(c, divisor) for c, _ in pairs} - {1, divisor}, reverse=True):
        low = _sum([(c, factor) for c, factor in pairs if c % g])
        if largest(low) < g:
            return g, _sum([(c // g, factor) for c, factor in pairs if not c % g]), low
    return None


@lru_cache(maxsize=4096)
def quotient(expr: Expr, divisor: int) -> Expr:
    if least(expr) // divisor == largest(expr) // divisor:
        return Integer(least(expr) // divisor)
    if whole := [(c // divisor, factor) for c, factor in terms(expr) if not c % divisor]:
        return _sum(whole) + quotient(_sum([pair for pair in terms(expr) if pair[0] % divisor]), divisor)
    if isinstance(expr, Quotient):
        return quotient(expr.args[0], int(expr.args[1]) * divisor)
    if isinstance(expr, Remainder) and not expr.args[1] % divisor:
        return remainder(quotient(expr.args[0], divisor), int(expr.args[1]) // divisor)
    if parts := _factored(expr, divisor):
        return quotient(parts[1], divisor // parts[0])
    return Quotient(expr, divisor)


@lru_cache(maxsize=4096)
def remainder(expr: Expr, divisor: int) -> Expr:
    expr = _sum([(c % divisor if factor == 1 else c, factor) for c, factor in terms(expr) if c % divisor])
    if largest(expr) < divisor:
        return expr
    if isinstance(expr, Remainder) and not expr.args[1] % divisor:
        return remainder(expr.args[0], divisor)
    if parts := _factored(expr, divisor):
        return parts[0] * remainder(parts[1], divisor // parts[0]) + parts[2]
    return Remainder(expr, divisor)


def _rejoined(expr: Expr) -> Expr:
    """Puts digits together again: x % m + m * (x // m) is x, and x % m + m * (x // m % n) is x % (m * n)."""
    pairs = terms(expr)
    for c, low in pairs:
        if not isinstance(low, Remainder):
            continue
        x, m = low.args[0], int(low.args[1])
        high = quotient(x, m)
        candidates = [(high, x)] + [
            (factor, remainder(x, m * int(factor.args[1])))
            for _, factor in pairs
            if isinstance(factor, Remainder) and factor == remainder(high, int(factor.args[1]))
        ]
        for upper, joined in candidates:
            if all((c * m * weight, factor) in pairs for weight, factor in terms(upper)):
                return _rejoined(expr - c * low - c * m * upper + c * joined)
    return expr


@lru_cache(maxsize=4096)
def flatten(index: Index, shape: Shape) -> Expr:
    """The offset of an element in a sample."""
    return _rejoined(sympy.Add(*(i * math.prod(shape[d + 1 :]) for d, i in enumerate(index))))


@lru_cache(maxsize=4096)
def unflatten(offset: Expr, shape: Shape) -> Index:
    return tuple(remainder(quotient(offset, math.prod(shape[d + 1 :])), size) for d, size in enumerate(shape))


@lru_cache(maxsize=4096)
def substituted(expr: Expr, old: Expr, new: Expr) -> Expr:
    """With `new` in place of the variable `old`, and whatever division that resolves resolved."""
    if expr == old:
        return new
    if old not in variables_in(expr):
        return expr
    if isinstance(expr, Quotient | Remainder):
        divide = quotient if isinstance(expr, Quotient) else remainder
        return divide(substituted(expr.args[0], old, new), int(expr.args[1]))
    return _sum([(c, substituted(factor, old, new)) for c, factor in terms(expr)])


def broadcast_from(index: Index, shape: Shape) -> Index:
    """The index of an operand with `shape` that is broadcast to the place `index`."""
    return tuple(i if size > 1 else ZERO for i, size in zip(index[len(index) - len(shape) :], shape, strict=True))


def replaced(index: Index, dim: int, expr: Expr) -> Index:
    return (*index[:dim], expr, *index[dim + 1 :])


class View(Primitive, abstract=True):
    """A primitive whose every element is one of its first input, in the same row. Kernels need only its index."""

    placement = Placement.FREE

    @abstractmethod
    def source_index(self, y: Value, index: Index) -> Index:
        """Where the element of y at `index` is in the first input."""

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(y.inputs[0], self.source_index(y, index))]

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[:1]


VIEWS = (View,)


def source_index(view: Value, index: Index) -> Index:
    assert isinstance(view.op, View)
    return view.op.source_index(view, index)
