"""The frame for dot products and weighted sums over pairs, which are products of tiles, as in FlashAttention."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, Position, lanes_at, mask_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Comment
from brainc.kernels.triton.kernel import Geometry, Kernel, PairSizes
from brainc.kernels.triton.pairs.frame import PairFrame, has_ties
from brainc.kernels.triton.pairs.operands import in_type, product_type
from brainc.kernels.triton.pairs.sums import Running
from brainc.kernels.triton.shapes import divided_up
from brainc.kernels.triton.tile import STEP, Tile, lanes_along
from brainc.lowering.ir.graph import RUNNING, DType, Value, storage
from brainc.lowering.pairs.products import PairDot, WeightedSum
from brainc.lowering.pairs.softmax import peak_of
from brainc.lowering.pairs.walk import PairWalk
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step
from brainc.lowering.schedule.tiles import power_of_two

LEAST_SIDE = 16  # of a matrix that tensor cores take
ROW_BYTES = 512  # the most that a row holds of one operand or sum; of all operands, or all sums, it holds twice that
PIECE = 32  # of a dot product that is too deep for that


def has_tiles(walk: PairWalk) -> bool:
    """In a loop's step no two queries share a key."""
    has_products = any(isinstance(x.op, PairDot | WeightedSum) for x in walk.values)
    return walk.is_tiled and has_products and walk.pairing.queries != RUNNING


def _padded(extent: int) -> int:
    return max(power_of_two(extent), LEAST_SIDE)


@dataclass(frozen=True)
class _Block:
    """The partners of one turn."""

    start: Expression
    down: Coordinate  # as the rows of an operand
    pairs: PairRow
    is_edge: Expression  # whether any of them is no partner of some own row


class TiledFrame(PairFrame):
    """Tiles are matrices. Own rows share their loads: all walk from the first partner of any to the last of any."""

    def __init__(self, step: Step, walk: PairWalk) -> None:
        tile = Tile(["row", "col"], wide=step.is_wide)
        super().__init__(step, walk, tile, Body(tile.addresses, step.reads))
        self._in_order, self._loaded = has_ties(walk), set(step.reads)
        self._weighted = [y for y in walk.reductions if isinstance(y.op, WeightedSum)]
        self._types = {y: product_type(y.inputs[1:2], self._loaded) for y in self._weighted}
        self._types |= {x: x.dtype if self._in_order else product_type(x.inputs[:2], self._loaded) for x in walk.dots}
        self._narrowed: dict[tuple[Value, DType], Value] = {}
        depths = [_padded(x.inputs[0].shape[1]) * self._types[x].bytes for x in walk.dots]
        self._in_pieces = max(depths, default=0) > ROW_BYTES or sum(depths) > 2 * ROW_BYTES
        self._own_bytes = 0 if self._in_pieces else sum(depths)
        self._widest = ROW_BYTES // max(y.dtype.bytes for y in self._types)
        while self._sum_bytes > 2 * ROW_BYTES and self._widest > LEAST_SIDE:
            self._widest //= 2

    @property
    def _sum_bytes(self) -> int:
        return sum(min(_padded(y.shape[1]), self._widest) * y.dtype.bytes for y in self._weighted)

    def _new_elements(self, width: int) -> Expr:
        return self.columns(width, min(_padded(width), self._widest))

    def kernel(self, name: str) -> Kernel:
        code, tiles = self.code, max(divided_up(width, self._widest) for width in self.widths)
        self._low, self._high = low, high = self.find_rows(tiles)
        (ok,) = self.own.masks
        has_any = code.define("has_any", ok & (low < high))
        code.add(Comment("the partners of any row, and those of all"))
        last = code.define("last", e.largest_lane(e.where(has_any, high, 0)))
        first = code.define("first", gpu.reduction("minimum", "row", e.where(has_any, low, last)))
        common_first = code.define("common_first", e.largest_lane(e.where(ok, low, 0)))
        common_last = code.define("common_last", gpu.reduction("minimum", "row", e.where(ok, high, last)))
        team = self.team(last - first)
        self.start_sums()
        turns = self.turns(team, first, last)
        loop = code.loop(f"{self.partner_side}_start", *turns, pipelined=not self._in_pieces)
        with self.hoisting(), self._attempts() as attempt, loop as start, self.body.scope():
            is_edge = code.define("is_edge", (common_first > start) | (common_last < start + STEP))
            self._add_block(self._block(start, last, is_edge), attempt)
        self.conclude(team)
        operands = max(dtype.bytes for dtype in self._types.values())
        sizes = PairSizes(self.partners, True, self._own_bytes, self._sum_bytes)
        geometry = Geometry(Form.PAIRS, self.axis, self.walk.heads * tiles, 1, 1, 0, operands, pairs=sizes)
        return self.tile.kernel(name, self.step.writes, ("ROWS", "STEP", "STAGES", "PRECISION"), geometry)

    @contextmanager
    def _attempts(self) -> Iterator[Expression | None]:
        """The second takes one partner at a time. So the first need not look for NaN among those of other rows."""
        if not self._weighted:
            yield None
            return
        code = self.code
        code.add(Comment("a weight of 0 does not hide a NaN from tl.dot, so sums that are not finite are found again"))
        doubtful = code.mutable("doubtful", gpu.small(1))
        attempts = code.loop("attempt", gpu.small(0), gpu.small(2), gpu.small(1), unrolled=True)
        with attempts as attempt, code.when(doubtful > 0):
            self.sums.clear()
            yield attempt
            for number, total in enumerate(self._weighted):
                (sums,) = self.sums.running[total, self.index(total)].state
                found = gpu.Helped(doubtful.dtype, e.SCALAR, "any_not_finite", (sums, self.own.masks[0]))
                code.assign(doubtful, doubtful + found if number else found)

    def _block(self, start: Expression, last: Expression, is_edge: Expression) -> _Block:
        down = self.tile.coordinate(self.partner_side, start + e.lane_numbers("row", "STEP"), last)
        across = self.tile.coordinate(f"{self.partner_side}_across", start + e.lane_numbers("col", "STEP"), last)
        paired = self.code.define("paired", (self._low <= across.index) & (across.index < self._high))
        return _Block(start, down, self.pair(across, Coordinate(across.index, (paired,))), is_edge)

    def _add_block(self, block: _Block, attempt: Expression | None) -> None:
        body, sums = self.body, self.sums
        for dot in self.walk.dots:
            body.provide(dot, self._dot(dot, block))
        for peak in sums.peaks:
            (scores,) = self._terms(peak, block)
            body.provide(peak.value.inputs[0], scores)
            body.provide(peak.value, sums.raise_peak(peak, gpu.reduction("maximum", "col", scores)))
        for running in sums.others:
            terms = self._terms(running, block)
            if attempt is not None and running.value in self._weighted:
                self._add_weighted(running, terms[0], block, attempt)
            else:
                sums.add(running, terms, "col")

    def _terms(self, running: Running, block: _Block) -> list[Expression]:
        """They are neutral wherever there is no pair."""
        found = []
        for x, neutral in zip(running.value.inputs, running.neutrals, strict=False):
            term = self.body.value(x, Position(block.pairs, self.walk.index(x, self.head)))
            term = e.broadcast(term, block.pairs.index.lanes)
            if not running.peak or peak_of(storage(x)) is not running.peak.value:  # those come of masked scores
                masked = gpu.helped("only_pairs", term, neutral, block.start, self._low, self._high, block.is_edge)
                term = self.code.define(name_of(x), masked, x.origin)
            found.append(term)
        return found

    def _matrix(self, x: Value, dtype: DType, row: Coordinate, element: Expr, lanes: e.Lanes) -> Expression:
        """Zero wherever it is masked."""
        if (x, dtype) not in self._narrowed:
            self._narrowed[x, dtype] = in_type(x, dtype, self._loaded)
        x, position = self._narrowed[x, dtype], Position(row, (self.head, element))
        matrix, mask = self.body.value(x, position), mask_at(self.addresses.at(position))
        if not self.body.is_only_loaded(x) and mask is not None:
            matrix = self.code.define("operand", e.where(mask, matrix, 0), temporary=True)
        return e.broadcast(matrix, lanes | row.index.lanes)

    def _dot(self, dot: Value, block: _Block) -> Expression:
        code, tile, depth = self.code, self.tile, dot.inputs[0].shape[1]
        own, partner = dot.inputs[:2] if self.side == "query" else dot.inputs[1::-1]
        zeros = e.broadcast(e.number(0, dot.dtype), block.pairs.index.lanes)

        def product(k: Expr, total: Expression) -> Expression:
            dtype, lanes = self._types[dot], lanes_at(self.addresses.coordinates(None, k))
            left = self._matrix(own, dtype, self.own, k, lanes)
            right = gpu.transposed(self._matrix(partner, dtype, block.down, k, lanes), tile.axes)
            return gpu.dot(left, right, total, in_order=self._in_order)

        if not self._in_pieces:
            return self.body.define(dot, product(tile.whole("col", depth, _padded(depth)), zeros))
        total = code.mutable(name_of(dot), zeros, dot.origin)
        pieces = code.loop("k_start", tile.index(0), tile.index(depth), tile.index(PIECE), pipelined=True)
        with pieces as start, self.body.scope():
            k = tile.coordinate("k", start + lanes_along("col", PIECE), depth if depth % PIECE else None)
            code.assign(total, product(self.addresses.variable(k, depth), total), dot.origin)
        return total

    def _add_weighted(self, running: Running, weights: Expression, block: _Block, attempt: Expression) -> None:
        code, value, (total,) = self.code, running.value, running.state
        dtype, lanes = self._types[value], gpu.without(total.lanes, "row")
        vectors = self._matrix(value.inputs[1], dtype, block.down, running.index[1], lanes)
        partners, precision = (block.start, self._low, self._high), gpu.block_size("PRECISION")
        added = gpu.helped("add_weighted", total, weights, vectors, *partners, attempt, precision)
        code.assign(total, added, value.origin)
