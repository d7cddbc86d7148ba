"""The frame for any expression over pairs. Each own row walks along its own partners, a few at a time."""

from __future__ import annotations

import math
from dataclasses import replace

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.traversal import all_statements
from brainc.kernels.triton.kernel import Geometry, Kernel, PairSizes
from brainc.kernels.triton.pairs.frame import PairFrame, has_ties
from brainc.kernels.triton.pairs.sums import Running
from brainc.kernels.triton.reductions import Accumulator
from brainc.kernels.triton.shapes import divided_up
from brainc.kernels.triton.tile import Tile, lanes_along
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.pairs.heads import operand_index
from brainc.lowering.pairs.products import PairDot, WeightedSum
from brainc.lowering.pairs.walk import PairWalk
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step
from brainc.lowering.schedule.tiles import power_of_two

SIDE = 64  # of the largest square of elements that is held for one pair
WIDEST = 512  # of a vector that is held for one pair
_INNER_AXES = ("k", "col", "j", "i", "m", "n")


class _BodyWithSums(Body):
    """Also computes the reductions within a pair's sample, each along an axis of lanes that its index does not use."""

    def __init__(self, tile: Tile, step: Step, in_order: bool) -> None:
        super().__init__(tile.addresses, step.reads)
        self._tile, self._in_order = tile, in_order

    def compute(self, value: Value, position: Position) -> Expression:
        if isinstance(value.op, p.Reduce):
            return self._reduction(value, position)
        if not isinstance(value.op, PairDot):
            return super().compute(value, position)
        if self._in_order:
            return self._dot_in_order(value, position)
        of_query, of_key, pairs = value.inputs
        assert pairs.axis is not None
        terms = b.mul(b.paired(of_query, pairs.axis, "query"), b.paired(of_key, pairs.axis, "key"))
        terms = Value(terms.op, terms.inputs, terms.type, value.origin and replace(value.origin, whole=False))
        return self._reduction(Value(p.Reduce("sum", (1,)), (terms,), value.type, value.origin), position)

    def _reduction(self, value: Value, position: Position) -> Expression:
        """Its block depends on the value alone, so that every pass adds the terms in the same groups."""
        tile, size = self._tile, value.type.size
        extent, lanes = value.inputs[0].type.size // size, lanes_at(self.addresses.at(position))
        block = min(power_of_two(extent), WIDEST if size == 1 else min(max(SIDE**2 // power_of_two(size), 2), SIDE))
        axis = tile.with_axis(next(axis for axis in _INNER_AXES if axis not in dict(lanes)))
        accumulator = Accumulator(self, value, lanes | {(axis, block)}, axis, in_order=self._in_order)

        def terms(k: Expr) -> Position:
            return Position(position.row, operand_index(value, position.index, k))

        if extent <= block:
            return accumulator.reduce_tile(terms(tile.whole(axis, extent, block)))
        accumulator.start()
        with self.code.loop(f"{axis}_start", tile.index(0), tile.index(extent), tile.index(block)) as at, self.scope():
            k = tile.coordinate(axis, at + lanes_along(axis, block), extent if extent % block else None)
            accumulator.add(terms(self.addresses.variable(k, extent)))
        accumulator.collapse(axis)
        return accumulator.result()

    def _dot_in_order(self, value: Value, position: Position) -> Expression:
        """It has the bits of the other frame's."""
        tile, row, depth = self._tile, position.row, value.inputs[0].shape[1]
        assert isinstance(row, PairRow)
        zeros = e.broadcast(e.number(0, value.dtype), lanes_at(self.addresses.at(position)))
        total = self.code.mutable(name_of(value), zeros, value.origin)
        with self.code.loop("term", tile.index(0), tile.index(depth), tile.index(1)) as term, self.scope():
            index = (*position.index, self.addresses.variable(Coordinate(term), depth))
            sides = zip(value.inputs, (row.query, row.key), strict=False)
            factors = (self.value(x, Position(at, index)) for x, at in sides)
            self.code.assign(total, e.call("fma", *factors, total), value.origin)
        return total


class GeneralFrame(PairFrame):
    """Tiles have a lane for each partner and own row, and further axes for the elements of a pair's sample.

    Partners come first, so that a thread adds up its own. Rows share no load, so a loop's step can use this frame.
    """

    def __init__(self, step: Step, walk: PairWalk) -> None:
        tile = Tile(["partner", "row"], wide=step.is_wide)
        super().__init__(step, walk, tile, _BodyWithSums(tile, step, has_ties(walk)))
        has_layers = any(walk.width(x) > 1 for x in (*walk.dots, *walk.inner))
        self._widest = SIDE if has_layers else WIDEST
        # A matrix, such as a weight's gradient, keeps its two axes: each factor then needs only one of them.
        sides = {walk.width(y): y.shape[-1] for y in walk.reductions if has_layers and walk.width(y) > SIDE}
        self._minors = {width: n for width, n in sides.items() if n <= SIDE and width % n == 0}

    def _new_elements(self, width: int) -> Expr:
        minor = self._minors.get(width, 1)
        self.tile.with_axis("col")
        major = self.columns(width // minor, min(power_of_two(width // minor), self._widest))
        return major if minor == 1 else major * minor + self.tile.whole(self.tile.with_axis("k"), minor)

    def kernel(self, name: str) -> Kernel:
        code, body, partner = self.code, self.body, self.partner_side
        tiles = max(divided_up(width // self._minors.get(width, 1), self._widest) for width in self.widths)
        low, high = self.find_rows(tiles)
        count = code.define("partners", e.where(self.own.masks[0], high - low, 0))
        most = code.define("most", e.largest_lane(count))
        team = self.team(most)
        self.start_sums()
        turns = self.turns(team, e.number(0), most)
        with self.hoisting(), code.loop("step", *turns) as step, body.scope():
            nth = code.define("nth", step + e.lane_numbers("partner", "STEP"))
            self._add_block(Coordinate(code.define(partner, low + nth), (code.define(f"{partner}_ok", nth < count),)))
        self.conclude(team)
        real = max(y.inputs[0].dtype.bytes for y in self.walk.reductions)
        sizes = PairSizes(self.partners)
        geometry = Geometry(Form.PAIRS, self.axis, self.walk.heads * tiles, 1, self._held(), 0, real, pairs=sizes)
        return self.tile.kernel(name, self.step.writes, ("ROWS", "STEP"), geometry)

    def _add_block(self, partner: Coordinate) -> None:
        peaks = {}
        for peak in self.sums.peaks:
            (scores,) = self._terms(peak, partner)
            peaks[peak] = self.sums.raise_peak(peak, gpu.reduction("maximum", "partner", scores))
        for running in self.sums.others:
            if running.peak:
                self.body.provide(running.peak.value, peaks[running.peak])
            self.sums.add(running, self._terms(running, partner), "partner")

    def _terms(self, running: Running, partner: Coordinate) -> list[Expression]:
        """They are neutral past a row's last partner."""
        value, body, position = running.value, self.body, Position(self.pair(partner), running.index)
        if isinstance(value.op, WeightedSum):
            weights = body.value(value.inputs[0], Position(position.row, running.index[:1]))
            terms = [weights * body.value(value.inputs[1], Position(partner, running.index))]
        else:
            terms = [body.operand(x, position) for x in value.inputs[:-1]]
        lanes = partner.index.lanes | running.state[0].lanes
        masked = (e.where(partner.masks[0], x, neutral) for x, neutral in zip(terms, running.neutrals, strict=True))
        return [self.code.define("terms", e.broadcast(x, lanes), value.origin, temporary=True) for x in masked]

    def _held(self) -> int:
        """The most elements that one pair has in a block."""
        defined = (x for statement in all_statements(self.code.statements) for x in statement.defines)
        blocks = (x.lanes for x in defined if "partner" in dict(x.lanes))
        return max(math.prod(size for _, size in lanes if isinstance(size, int)) for lanes in blocks)
