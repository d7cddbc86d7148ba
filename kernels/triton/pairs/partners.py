"""Any expression over pairs, for rows that each load their own partners."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.triton.pairs.sums import PairSums, Running
from brainc.kernels.triton.reductions import Accumulator
from brainc.kernels.triton.tile import Tile, lanes_along
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.pairs.heads import operand_index
from brainc.lowering.pairs.products import PairDot, WeightedSum
from brainc.lowering.schedule.tiles import power_of_two

SIDE = 64  # of the largest square of elements that is held for one pair
WIDEST = 512  # of a vector that is held for one pair


class BodyWithSums(Body):
    """Also computes the reductions within a pair's sample, each along an axis of lanes that its index does not use."""

    def __init__(self, tile: Tile, loaded: Collection[Value], axes: Sequence[str], in_order: bool) -> None:
        super().__init__(tile.addresses, loaded)
        self._tile, self._axes, self._in_order = tile, axes, in_order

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
        axis = tile.with_axis(next(axis for axis in self._axes if axis not in dict(lanes)))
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


def add_partners(sums: PairSums, partner: Coordinate, axis: str) -> None:
    """A block of them, which lie along that axis."""
    peaks = {}
    for peak in sums.peaks:
        (scores,) = _terms(sums, peak, partner)
        peaks[peak] = sums.raise_peak(peak, gpu.reduction("maximum", axis, scores))
    for running in sums.others:
        if running.peak:
            sums.body.provide(running.peak.value, peaks[running.peak])
        sums.add(running, _terms(sums, running, partner), axis)


def _terms(sums: PairSums, running: Running, partner: Coordinate) -> list[Expression]:
    """They are neutral past a row's last partner."""
    value, body, position = running.value, sums.body, Position(sums.pair(partner), running.index)
    if isinstance(value.op, WeightedSum):
        weights = body.value(value.inputs[0], Position(position.row, running.index[:1]))
        terms = [weights * body.value(value.inputs[1], Position(partner, running.index))]
    else:
        terms = [body.operand(x, position) for x in value.inputs[:-1]]
    lanes = partner.index.lanes | running.state[0].lanes
    masked = (e.where(partner.masks[0], x, neutral) for x, neutral in zip(terms, running.neutrals, strict=True))
    return [body.code.define("terms", e.broadcast(x, lanes), value.origin, temporary=True) for x in masked]
