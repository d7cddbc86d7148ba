"""The lanes of a kernel's tile: index variables, their masks, and the addresses made from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sympy import Expr

from brainc.kernels.kernel import Argument, Buffer, LayoutColumn, LayoutTable, helpers
from brainc.kernels.triton.source import Source, identifier, name_for
from brainc.lowering.ir.graph import Axis, Value
from brainc.lowering.ir.indices import Index, Quotient, Remainder, Variable, flatten, terms, variable
from brainc.lowering.ir.primitives import Scatter

BLOCK_NAMES = ("SEQS", "ROWS", "COLS", "STEP")
Extent = frozenset[tuple[str, str]]  # the (tile axis, block size) pairs along which a block varies


@dataclass(frozen=True)
class Coordinate:
    """An index that varies over a tile. It is in range, and may be used to load, where all its masks hold."""

    text: str
    extent: Extent
    masks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Place:
    row: Coordinate | None
    index: Index


def extent_of(coordinates: Iterable[Coordinate]) -> Extent:
    return frozenset().union(*(c.extent for c in coordinates))


def masks_of(coordinates: Iterable[Coordinate]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(mask for c in coordinates for mask in c.masks))


class Lanes:
    def __init__(self, axes: Sequence[str]) -> None:
        self.axes = axes
        self.source = Source([*BLOCK_NAMES, *helpers()])
        self.arguments: dict[Argument, str] = {}
        self._coordinates: dict[Expr, Coordinate] = {}

    def argument(self, argument: Argument, wish: str) -> str:
        if argument not in self.arguments:
            self.arguments[argument] = self.source.name(f"{wish}_ptr")
        return self.arguments[argument]

    def buffer(self, value: Value) -> str:
        value = stored_in(value)
        return self.argument(Buffer(value), name_for(value.origin, role_of(value)))

    def table(self, axis: Axis, column: LayoutColumn) -> str:
        prefix = "" if axis.name == "*" else identifier(axis.name) + "_"
        return self.argument(LayoutTable(axis, column), prefix + column)

    def arange(self, axis: str, size: str) -> str:
        if len(self.axes) == 1:
            return f"tl.arange(0, {size})"
        return f"tl.arange(0, {size})[{', '.join(':' if a == axis else 'None' for a in self.axes)}]"

    def shape(self, extent: Extent) -> str:
        return f"[{', '.join(dict(extent).get(axis, '1') for axis in self.axes)}]"

    def coordinate(self, wish: str, expression: str, axis: str, size: str, limit: object = None) -> Coordinate:
        """Defines a coordinate along a tile axis, which is masked from `limit` on."""
        name = self.source.assign(wish, expression)
        masks = () if limit is None else (self.source.assign(f"{name}_ok", f"{name} < {limit}"),)
        return Coordinate(name, frozenset([(axis, size)]), masks)

    def bind(self, expr: Expr, coordinate: Coordinate) -> Expr:
        self._coordinates[expr] = coordinate
        return expr

    def bindings(self) -> dict[Expr, Coordinate]:
        return dict(self._coordinates)

    def variable(self, coordinate: Coordinate, extent: int) -> Expr:
        """An index variable that stands for a computed coordinate."""
        expr = variable(f"at {coordinate.text}", extent)
        return self.bind(expr, coordinate) if extent > 1 else expr

    def coordinates(self, row: Coordinate | None, *exprs: Expr) -> list[Coordinate]:
        variables = sorted({v for expr in exprs for v in expr.atoms(Variable)}, key=str)
        return [*([row] if row else []), *(self._coordinates[v] for v in variables)]

    def at(self, place: Place) -> list[Coordinate]:
        return self.coordinates(place.row, *place.index)

    def show(self, expr: Expr, *, tight: bool = False) -> str:
        if isinstance(expr, Variable):
            return self._coordinates[expr].text
        if isinstance(expr, Quotient | Remainder):
            return f"{self.show(expr.args[0], tight=True)} {'//' if isinstance(expr, Quotient) else '%'} {expr.args[1]}"
        parts = [
            str(c) if factor == 1 else self.show(factor) + (f" * {c}" if c > 1 else "") for c, factor in terms(expr)
        ]
        text = " + ".join(parts) or "0"
        return f"({text})" if tight and len(parts) > 1 else text

    def address(self, value: Value, place: Place) -> tuple[str, list[Coordinate]]:
        """Rows are 64-bit, so an address cannot wrap however large the buffer is."""
        offset, size = flatten(place.index, value.shape), value.type.size
        row = place.row if value.axis else None
        parts = [self.buffer(value)]
        if row:
            parts.append(row.text + (f" * {size}" if size > 1 else ""))
        if offset != 0:
            parts.append(self.show(offset, tight=True))
        return " + ".join(parts), self.coordinates(row, offset)

    def load(self, address: str, coordinates: Iterable[Coordinate]) -> str:
        masks = masks_of(coordinates)
        return f"tl.load({address}, mask={' & '.join(masks)}, other=0)" if masks else f"tl.load({address})"

    def write(self, function: str, address: str, reach: Extent, text: str, lanes: Sequence[Coordinate]) -> None:
        """A store or atomic. Triton wants its address, which varies over `reach`, to span all the `lanes`."""
        if not reach or reach != extent_of(lanes):
            address += f" + tl.zeros({self.shape(extent_of(lanes))}, tl.int32)"
        options = f", mask={' & '.join(masks)}" if (masks := masks_of(lanes)) else ""
        options += ', sem="relaxed"' if function == "atomic_add" else ""
        self.source.line(f"tl.{function}({address}, {text}{options})")


def stored_in(value: Value) -> Value:
    """A loop's step reads earlier results through the same pointer that it stores new ones through."""
    return value.inputs[0] if isinstance(value.op, Scatter) and value.op.overwrites else value


def role_of(value: Value) -> str:
    """A word for what a primitive does, for use in names."""
    op = value.op
    words = (getattr(op, field, None) for field in ("function", "reduction", "column"))
    return next(filter(None, words), type(op).__name__.lower())
