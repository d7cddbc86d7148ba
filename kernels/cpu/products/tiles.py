"""A product with packed weights: tiles of a few rows by a panel, whose sums stay in registers.

Whatever the tile, each sum takes its terms in order, so a row's result does not depend on the rows beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from brainc.kernels.cpu.products.operands import Operands, in_turn
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Code, Prefetch

TILE_ROWS = 6
BLOCK_ROWS = 8 * TILE_ROWS  # that stay in the cache while the panels go by
# A tile's sums each wait for their last addition, so it takes several panels if it has few rows. But no more than keep
# up with the second cache: a loop turns back by whole tiles, and loses from the cache the one that it had begun with.
_LEAST_SUMS, _LEAST_SUM_BYTES = 8, 256


def multiply_packed(
    o: Operands,
    begin: Expression,
    stop: Expression,
    low: Expression,
    high: Expression,
    *,
    time: Expression | None = None,
    is_cached: bool = False,
) -> None:
    """The rows from `begin` up to `stop` by the panels from `low` up to `high`, in a loop at this `time` step."""
    code = o.code
    blocks = code.define("blocks", (stop - begin + (BLOCK_ROWS - 1)) // BLOCK_ROWS)
    with code.loop("block", 0, blocks) as block:
        first, end = (code.define("row", begin + (stop - begin) * n // blocks) for n in (block, block + 1))
        _multiply_rows(o, first, end, low, high, time, is_cached)


def _multiply_rows(
    o: Operands,
    first: Expression,
    end: Expression,
    low: Expression,
    high: Expression,
    time: Expression | None,
    is_cached: bool,
) -> None:
    code = o.code
    rows, rest = code.define("rows", end - first), code.mutable("rest", low)
    least = min(_LEAST_SUMS * o.builder.target.vector_bytes, _LEAST_SUM_BYTES)
    for few in range(1, TILE_ROWS // 2 + 1):
        if 1 < (panels := -(-least // (few * o.width * o.y.dtype.bytes))) <= o.panels:
            with code.when(e.equal(rows, few)):
                groups = code.define("groups", (high - low) // panels)
                with code.loop("group", 0, groups) as group:
                    panel = code.define("panel", low + in_turn(group, groups, time) * panels)
                    multiply_tile(o, first, few, panel, panels=panels, is_cached=True)
                code.assign(rest, low + groups * panels)
    count = code.define("panels", high - rest)
    with code.loop("turn", 0, count) as turn:
        panel = code.define("panel", rest + in_turn(turn, count, time))
        for _, row, height in each_tile(code, first, end):
            multiply_tile(o, row, height, panel, is_cached=is_cached)


def each_tile(code: Code, first: Expression, end: Expression) -> Iterator[tuple[Expression, Expression, int]]:
    """Opens the code for tiles of these rows, as equal as can be: gives a tile's number, first row and height."""
    tiles, row = code.define("tiles", (end - first + (TILE_ROWS - 1)) // TILE_ROWS), code.mutable("row", first)
    with code.loop("tile", 0, tiles) as tile:
        height = code.define("height", (end - row) // (tiles - tile))
        for size in range(TILE_ROWS, 0, -1):
            with code.when(e.equal(height, size)):
                yield tile, row, size
        code.assign(row, row + height)


def multiply_tile(
    o: Operands,
    row: Expression,
    rows: int,
    panel: Expression,
    *,
    panels: int = 1,
    is_cached: bool = False,
    meanwhile: Callable[[Expression], None] | None = None,
) -> None:
    """Adds the terms that are packed. `meanwhile` emits more for each. If the result `is_cached`, it is not fetched."""
    code, lane = o.code, e.lane_numbers("lane", o.width)
    corner = code.define("corner", o.y_row(row) + panel * o.width)
    starts = {(i, j): corner + i * o.columns + j * o.width for i in range(rows) for j in range(panels)}
    zeros = e.broadcast(e.number(0, o.y.dtype), lane.lanes)
    sums = {key: code.mutable("sum", zeros, o.value.origin) for key in starts}

    def each_sum() -> Iterator[tuple[e.Variable, Expression, int]]:
        """With its place in the result, and how many of its lanes are there."""
        for in_last in _columns_of(o, panel + (panels - 1)):
            for (i, j), start in starts.items():
                count = in_last if j == panels - 1 else o.width
                yield sums[i, j], start + e.lane_numbers("lane", count), count

    for start in () if is_cached else starts.values():
        code.add(Prefetch(o.y, start + lane, near=True))
    if o.room.depth < o.depth:
        with code.when(o.top > 0):
            for total, place, _ in each_sum():
                code.assign(total, e.some_lanes(e.load(o.y, place), 0, o.width, 0))
    left, top = code.define("left", o.x_row(row)), code.define("top", o.start_of(panel))
    with code.loop("k", o.top, o.bottom) as k:
        if meanwhile:
            meanwhile(k)
        at = code.define("at", top + k * o.width)
        columns = [code.define("weights", e.load(o.packed, at + j * o.panel_size + lane)) for j in range(panels)]
        for i in range(rows):
            factor = code.define("factor", e.load(o.x, left + k + i * o.depth))
            for j in range(panels):
                code.assign(sums[i, j], e.call("fma", factor, columns[j], sums[i, j]))
    for total, place, count in each_sum():
        code.store(o.y, place, e.some_lanes(total, 0, count, 0))


def _columns_of(o: Operands, panel: Expression) -> Iterator[int]:
    """Opens a branch for each number of columns that the panel may have."""
    whole, rest = divmod(o.columns, o.width)
    if not (whole and rest):
        yield rest or o.width
        return
    with o.code.when(panel < whole) as branch:
        yield o.width
    with o.code.inside(branch.otherwise):
        yield rest
