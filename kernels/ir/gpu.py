"""The parts of the kernel IR that only a GPU has: programs, reductions and scans of a tile, and tickets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from brainc.kernels.ir.expressions import SCALAR, Call, Expression, Lanes, Load, Number, Pointer, Variable
from brainc.kernels.ir.statements import Code, Statement
from brainc.lowering.ir.graph import DType, Origin


@dataclass(frozen=True)
class ProgramNumber(Expression):
    """Where this program stands along one dimension of the grid."""

    dimension: int  # of the grid


@dataclass(frozen=True)
class ProgramCount(Expression):
    """How many programs the grid has along one dimension."""

    dimension: int


@dataclass(frozen=True)
class BlockSize(Expression):
    """A constant that the launch chooses, such as `ROWS`."""

    name: str


@dataclass(frozen=True, kw_only=True)
class SharedLoad(Load):
    """Reads what another program has stored, so it goes past this processor's cache. Masked lanes give `other`."""

    other: Number


@dataclass(frozen=True)
class Dot(Expression):
    """Adds a matrix product to `total`. The matrices lie along the last two axes of the tile."""

    left: Expression
    right: Expression
    total: Expression
    in_order: bool = False  # each element is a chain of fused multiply-adds, whatever the tile
    apart: bool = False  # no other product shares what is made of its operands, which would then hold registers


@dataclass(frozen=True)
class Helped(Expression):
    """The result of a helper function that takes whole blocks. It has the type of the first."""

    function: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Rearranged(Expression):
    """Its operand's elements in their order, on other lanes."""

    operand: Expression


@dataclass(frozen=True)
class Transposed(Expression):
    """Its operand, with the last two axes of the tile exchanged."""

    operand: Expression


@dataclass(frozen=True)
class Picked(Expression):
    """In each lane, the element of `source` that `index` names. The source has rows, and lanes along one more axis."""

    source: Expression
    index: Expression


@dataclass(frozen=True)
class Combination(Expression):
    """Applies a `combiner` of two states to give a third. A state may have several parts.

    It has a result for each part. With one it is an ordinary expression; with more, its own type is the first's.
    """

    combiner: str  # "add", or a helper function
    state: tuple[Expression, ...]

    @property
    def results(self) -> list[tuple[DType, Lanes]]:
        return [(part.dtype, part.lanes) for part in self.state]


@dataclass(frozen=True)
class Merge(Combination):
    """In each lane. The result has the lanes of the first state, which include the other's."""

    other: tuple[Expression, ...]


@dataclass(frozen=True)
class LaneReduction(Combination):
    """Combines a state along one axis of its lanes, which the results lack."""

    axis: str
    in_order: bool = False  # neighbours are combined first, whichever threads hold them

    @property
    def results(self) -> list[tuple[DType, Lanes]]:
        return [(part.dtype, without(part.lanes, self.axis)) for part in self.state]


@dataclass(frozen=True)
class LaneScan(Combination):
    """Each lane's state, combined with those of all lanes before it."""

    axis: str


@dataclass(eq=False)
class DefineSeveral(Statement):
    """Defines a variable for each result of a `Combination`."""

    variables: tuple[Variable, ...]
    value: Expression  # a `Combination`

    @property
    def defines(self) -> tuple[Variable, ...]:
        return self.variables


@dataclass(eq=False)
class AssignSeveral(Statement):
    """Assigns each result of a `Combination` to a variable."""

    variables: tuple[Variable, ...]
    value: Expression  # a `Combination`

    @property
    def assigns(self) -> tuple[Variable, ...]:
        return self.variables


@dataclass(eq=False)
class TakeTicket(Statement):
    """Adds one to a counter, and gives its old value. The program then sees what earlier takers had stored."""

    variable: Variable
    pointer: Pointer
    offset: Expression

    @property
    def defines(self) -> tuple[Variable, ...]:
        return (self.variable,)


def without(lanes: Lanes, *axes: str) -> Lanes:
    return frozenset(pair for pair in lanes if pair[0] not in axes)


def program_number(dimension: int) -> Expression:
    return ProgramNumber(DType.SMALL_INDEX, SCALAR, dimension)


def program_count(dimension: int) -> Expression:
    return ProgramCount(DType.SMALL_INDEX, SCALAR, dimension)


def typed(counter: Expression, dtype: DType = DType.INDEX) -> Expression:
    """An interpreted counter is Python's integer, whose arithmetic is not Triton's."""
    return Call(dtype, SCALAR, "cast", (counter,))


def block_size(size: int | str) -> Expression:
    return BlockSize(DType.SMALL_INDEX, SCALAR, size) if isinstance(size, str) else small(size)


def small(value: int) -> Expression:
    return Number(DType.SMALL_INDEX, SCALAR, value)


def dot(
    left: Expression, right: Expression, total: Expression, *, in_order: bool = False, apart: bool = False
) -> Expression:
    return Dot(total.dtype, total.lanes, left, right, total, in_order, apart)


def helped(function: str, *operands: Expression) -> Expression:
    return Helped(operands[0].dtype, operands[0].lanes, function, operands)


def transposed(x: Expression, axes: Sequence[str]) -> Expression:
    other = dict(zip(axes, (*axes[:-2], axes[-1], axes[-2]), strict=True))
    return Transposed(x.dtype, frozenset((other[axis], size) for axis, size in x.lanes), x) if x.lanes else x


def merge(combiner: str, state: Sequence[Expression], other: Sequence[Expression]) -> Combination:
    return Merge(state[0].dtype, state[0].lanes, combiner, tuple(state), tuple(other))


def reduction(combiner: str, axis: str, *state: Expression, in_order: bool = False) -> Combination:
    return LaneReduction(state[0].dtype, without(state[0].lanes, axis), combiner, state, axis, in_order)


def scan(combiner: str, axis: str, *state: Expression) -> Combination:
    return LaneScan(state[0].dtype, state[0].lanes, combiner, state, axis)


def define_several(code: Code, names: Sequence[str], value: Combination, origin: Origin | None) -> list[Expression]:
    variables = tuple(Variable(*result, name) for result, name in zip(value.results, names, strict=True))
    code.add(DefineSeveral(variables, value, origin=origin))
    return list(variables)
