"""A product that packs its weights a small block at a time, and fetches the next block while it works on this one.

A block stays in the first cache while the rows go by. Each sum goes on from the result, so its terms stay in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from brainc.kernels.cpu.prefetching import LINE_BYTES
from brainc.kernels.cpu.products.operands import Operands, Room
from brainc.kernels.cpu.products.packing import pack
from brainc.kernels.cpu.products.tiles import each_tile, multiply_tile
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Prefetch

_DEPTH, _ROW_BYTES = 64, 256  # of a block


def room_for_block(panel_row_bytes: int) -> Room:
    return Room(_DEPTH, _ROW_BYTES // panel_row_bytes)


def multiply_in_blocks(o: Operands, first: Expression, end: Expression, low: Expression, high: Expression) -> None:
    """The rows from `first` up to `end` by the panels from `low` up to `high`."""
    code = o.code
    for left, top, following in _each_block(o, low, high):
        right, ahead = code.define("right", e.smaller(left + o.room.panels, high)), code.define("ahead", following)
        o.move_room(left, top)
        pack(o, left, right)
        with code.loop("panel", left, right) as panel:
            for tile, row, height in each_tile(code, first, end):
                turn = code.define("turn", tile * o.room.panels + (panel - left))
                multiply_tile(o, row, height, panel, meanwhile=partial(_prefetch_line, o, ahead, turn))


def _each_block(o: Operands, low: Expression, high: Expression) -> Iterator[tuple[Expression, Expression, Expression]]:
    """Opens the code for the blocks, in memory's order: gives the first panel and row, and where the next starts."""
    code, wide, deep = o.code, o.room.panels, _DEPTH

    def start(panel: Expression, top: Expression) -> Expression:
        return o.weight_at(top, panel * o.width)

    if o.transposed:
        with code.loop("left", low, high, wide) as left, code.loop("top", 0, o.depth, deep) as top:
            yield left, top, e.where(top + deep < o.depth, start(left, top + deep), start(left + wide, e.number(0)))
    else:
        with code.loop("top", 0, o.depth, deep) as top, code.loop("left", low, high, wide) as left:
            yield left, top, e.where(left + wide < high, start(left + wide, top), start(low, top + deep))


def _prefetch_line(o: Operands, block: Expression, turn: Expression, k: Expression) -> None:
    """Each term of each tile asks for one line of the block that starts there. After the last comes the first again."""
    per_line, number = LINE_BYTES // o.weights.dtype.bytes, turn * _DEPTH + (k - o.top)
    columns = o.room.panels * o.width
    runs, length, stride = (columns, _DEPTH, o.depth) if o.transposed else (_DEPTH, columns, o.columns)
    lines = length // per_line
    line = block + number // lines % runs * stride + number % lines * per_line
    o.code.add(Prefetch(o.weights, line + e.lane_numbers("lane", per_line)))
