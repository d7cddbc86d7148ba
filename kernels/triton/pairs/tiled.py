"""The frame for dot products and weighted sums over pairs, which are products of tiles, as in FlashAttention."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Comment
from brainc.kernels.triton.kernel import Geometry, Kernel, PairSizes
from brainc.kernels.triton.pairs.frame import PairFrame, has_ties
from brainc.kernels.triton.pairs.operands import BodyWithMatrices
from brainc.kernels.triton.pairs.partners import BodyWithSums, add_partners
from brainc.kernels.triton.pairs.sums import PairSums, Running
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
ROW_BYTES = 512  # the most of the dot products' operands that a row holds, and of the vectors that it adds up
PIECE = 32  # of a dot product that is too deep for that, or of floats half as deep, since those are split in two
FEW_PARTNERS = 16  # in a turn of a row that is computed alone


def has_tiles(walk: PairWalk) -> bool:
    """In a loop's step no two queries share a key. Tensor cores promise no order for a sum, and take all doubles."""
    if walk.pairing.queries == RUNNING or (walk.pairing.stored is DType.DOUBLE and has_ties(walk)):
        return False
    return walk.is_tiled and any(isinstance(x.op, PairDot | WeightedSum) for x in walk.values)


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
        self._stored, self._in_order = walk.pairing.stored, has_ties(walk)
        self._dot_type = self._stored.computed_in if self._in_order else self._stored
        self._operands = BodyWithMatrices(tile.addresses, step.reads, in_half=self._dot_type.bytes == 2)
        super().__init__(step, walk, tile, self._operands)
        self._weighted = [y for y in walk.reductions if isinstance(y.op, WeightedSum)]
        self._depths = [_padded(x.inputs[0].shape[1]) for x in walk.dots]
        is_deep = self._dot_type.bytes > 2 and max(self._depths, default=0) * self._dot_type.bytes > ROW_BYTES // 2
        self._in_pieces = is_deep or sum(self._depths) * self._dot_type.bytes > ROW_BYTES
        self._widest = ROW_BYTES // self._stored.bytes
        while sum(self._blocks) * self._stored.bytes > ROW_BYTES and self._widest > LEAST_SIDE:
            self._widest //= 2

    @property
    def _blocks(self) -> list[int]:
        """The columns that a program has of each weighted sum."""
        return [min(_padded(y.shape[1]), self._widest) for y in self._weighted]

    def _elements(self, width: int) -> Expr:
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
        sizes = PairSizes(self.partners, True, len(self._depths), max(self._depths, default=0), sum(self._blocks))
        team = self.team(last - first) if sizes.has_teams else None
        self._sums = self.start_sums()
        turns = self.turns(team, first, last)
        loop = code.loop(f"{self.partner_side}_start", *turns, pipelined=not self._in_pieces, crowded=True)
        with self.hoisting(), loop as start, self.body.scope():
            is_edge = code.define("is_edge", (common_first > start) | (common_last < start + STEP))
            self._add_block(self._block(start, last, is_edge))
        with self.merged(self._sums, team):
            if self._weighted:
                self._store_or_repeat(self._sums)
            else:
                self.store(self._sums)
        geometry = Geometry(Form.PAIRS, self.axis, self.walk.heads * tiles, 1, 1, 0, self._dot_type.bytes, pairs=sizes)
        return self.tile.kernel(name, self.step.writes, ("ROWS", "STEP", "STAGES", "PRECISION"), geometry)

    def _store_or_repeat(self, sums: PairSums) -> None:
        """Stores the rows whose sums are finite, and computes the others again. So the loop need not look for NaN."""
        code, (ok,) = self.code, self.own.masks
        totals = (sums.of(total).state[0] for total in self._weighted)
        finite = e.all_of(gpu.Helped(ok.dtype, ok.lanes, "is_finite", (total,)) for total in totals)
        assert finite is not None
        code.add(Comment("a weight of 0 does not hide a NaN from tl.dot, so a row that is not finite is in doubt"))
        finite = code.define("finite", finite)
        self.store(sums, code.define("is_sure", ok & finite))
        code.add(Comment("those rows again, one at a time"))
        first, lanes = self.addresses.blocks[self.own.index]
        doubtful = code.mutable("doubtful", e.where(ok & ~finite, lanes, -1))
        lane = code.mutable("lane", e.largest_lane(doubtful))
        with code.repeat_while(lane >= 0), self.body.scope():
            self._alone(Coordinate(code.define("row", first + lane)))
            code.assign(doubtful, e.where(doubtful < lane, doubtful, -1))
            code.assign(lane, e.largest_lane(doubtful))

    def _alone(self, own: Coordinate) -> None:
        body, side = BodyWithSums(self.tile, self.step.reads, ["col"], self._in_order), self.partner_side
        sums, (low, high) = PairSums(self.walk, body, own, self.indices), self.bounds(own)
        with self.code.loop(f"{side}_start", low, high, FEW_PARTNERS) as start, body.scope():
            add_partners(sums, self.tile.coordinate(side, start + e.lane_numbers("row", FEW_PARTNERS), high), "row")
        self.store(sums)

    def _block(self, start: Expression, last: Expression, is_edge: Expression) -> _Block:
        down = self.tile.block_of_rows(self.partner_side, start, lanes_along("row", "STEP"), last)
        across = self.tile.block_of_rows("across", start, lanes_along("col", "STEP"), last)
        paired = self.code.define("paired", (self._low <= across.index) & (across.index < self._high))
        return _Block(start, down, self._sums.pair(across, Coordinate(across.index, (paired,))), is_edge)

    def _add_block(self, block: _Block) -> None:
        body, sums = self.body, self._sums
        for dot in self.walk.dots:
            body.provide(dot, self._dot(dot, block))
        for peak in sums.peaks:
            (scores,) = self._terms(peak, block)
            body.provide(peak.value.inputs[0], scores)
            body.provide(peak.value, sums.raise_peak(peak, gpu.reduction("maximum", "col", scores)))
        found = {running: self._terms(running, block) for running in sums.others}
        for running, terms in sorted(found.items(), key=lambda item: item[0].value in self._weighted):
            if running.value in self._weighted:
                self._add_weighted(running, terms[0], block)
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
                term = self.code.define(term.name if isinstance(term, e.Variable) else "terms", masked, x.origin)
            found.append(term)
        return found

    def _matrix(self, x: Value, dtype: DType, row: Coordinate, element: Expr) -> Expression:
        position = Position(row, (self.head, element))
        return self._operands.matrix(x, dtype, position, lanes_at(self.addresses.at(position)))

    def _dot(self, dot: Value, block: _Block) -> Expression:
        code, tile, depth = self.code, self.tile, dot.inputs[0].shape[1]
        own, partner = dot.inputs[:2] if self.side == "query" else dot.inputs[1::-1]
        zeros = e.broadcast(e.number(0, dot.dtype), block.pairs.index.lanes)

        def product(k: Expr, total: Expression) -> Expression:
            left = self._matrix(own, self._dot_type, self.own, k)
            right = gpu.transposed(self._matrix(partner, self._dot_type, block.down, k), tile.axes)
            return gpu.dot(left, right, total, in_order=self._in_order)

        if not self._in_pieces:
            return self.body.define(dot, product(tile.whole("col", depth, _padded(depth)), zeros))
        total = code.mutable(name_of(dot), zeros, dot.origin)
        pieces = code.loop("k_start", tile.index(0), tile.index(depth), tile.index(PIECE), pipelined=True)
        with pieces as start, self.body.scope():
            k = tile.coordinate("k", start + lanes_along("col", PIECE), depth if depth % PIECE else None)
            code.assign(total, product(self.addresses.variable(k, depth), total), dot.origin)
        return total

    def _add_weighted(self, running: Running, weights: Expression, block: _Block) -> None:
        value, (total,) = running.value, running.state
        vectors = self._matrix(value.inputs[1], self._stored, block.down, running.index[1])
        self.code.assign(total, gpu.dot(e.cast(weights, self._stored), vectors, total), value.origin)
