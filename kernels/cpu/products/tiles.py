"""A product with packed weights: tiles of a few rows by a panel, whose sums stay in registers.

Whatever the tile, each sum takes its terms in order, so a row's result does not depend on the rows beside it.
"""

from __future__ import annotations

from brainc.kernels.cpu.products.operands import Operands
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression

TILE_ROWS = 6
BLOCK_ROWS = 8 * TILE_ROWS  # that stay in the cache while the panels go by
_LEAST_SUMS = 8  # vectors of a tile; fewer would each wait for their last addition


def multiply_packed(
    o: Operands,
    first: Expression,
    end: Expression,
    low: Expression,
    high: Expression,
    reverse: Expression | None = None,
) -> None:
    """The rows from `first` up to `end` by the panels from `low` up to `high`, which may be taken in `reverse`."""
    code = o.code
    rows, rest = code.define("rows", end - first), code.mutable("rest", low)

    def in_turn(number: Expression, count: Expression) -> Expression:
        return number if reverse is None else e.where(reverse, count - 1 - number, number)

    vectors = o.width * o.y.dtype.bytes // o.builder.target.vector_bytes
    for few in range(1, TILE_ROWS // 2 + 1):
        if 1 < (panels := -(-_LEAST_SUMS // (few * max(vectors, 1)))) <= o.panels:
            with code.when(e.equal(rows, few)):
                groups = code.define("groups", (high - low) // panels)
                with code.loop("group", 0, groups) as group:
                    _tile(o, first, few, code.define("panel", low + in_turn(group, groups) * panels), panels)
                code.assign(rest, low + groups * panels)
    tiles, count = code.define("tiles", (rows + (TILE_ROWS - 1)) // TILE_ROWS), code.define("panels", high - rest)
    with code.loop("turn", 0, count) as turn:
        panel, row = code.define("panel", rest + in_turn(turn, count)), code.mutable("row", first)
        with code.loop("tile", 0, tiles) as tile:
            height = code.define("height", (end - row) // (tiles - tile))  # tiles are as equal as can be
            for size in range(TILE_ROWS, 0, -1):
                with code.when(e.equal(height, size)):
                    _tile(o, row, size, panel, 1)
            code.assign(row, row + height)


def _tile(o: Operands, row: Expression, rows: int, panel: Expression, panels: int) -> None:
    code, lane = o.code, e.lane_numbers("lane", o.width)
    zeros = e.broadcast(e.number(0, o.y.dtype), lane.lanes)
    sums = {(i, j): code.mutable("sum", zeros, o.value.origin) for i in range(rows) for j in range(panels)}
    left, top = code.define("left", o.x_row(row)), code.define("top", o.start_of(panel))
    with code.loop("k", 0, o.depth) as k:
        at = code.define("at", top + k * o.width)
        columns = [code.define("weights", e.load(o.packed, at + j * o.depth * o.width + lane)) for j in range(panels)]
        for i in range(rows):
            factor = code.define("factor", e.load(o.x, left + k + i * o.depth))
            for j in range(panels):
                code.assign(sums[i, j], e.call("fma", factor, columns[j], sums[i, j]))
    corner = code.define("corner", o.y_row(row) + panel * o.width)
    for (i, j), total in sums.items():
        code.store(o.y, corner + i * o.padded + j * o.width + lane, total)
