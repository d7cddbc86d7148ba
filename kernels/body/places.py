"""Places in a value as a kernel names them: a row, and an index whose variables stand for the frame's coordinates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

from sympy import Expr

from brainc.kernels.body.names import identifier, name_of
from brainc.kernels.ir.expressions import Expression, Lanes, Pointer, all_of, lanes_of, load, number
from brainc.kernels.ir.statements import Code
from brainc.kernels.kernel import Buffer, LayoutColumn, LayoutTable
from brainc.lowering.ir import indices
from brainc.lowering.ir.graph import RUNNING, Axis, Value
from brainc.lowering.ir.primitives import Scatter


@dataclass(frozen=True)
class Coordinate:
    """An index, in each lane. It is in range, and may be used to load, where all its masks hold."""

    index: Expression
    masks: tuple[Expression, ...] = ()


@dataclass(frozen=True)
class Position:
    """An element of a value, in each lane."""

    row: Coordinate | None
    index: indices.Index


def lanes_at(coordinates: Iterable[Coordinate]) -> Lanes:
    return lanes_of(coordinate.index for coordinate in coordinates)


def masks_of(coordinates: Iterable[Coordinate]) -> tuple[Expression, ...]:
    return tuple(dict.fromkeys(mask for coordinate in coordinates for mask in coordinate.masks))


def mask_at(coordinates: Iterable[Coordinate]) -> Expression | None:
    return all_of(masks_of(coordinates))


def stored_in(value: Value) -> Value:
    """A loop's step reads earlier results through the same pointer that it stores new ones through."""
    return value.inputs[0] if isinstance(value.op, Scatter) and value.op.overwrites else value


class Addresses:
    """Knows what each index variable stands for just now, and so turns positions into offsets in buffers."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.bound: dict[Expr, Coordinate] = {}
        self.rows_back: dict[Value, Expression] = {}  # how far before its own place each row of a buffer is kept
        self.overwritten: Mapping[Value, Value] = {}  # results that are stored in the buffer of an input
        self.blocks: dict[Expression, tuple[Expression, Expression]] = {}  # rows that are a first one plus 32-bit lanes
        self._computed: dict[Coordinate, int] = {}

    def buffer(self, value: Value) -> Pointer:
        value = self.overwritten.get(value, value)
        value = stored_in(value)
        name = name_of(value, local=False)
        return self.code.pointer(Buffer(value), f"{name}_now" if value.axis == RUNNING else name)

    def table(self, axis: Axis, column: LayoutColumn) -> Pointer:
        prefix = "" if axis.name == "*" else identifier(axis.name) + "_"
        return self.code.pointer(LayoutTable(axis, column), prefix + column)

    def look_up(self, axis: Axis, column: LayoutColumn, at: Coordinate, ahead: int = 0) -> Expression:
        return load(self.table(axis, column), at.index + ahead, mask_at([at]))

    def bind(self, variable: Expr, coordinate: Coordinate) -> Expr:
        self.bound[variable] = coordinate
        return variable

    def variable(self, coordinate: Coordinate, extent: int) -> Expr:
        """An index variable that stands for a computed coordinate."""
        variable = indices.variable(f"at {self._computed.setdefault(coordinate, len(self._computed))}", extent)
        return self.bind(variable, coordinate) if extent > 1 else variable

    def coordinates(self, row: Coordinate | None, *exprs: Expr) -> list[Coordinate]:
        variables = dict.fromkeys(variable for expr in exprs for variable in indices.variables_in(expr))
        return [*([row] if row else []), *(self.bound[variable] for variable in variables)]

    def at(self, position: Position) -> list[Coordinate]:
        return self.coordinates(position.row, *position.index)

    def expression(self, expr: Expr) -> Expression:
        """A sympy index as code. Its numbers have the type of its variables, so a 32-bit index stays one."""
        if isinstance(expr, indices.Variable):
            return self.bound[expr].index
        if isinstance(expr, indices.Quotient):
            return self.expression(expr.args[0]) // int(expr.args[1])
        if isinstance(expr, indices.Remainder):
            return self.expression(expr.args[0]) % int(expr.args[1])
        if expr.is_Integer:
            return number(int(expr))
        first, *others = (c if factor == 1 else self.expression(factor) * c for c, factor in indices.terms(expr))
        assert isinstance(first, Expression)
        return reduce(Expression.__add__, others, first)

    def row_start(self, value: Value, row: Expression) -> Expression:
        if row in self.blocks and value.type.size < 2**20:  # a GPU then keeps one 64-bit address, not one a lane
            first, lanes = self.blocks[row]
            return self.row_start(value, first) + lanes * value.type.size
        return (row - self.rows_back.get(value, 0)) * value.type.size

    def offset(self, value: Value, position: Position) -> tuple[Expression, list[Coordinate]]:
        """Also gives the coordinates that it uses. Rows are 64-bit, so it cannot wrap however large the buffer is."""
        within = indices.flatten(position.index, value.shape)
        row = position.row if value.axis else None
        offset = self.expression(within)
        return (self.row_start(value, row.index) + offset if row else offset), self.coordinates(row, within)
