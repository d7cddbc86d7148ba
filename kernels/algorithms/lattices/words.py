"""Reads one lattice's words in a kernel. Whatever they hold, each number that serves as an index is in range."""

from __future__ import annotations

from typing import NamedTuple

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir.graph import DType
from brainc.lowering.ir.lattice_words import SPARE, Header

Mask = Expression | None  # the lanes that have work; None where there is one lane, which has


def both(mask: Mask, condition: Expression) -> Expression:
    return condition if mask is None else mask & condition


def as_index(code: Code, name: str, x: Expression, limit: Operand) -> Expression:
    """A real number as an index below `limit`, or else 0. However the limit rounds, no real lies between the two."""
    x, bound = code.define(name, x), e.cast(limit, x.dtype) if isinstance(limit, Expression) else limit
    return code.define(name, e.cast(e.where((x >= 0) & (x < bound), x, 0), DType.INDEX))


class Region(NamedTuple):
    """The part of a buffer that has an element for each of a lattice's words."""

    pointer: Pointer
    start: Expression

    def load(self, place: Operand, mask: Mask = None) -> Expression:
        return e.load(self.pointer, self.start + place, mask)

    def store(self, code: Code, place: Expression, value: Operand, mask: Mask) -> None:
        code.store(self.pointer, self.start + place, e.cast(e.as_expression(value), self.pointer.dtype), mask)


class Records(NamedTuple):
    """Neighbouring records of one kind."""

    first: Expression
    count: Expression  # type: ignore[assignment]
    size: int

    def place(self, number: Operand) -> Expression:
        return self.first + number * self.size


class Words:
    """A lattice of at least `LEAST` words. Each place that it gives has a whole record behind it."""

    LEAST = len(Header) + SPARE

    def __init__(self, code: Code, pointer: Pointer, start: Expression, count: Expression) -> None:
        self._code, self.count, self.region = code, count, Region(pointer, start)
        self._places = code.define("places", e.cast(count - (SPARE - 1), pointer.dtype))

    def beside(self, pointer: Pointer) -> Region:
        """Of another value on the lattice's axis."""
        return Region(pointer, self.region.start)

    def number(self, name: str, at: Operand, mask: Mask = None) -> Expression:
        return self._code.define(name, self.region.load(at, mask))

    def index(self, name: str, at: Operand, limit: Operand, mask: Mask = None) -> Expression:
        return as_index(self._code, name, self.region.load(at, mask), limit)

    def place(self, name: str, at: Operand, mask: Mask = None) -> Expression:
        return self.index(name, at, self._places, mask)

    def records(self, name: str, part: Header, size: int) -> Records:
        first, count = self.list(name, part.value)
        return Records(first, self._code.define(name, count // size), size)

    def list(self, name: str, field: Operand, mask: Mask = None) -> tuple[Expression, Expression]:
        """Where a list begins, and its length."""
        first, end = self.place(f"{name}_first", field, mask), self.place(f"{name}_end", field + 1, mask)
        return first, self._code.define(f"{name}_count", e.larger(end - first, 0))
