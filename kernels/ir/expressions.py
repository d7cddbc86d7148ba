"""Typed expressions. Each is one number, or a block with a number for each of its lanes.

On a GPU the lanes are a tile's, along several axes; on a CPU they are a vector's. Operands broadcast along the axes
that they lack. The constructors at the end work out types, and fold arithmetic on constant indices.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from brainc.kernels.kernel import Argument
from brainc.lowering.ir.build import COMPARISONS
from brainc.lowering.ir.graph import DType

Lanes = frozenset[tuple[str, int | str]]  # (axis, size) pairs; a size may be the name of a launch's block size
SCALAR: Lanes = frozenset()


@dataclass(frozen=True, eq=False)
class Pointer:
    """One of a kernel's arguments."""

    name: str
    argument: Argument
    dtype: DType


@dataclass(frozen=True, eq=False)
class Expression:
    """Python's operators build larger ones, except for `==`, which compares expressions: see `equal`."""

    dtype: DType
    lanes: Lanes

    def __add__(self, other: Operand) -> Expression:
        return call("add", self, other)

    def __radd__(self, other: Operand) -> Expression:
        return call("add", other, self)

    def __sub__(self, other: Operand) -> Expression:
        return call("sub", self, other)

    def __rsub__(self, other: Operand) -> Expression:
        return call("sub", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return call("mul", self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return call("mul", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return call("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expression:
        return call("div", other, self)

    def __floordiv__(self, other: Operand) -> Expression:
        """Of numbers that are not negative, like `%`."""
        return call("quotient", self, other)

    def __mod__(self, other: Operand) -> Expression:
        return call("remainder", self, other)

    def __neg__(self) -> Expression:
        return call("neg", self)

    def __and__(self, other: Operand) -> Expression:
        return call("and", self, other)

    def __or__(self, other: Operand) -> Expression:
        return call("or", self, other)

    def __invert__(self) -> Expression:
        return call("not", self)

    def __lt__(self, other: Operand) -> Expression:
        return call("lt", self, other)

    def __le__(self, other: Operand) -> Expression:
        return call("le", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return call("gt", self, other)

    def __ge__(self, other: Operand) -> Expression:
        return call("ge", self, other)


Operand = Expression | float


@dataclass(frozen=True, eq=False)
class Variable(Expression):
    """Its name is only a wish: printers make names distinct."""

    name: str
    mutable: bool = False
    temporary: bool = False  # its name is made up, so clean-up may fold it into its user


@dataclass(frozen=True)
class Number(Expression):
    """A constant."""

    value: float


@dataclass(frozen=True)
class LaneNumbers(Expression):
    """0, 1, 2 and so on along its one axis."""


@dataclass(frozen=True)
class Broadcast(Expression):
    """Its operand, repeated along the axes of lanes that the operand lacks."""

    operand: Expression


@dataclass(frozen=True)
class Call(Expression):
    """A scalar function, in each lane: one of the primitive `Map`'s, `or`, `not`, or one that only a target has."""

    function: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Load(Expression):
    """Gives zero, and touches no memory, in the lanes where the mask is false."""

    pointer: Pointer
    offset: Expression
    mask: Expression | None = None


@dataclass(frozen=True)
class LargestLane(Expression):
    """The largest of a block of indices."""

    operand: Expression


@dataclass(frozen=True)
class Shuffle(Expression):
    """On a CPU: some lanes of two vectors, in any order. Those of the second are numbered on from the first's."""

    first: Expression
    second: Expression
    order: tuple[int, ...]


def lanes_of(expressions: Iterable[Expression | None]) -> Lanes:
    return SCALAR.union(*(x.lanes for x in expressions if x is not None))


def number(value: float, dtype: DType = DType.INDEX) -> Number:
    return Number(dtype, SCALAR, value)


def as_expression(x: Operand, dtype: DType = DType.INDEX) -> Expression:
    return x if isinstance(x, Expression) else number(x, dtype)


def lane_numbers(axis: str, size: int | str, dtype: DType = DType.INDEX) -> Expression:
    return LaneNumbers(dtype, frozenset([(axis, size)]))


def broadcast(x: Expression, lanes: Lanes) -> Expression:
    return x if x.lanes >= lanes else Broadcast(x.dtype, x.lanes | lanes, x)


def call(function: str, *operands: Operand) -> Expression:
    """Plain numbers take the type of the other operands. Beside a 64-bit index, a 32-bit one is widened."""
    data = operands[1:] if function == "where" else operands
    dtypes = [x.dtype for x in data if isinstance(x, Expression)]
    dtype = DType.INDEX if not dtypes or DType.INDEX in dtypes else dtypes[0]
    typed = tuple(as_expression(x, dtype) for x in operands)
    if dtype in (DType.INDEX, DType.SMALL_INDEX) and len(typed) == 2:
        folded = _folded(function, *typed)
        if folded is not None and folded.dtype is dtype:
            return folded
    return Call(DType.BOOL if function in COMPARISONS else dtype, lanes_of(typed), function, typed)


def _folded(function: str, a: Expression, b: Expression) -> Expression | None:
    left, right = (x.value if isinstance(x, Number) else None for x in (a, b))
    if (function, right) in (("add", 0), ("sub", 0), ("mul", 1), ("quotient", 1)):
        return a
    if (function, left) in (("add", 0), ("mul", 1)):
        return b
    if left is None or right is None or function not in ("add", "sub", "mul"):
        return None
    return number({"add": left + right, "sub": left - right, "mul": left * right}[function], a.dtype)


def cast(x: Expression, dtype: DType) -> Expression:
    return x if x.dtype is dtype else Call(dtype, x.lanes, "cast", (x,))


def where(condition: Expression, then: Operand, otherwise: Operand) -> Expression:
    return call("where", condition, then, otherwise)


def equal(a: Operand, b: Operand) -> Expression:
    return call("eq", a, b)


def larger(a: Operand, b: Operand) -> Expression:
    return call("maximum", a, b)


def smaller(a: Operand, b: Operand) -> Expression:
    return call("minimum", a, b)


def all_of(conditions: Iterable[Expression]) -> Expression | None:
    """None if there are none."""
    distinct = list(dict.fromkeys(conditions))
    return reduce(Expression.__and__, distinct) if distinct else None


def load(pointer: Pointer, offset: Operand, mask: Expression | None = None) -> Expression:
    offset = as_expression(offset)
    return Load(pointer.dtype, lanes_of([offset, mask]), pointer, offset, mask)


def largest_lane(x: Expression) -> Expression:
    return LargestLane(x.dtype, SCALAR, x) if x.lanes else x


def shuffle(first: Expression, second: Expression, order: tuple[int, ...]) -> Expression:
    lanes = lane_numbers("lane", len(order)).lanes if len(order) > 1 else SCALAR
    return Shuffle(first.dtype, lanes, first, second, order)


def some_lanes(x: Expression, start: int, count: int, fill: Operand) -> Expression:
    """So many of a vector's lanes from the `start` on, with `fill` past its end."""
    width = int(dict(x.lanes).get("lane", 1))
    if (start, count) == (0, width):
        return x
    return shuffle(x, as_expression(fill, x.dtype), tuple(min(start + lane, width) for lane in range(count)))
