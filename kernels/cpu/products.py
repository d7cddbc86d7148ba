"""The frame of a product with packed weights: tiles of a few rows by a panel, whose sums stay in registers.

Whatever the tile, each sum takes its terms in order, so a row's result does not depend on the rows beside it.
"""

from __future__ import annotations

from dataclasses import dataclass

from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.schedule.steps import Step

TILE_ROWS = 6
BLOCK_ROWS = 8 * TILE_ROWS  # that stay in the cache while the panels go by
_PANELS_FOR_FEW_ROWS = {1: 4, 2: 2}  # too few sums would each wait for their last addition
_TERMS_AN_OPERATION = 4  # a term costs less than an operation of a map, which goes to memory


@dataclass(frozen=True)
class _Product:
    builder: Builder
    value: Value

    @property
    def panels(self) -> int:
        return self.value.inputs[1].shape[0]

    def work(self, rows: Expression) -> Expression:
        """Few rows are bound by reading the weights."""
        return e.larger(rows, 3) * (self.value.inputs[1].type.size // _TERMS_AN_OPERATION)

    def start(self, matrices: Value, row: Expression, length: int) -> Expression:
        """Of a row of the one matrix that all samples' matrices make."""
        return row * length + self.builder.addresses.row_start(matrices, e.number(0))

    def tile(self, row: Expression, rows: int, panel: Expression, panels: int = 1) -> None:
        code, origin = self.builder.code, self.value.origin
        x, weights, y = (self.builder.addresses.buffer(storage(v)) for v in (*self.value.inputs, self.value))
        _, depth, width = self.value.inputs[1].shape
        lane = e.lane_numbers("lane", width)
        zeros = e.broadcast(e.number(0, y.dtype), lane.lanes)
        sums = {(i, j): code.mutable("sum", zeros, origin) for i in range(rows) for j in range(panels)}
        left, top = (
            code.define("left", self.start(storage(self.value.inputs[0]), row, depth)),
            code.define("top", panel * (depth * width)),
        )
        with code.loop("k", 0, depth) as k:
            at = code.define("at", top + k * width)
            columns = [code.define("weights", e.load(weights, at + j * depth * width + lane)) for j in range(panels)]
            for i in range(rows):
                factor = code.define("factor", e.load(x, left + k + i * depth))
                for j in range(panels):
                    code.assign(sums[i, j], e.call("fma", factor, columns[j], sums[i, j]))
        corner = code.define("corner", self.start(self.value, row, self.panels * width) + panel * width)
        for (i, j), total in sums.items():
            code.store(y, corner + (i * self.panels + j) * width + lane, total)

    def block(
        self, first: Expression, end: Expression, low: Operand, high: Operand, reverse: Expression | None
    ) -> None:
        """These rows times those panels."""
        code = self.builder.code
        rows, low = code.define("rows", end - first), code.mutable("low", low)

        def in_turn(number: Expression, count: Expression) -> Expression:
            return number if reverse is None else e.where(reverse, count - 1 - number, number)

        for few, panels in _PANELS_FOR_FEW_ROWS.items():
            if panels <= self.panels:
                with code.when(e.equal(rows, few)):
                    groups = code.define("groups", (high - low) // panels)
                    with code.loop("group", 0, groups) as group:
                        self.tile(first, few, code.define("panel", low + in_turn(group, groups) * panels), panels)
                    code.assign(low, low + groups * panels)
        tiles, count = code.define("tiles", (rows + (TILE_ROWS - 1)) // TILE_ROWS), code.define("panels", high - low)
        with code.loop("turn", 0, count) as turn:
            panel, row = code.define("panel", low + in_turn(turn, count)), code.mutable("row", first)
            with code.loop("tile", 0, tiles) as tile:
                height = code.define("height", (end - row) // (tiles - tile))  # tiles are as equal as can be
                for size in range(TILE_ROWS, 0, -1):
                    with code.when(e.equal(height, size)):
                        self.tile(row, size, panel)
                code.assign(row, row + height)


def emit_product(builder: Builder, step: Step) -> None:
    """Threads share the rows."""
    value, code = step.writes[0], builder.code
    product = _Product(builder, value)
    first_sample, end_sample = builder.rows(value.axis)
    rows = code.define("rows", (end_sample - first_sample) * value.shape[0])
    with builder.parallel(builder.workers_for(product.work(rows), rows)) as share:
        begin, end = (first_sample * value.shape[0] + bound for bound in share.of(rows))
        with code.loop("block", begin, end, BLOCK_ROWS) as first:
            product.block(first, code.define("end", e.smaller(first + BLOCK_ROWS, end)), 0, product.panels, None)


def emit_step_product(builder: Builder, value: Value, first: Expression, end: Expression, time: Expression) -> None:
    """In a loop threads share the panels, so that each keeps its own in its cache.

    Every other step takes them in reverse, which starts with those that the cache is sure to hold.
    """
    product, code = _Product(builder, value), builder.code
    first, end = code.define("first", first * value.shape[0]), code.define("end", end * value.shape[0])
    with builder.parallel(builder.workers_for(product.work(end - first), product.panels)) as share:
        low, high = share.of(product.panels)
        product.block(first, end, low, code.define("high", high), code.define("reverse", e.equal(time % 2, 1)))
