"""Where the matrices of one product lie."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from brainc.kernels.body.names import name_of
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, storage


class Room(NamedTuple):
    """How much of the weights a thread packs at a time."""

    depth: int
    panels: int


class Operands:
    """x is (rows, depth) over all samples, the weights are (depth, columns) or the transpose, and y is (rows, columns).

    A panel is `width` neighbouring columns. Packed, its rows follow each other, and zeros fill the last panel.
    """

    def __init__(self, builder: Builder, value: Value, room: Room | None = None) -> None:
        """With a `room`, each thread has its own. Without, all the packed weights are kept, and threads share them."""
        assert isinstance(value.op, p.TiledProduct)
        self.builder, self.code, self.value = builder, builder.code, value
        self.transposed, self.width = value.op.transposed, value.op.panel_columns
        self._x, weights = map(storage, value.inputs)
        self.depth, self.columns = value.inputs[0].shape[1], value.shape[1]
        self.panels = -(-self.columns // self.width)
        self.x, self.weights, self.y = (builder.addresses.buffer(x) for x in (self._x, weights, value))
        self.kept, self.room = room is None, room or Room(self.depth, self.panels)
        self.panel_size = self.room.depth * self.width
        size = self.room.panels * self.panel_size
        self.packed = builder.scratch(f"{name_of(weights)}_packed", value.dtype, size, private=not self.kept)
        self.top: Expression = e.number(0)  # a panel's rows from here up to `bottom` are packed
        self.bottom: Expression = e.number(self.depth)
        self._shift: Expression = e.number(0)  # of every place in `packed`

    def move_room(self, panel: Expression, top: Expression) -> None:
        """From here on, the running thread's room holds the weights from this panel and row on."""
        self.top, self.bottom = top, self.code.define("bottom", e.smaller(top + self.room.depth, self.depth))
        start = panel * self.panel_size + top * self.width
        self._shift = self.code.define("shift", self.builder.slot(self.packed) - start)

    def weight_at(self, k: Operand, column: Expression) -> Expression:
        return column * self.depth + k if self.transposed else column + k * self.columns

    def start_of(self, panel: Expression) -> Expression:
        return self._shift + panel * self.panel_size

    def x_row(self, row: Expression) -> Expression:
        return row * self.depth + self.builder.addresses.row_start(self._x, e.number(0))

    def y_row(self, row: Expression) -> Expression:
        return row * self.columns + self.builder.addresses.row_start(self.value, e.number(0))

    def each_panel(self, low: Operand, high: Expression) -> Iterator[tuple[Expression, Expression]]:
        """Opens the code for these panels: gives a panel, and lanes for those of its columns that the weights have."""
        for panel, count in pieces(self.code, "panel", self.columns, self.width, low, high):
            yield panel, e.lane_numbers("lane", count)


def in_turn(number: Expression, count: Expression, time: Expression | None) -> Expression:
    """Every other `time` step of a loop goes through the weights in reverse, so it starts with what is in the cache."""
    return number if time is None else e.where(e.equal(time % 2, 1), count - 1 - number, number)


def pieces(
    code: Code, name: str, extent: int, size: int, low: Operand, high: Operand
) -> Iterator[tuple[Expression, int]]:
    """Opens the code for these pieces of a range: gives a piece's number and its size, which is less for the last."""
    whole, rest = divmod(extent, size)
    if whole:
        with code.loop(name, low, e.smaller(high, whole)) as piece:
            yield piece, size
    if rest:
        with code.when(e.call("gt", high, whole) & e.call("gt", high, low)):
            yield e.number(whole), rest
