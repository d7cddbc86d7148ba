"""The register tiles of a pass over pairs. Whatever the tile, each sum takes its terms in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from brainc.kernels.cpu.pairs.rooms import Room
from brainc.kernels.cpu.pairs.sharing import Band
from brainc.kernels.cpu.products import packing
from brainc.kernels.cpu.products.operands import pieces
from brainc.kernels.cpu.products.tiles import TILE_ROWS
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.kernels.ir.statements import Code

_NARROW_ROWS = (12, 8, 4)  # of a tile that is one vector wide; with fewer than 8, sums wait for their last addition
MOST_ROWS = _NARROW_ROWS[0]


@dataclass(frozen=True)
class Tiles:
    """A vector has so many `lanes`, and a panel is as `wide` as the registers allow for six rows."""

    code: Code
    lanes: int
    wide: int

    def _sums(self, like: Room, rows: int, lane: Expression) -> list[Variable]:
        zeros = e.broadcast(e.number(0, like.pointer.dtype), lane.lanes)
        return [self.code.mutable("sum", zeros) for _ in range(rows)]

    def transpose(self, source: Room, target: Room, rows: Expression) -> None:
        """In whole squares of one vector's size."""
        code, size = self.code, self.lanes
        lane = e.lane_numbers("lane", size)
        with code.loop("top", 0, rows, size) as top, code.loop("left", 0, source.stride, size) as left:
            square, image = source.from_row(top, left), target.from_row(left, top)
            for i, vector in enumerate(packing.transposed(code, [square.load(n, lane) for n in range(size)])):
                image.store(i, lane, vector)

    def dots(self, keys: Room, queries: Room, depth: int, count: Expression, width: int, scores: Room) -> None:
        """So many rows of `keys` times `width` columns of transposed `queries`. It may go some rows too far."""
        code, lane = self.code, e.lane_numbers("lane", width)

        def tile(top: Expression, rows: int) -> None:
            sums, factors = self._sums(scores, rows, lane), keys.from_row(top)
            with code.loop("k", 0, depth) as k:
                terms, column = queries.load(k, lane), factors.from_row(0, k)
                for i, total in enumerate(sums):
                    code.assign(total, e.call("fma", column.load(i), terms, total))
            target = scores.from_row(top)
            for i, total in enumerate(sums):
                target.store(i, lane, total)

        if width > self.lanes:
            with code.loop("top", 0, count, TILE_ROWS) as top:
                tile(top, TILE_ROWS)
            return
        with code.loop("top", 0, count, MOST_ROWS) as top:
            left = code.define("left", e.smaller(count - top, MOST_ROWS))
            for rows, fewer in zip(_NARROW_ROWS, (*_NARROW_ROWS[1:], 0), strict=True):
                with code.when((left > fewer) & (left <= rows)):
                    tile(top, rows)

    def weighted_sums(
        self,
        weights: Room,
        transposed: bool,
        x: Room,
        band: Band,
        size: tuple[Expression, Expression],
        add: Callable[[Expression, Expression, Expression], None],
    ) -> None:
        """A matrix of that `size` times x. A weight outside the band is left out, whatever it would have met in x.

        `add` is given a row of the result, some lanes of its columns, and their sums.
        """
        code, (height, depth) = self.code, size
        for panel, width in pieces(code, "panel", x.stride, self.wide, 0, e.number(-(-x.stride // self.wide))):
            rows = TILE_ROWS if 2 * width > self.wide else _NARROW_ROWS[1]
            lane = e.lane_numbers("lane", width)
            columns = x.from_row(0, panel * self.wide)
            with code.loop("top", 0, height, rows) as top:
                sums = self._sums(x, rows, lane)
                corner = weights.from_row(0, top) if transposed else weights.from_row(top)
                for begin, end, is_edge in _stretches(code, band, top, top + (rows - 1), depth):
                    with code.loop("k", begin, end) as k:
                        terms = columns.load(k, lane)
                        line = corner.from_row(k) if transposed else corner.from_row(0, k)
                        for i, total in enumerate(sums):
                            weight = line.load(0, i) if transposed else line.load(i)
                            inside = e.all_of(band.tests(k - top - i)) if is_edge else None
                            _add_product(code, total, weight, terms, inside)
                for i, total in enumerate(sums):
                    with code.when(top + i < height):
                        add(top + i, panel * self.wide + lane, total)


def _stretches(
    code: Code, band: Band, first: Expression, last: Expression, depth: Expression
) -> list[tuple[Expression, Expression, bool]]:
    """The partners of the rows from `first` to `last`: those that all have, and the edges that only some have."""
    begin = code.define("begin", band.begin(first, 0))
    end = code.define("end", e.larger(band.end(last, depth), begin))
    low = code.define("low", e.smaller(band.begin(last, 0), end))
    high = code.define("high", e.larger(band.end(first, depth), low))
    before, after = ([(a, b, True)] for a, b in ((begin, low), (high, end)))
    return [*(before if band.low is not None else []), (low, high, False), *(after if band.high is not None else [])]


def _add_product(code: Code, total: Variable, weight: Expression, terms: Expression, test: Expression | None) -> None:
    if test is None:
        code.assign(total, e.call("fma", weight, terms, total))
        return
    with code.when(test):
        code.assign(total, e.call("fma", weight, terms, total))
