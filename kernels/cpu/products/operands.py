"""Where the matrices of one product lie."""

from __future__ import annotations

from collections.abc import Iterator

from brainc.kernels.body.names import name_of
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, storage

GROUP_BYTES = 256 * 1024  # of packed weights, which stay in the second cache


class Operands:
    """x is (rows, depth) over all samples, the weights are (depth, columns) or the transpose, and y is (rows, padded).

    A panel is `width` neighbouring columns. Packed, its rows follow each other, and zeros fill the last panel.
    """

    def __init__(self, builder: Builder, value: Value, kept: bool = True) -> None:
        """Unless the packed weights are `kept`, each thread has room for only a `group` of panels at a time."""
        assert isinstance(value.op, p.TiledProduct)
        self.builder, self.code, self.value = builder, builder.code, value
        self.transposed, self.width = value.op.transposed, value.op.panel_columns
        self._x, weights = map(storage, value.inputs)
        self.depth = value.inputs[0].shape[1]
        self.columns, self.padded = weights.type.size // self.depth, value.shape[1]
        self.panels = self.padded // self.width
        self.x, self.weights, self.y = (builder.addresses.buffer(x) for x in (self._x, weights, value))
        panel_size = self.depth * self.width
        self.group = self.panels if kept else max(GROUP_BYTES // (panel_size * value.dtype.bytes), 1)
        self.packed = builder.scratch(
            f"{name_of(weights)}_packed", value.dtype, self.group * panel_size, private=not kept
        )
        self._shift: Expression = e.number(0)  # of every place in `packed`

    def begin_group(self, first: Expression) -> None:
        """From here on, the running thread's room holds the panels from `first` on."""
        self._shift = self.code.define("shift", self.builder.slot(self.packed) - first * (self.depth * self.width))

    def start_of(self, panel: Expression) -> Expression:
        return self._shift + panel * (self.depth * self.width)

    def x_row(self, row: Expression) -> Expression:
        return row * self.depth + self.builder.addresses.row_start(self._x, e.number(0))

    def y_row(self, row: Expression) -> Expression:
        return row * self.padded + self.builder.addresses.row_start(self.value, e.number(0))

    def each_panel(self, low: Operand, high: Expression) -> Iterator[tuple[Expression, Expression]]:
        """Opens the code for these panels: gives a panel, and lanes for those of its columns that the weights have."""
        for panel, count in pieces(self.code, "panel", self.columns, self.width, low, high):
            yield panel, e.lane_numbers("lane", count)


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
