"""The frame for any pass over pairs. It takes one pair after another, with vectors along the pair's sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Addresses, Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.pairs.rooms import Frame, Room, rescaling
from brainc.kernels.cpu.pairs.sharing import Unit
from brainc.kernels.cpu.reductions import Accumulator, neutral_state, reduction_of
from brainc.kernels.cpu.runs import walk as walk_runs
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, depending_on
from brainc.lowering.ir.indices import flatten, quotient, remainder, variable
from brainc.lowering.pairs.heads import is_computed_on_pairs, operand_index
from brainc.lowering.pairs.products import PairDot, WeightedSum
from brainc.lowering.pairs.walk import PairWalk, side_of

QUERIES = 16  # of a block, which only serves to share the work out
_VECTORS = 2  # that a sum within a sample takes at a time
_MOST_USES = 3  # for each of which a cheap map is computed again
_CHEAP = {p.Map(name) for name in ("add", "sub", "mul", "neg", "where", "cast", "relu", "abs")}


class _RoomsBody(Body):
    """Finds some values, for the current pair and head, in the thread's rooms."""

    def __init__(self, addresses: Addresses, loaded: Collection[Value]) -> None:
        super().__init__(addresses, loaded, branches=True)
        self.rooms: dict[Value, Room] = {}

    def load(self, value: Value, position: Position) -> Expression:
        if value not in self.rooms:
            return super().load(value, position)
        room = self.rooms[value]
        element = remainder(flatten(position.index, value.shape), room.stride)
        mask = e.all_of(x for at in self.addresses.coordinates(None, element) for x in at.masks)
        return self.code.define(
            name_of(value), e.load(room.pointer, room.start + self.addresses.expression(element), mask)
        )


class PlainFrame(Frame):
    """Making one emits the code that finds a thread's rooms."""

    def __init__(self, builder: Builder, walk: PairWalk, loaded: Collection[Value]) -> None:
        self._staged = _staged(walk)
        loaded = [*loaded, *self._staged]
        body = _RoomsBody(builder.addresses, loaded)
        super().__init__(builder, walk, body, loaded)
        self._states = {y: self._state_rooms(y) for y in walk.reductions}
        self._rescales = {y: self._row("rescale", y) for y in dict.fromkeys(walk.peaks.values())}
        self._totals = {y: self._row("total", y) for y in walk.by_sequence}
        self._rooms = {x: self._row(name_of(x), x) for x in self._staged if walk.width(x) > 1}
        body.rooms = self._rooms | {peak: self._states[peak][0] for peak in self._rescales}
        sums = depending_on(filter(p.is_on_pairs, walk.values), {*walk.dots, *walk.inner}.__contains__)
        picks = any(
            isinstance(y.op, p.ReducePairs) and y.op.reduction != "sum" and not y.op.is_peak for y in self._states
        )
        compares = any(x.op == p.Map("eq") and not sums.isdisjoint(x.inputs) for x in walk.values)
        self._in_order = picks or compares

    def _row(self, name: str, like: Value) -> Room:
        return self.room(name, like.dtype, 1, self.walk.width(like))

    def _state_rooms(self, y: Value) -> list[Room]:
        dtypes = [y.dtype] if isinstance(y.op, WeightedSum) else [x.dtype for x in neutral_state(y)]
        return [self.room(name_of(y), x, None if side_of(y) == "key" else 1, self.walk.width(y)) for x in dtypes]

    def emit(self, unit: Unit) -> None:
        code, by_key = self.code, [y for y in self._states if side_of(y) == "key"]
        for y in by_key:
            self._states[y][0].fill(unit.keys.length, 0, self.lanes)
        for total in self._totals.values():
            total.fill(1, 0, self.lanes)
        with unit.each_block(code, QUERIES) as (top, count), code.loop("query", top, top + count) as query:
            keys = unit.band.begin(query, 0), unit.band.end(query, unit.keys.length)
            self.emit_query(unit.queries.row(query), unit.head, unit.keys.start, *keys)
            for y, total in self._totals.items():
                for at in map(self.at, self.each_element(total.stride, lambda body, element: None)):
                    total.store(0, at, total.load(0, at) + self._states[y][0].load(0, at))
        if by_key:
            with code.loop("key", 0, unit.keys.length) as key:
                self.finish(self.results("key"), unit.keys.row(key), unit.head, by_key, partial(self._read_state, key))
        results = {y: x for y, x in self.walk.results.items() if x in self._totals}
        self.finish(results, unit.sequence, unit.head, self._totals, lambda y, k: self._totals[y].load(0, self.at(k)))

    def emit_query(self, query: Coordinate, head: Expr, start: Expression, begin: Expression, end: Expression) -> None:
        """With the keys from `begin` up to `end`, counted from the row `start`."""
        by_query = [y for y in self._states if side_of(y) == "query"]
        for y in by_query:
            neutral = (0,) if isinstance(y.op, WeightedSum) else reduction_of(y).neutral
            for room, number in zip(self._states[y], neutral, strict=True):
                room.fill(1, number, self.lanes)
        with self.code.loop("key", begin, end) as key, self.body.scope():
            row = PairRow.of(query, Coordinate(self.code.define("key_row", start + key)))
            for value in self.walk.values:
                if value in self._states:
                    self._add_pair(value, row, head, key if side_of(value) == "key" else e.number(0))
                elif value in self._staged:
                    self._stage(value, row, head)
                elif is_computed_on_pairs(value) and self.walk.width(value) == 1:  # before the loops that read it
                    self.body.value(value, Position(row, self.walk.index(value, head)))
        self.finish(self.results("query"), query, head, by_query, partial(self._read_state, e.number(0)))

    def _read_state(self, row: Expression, y: Value, element: Expr) -> Expression:
        state = [room.load(row, self.at(element)) for room in self._states[y]]
        return state[0] if isinstance(y.op, WeightedSum) else reduction_of(y).finish(state)

    def _add_pair(self, y: Value, row: PairRow, head: Expr, state_row: Expression) -> None:
        walk, code, peak = self.walk, self.code, self.walk.peaks.get(y)

        def terms(body: Body, element: Expr) -> list[Expression]:
            index = walk.index(y, head, element)
            if not isinstance(y.op, WeightedSum):
                return [body.operand(x, Position(row, index)) for x in y.inputs[:-1]]
            partner = row.key if y.op.side == "query" else row.query
            return [
                body.value(y.inputs[0], Position(row, index[:1])),
                body.value(y.inputs[1], Position(partner, index)),
            ]

        def trial(body: Body, element: Expr) -> None:
            terms(body, element)
            if peak:
                body.addresses.expression(quotient(element, walk.width(y) // walk.width(peak)))

        for element in self.each_element(walk.width(y), trial):
            new, at = terms(self.body, element), self.at(element)
            old = [room.load(state_row, at) for room in self._states[y]]
            if peak:
                old = [
                    old[0] * self._rescales[peak].load(0, self.at(quotient(element, walk.width(y) // walk.width(peak))))
                ]
            merged = (
                [e.call("fma", *new, old[0])]
                if isinstance(y.op, WeightedSum)
                else reduction_of(y).merge(code, old, new)
            )
            merged = [code.define(name_of(y), x, y.origin) for x in merged]
            for room, x in zip(self._states[y], merged, strict=True):
                room.store(state_row, at, x)
            if y in self._rescales:
                self._rescales[y].store(0, at, rescaling(code, old[0], merged[0]))

    def _stage(self, value: Value, row: PairRow, head: Expr) -> None:
        """Computes all of it for this pair and head."""
        width = self.walk.width(value)

        def compute(body: Body, element: Expr) -> Expression:
            return body.compute(value, Position(row, self.walk.index(value, head, element)))

        def trial(body: Body, element: Expr) -> None:
            self._terms(value, row, head, element, body, variable("term", _depth(value)))

        if isinstance(value.op, p.Map):
            for element in self.each_element(width, compute):
                self._keep(value, element, compute(self.body, element))
        elif _is_innermost(value) and not self._in_order:
            with self.each_number("result", width) as element:
                self._keep(value, element, self._along_terms(value, row, head, element))
        else:
            for element in self.each_element(width, trial):
                self._keep(value, element, self._term_by_term(value, row, head, element))

    def _keep(self, value: Value, element: Expr, result: Expression) -> None:
        if value in self._rooms:
            self._rooms[value].store(0, self.at(element), result)
        else:
            self.body.provide(value, self.body.define(value, result))

    def _terms(self, total: Value, row: PairRow, head: Expr, element: Expr, body: Body, term: Expr) -> list[Expression]:
        """A dot's two factors, or another reduction's operands."""
        index = self.walk.index(total, head, element)
        if isinstance(total.op, PairDot):
            sides = zip(total.inputs, (row.query, row.key), strict=False)
            return [body.value(x, Position(side, (*index, term))) for x, side in sides]
        return [body.operand(x, Position(row, operand_index(total, index, term))) for x in total.inputs]

    def _along_terms(self, total: Value, row: PairRow, head: Expr, element: Expr) -> Expression:
        terms = partial(self._terms, total, row, head, element)
        runs = [replace(run, width=min(run.length, _VECTORS * self.lanes)) for run in self.runs(_depth(total), terms)]
        sums = Accumulator.across_lanes(
            self.code, _as_sum(total), name_of(total), max(2, *(r.width for r in runs)), wide=False
        )
        for term in walk_runs(self.builder, self.body, runs):
            operands = terms(self.body, term)
            operands = [operands[0] * operands[1]] if isinstance(total.op, PairDot) else operands
            sums.merge_lanes(operands, lanes_at(self.builder.addresses.coordinates(None, term)))
        return sums.result_of_all_lanes()

    def _term_by_term(self, total: Value, row: PairRow, head: Expr, element: Expr) -> Expression:
        """It then has the bits that the tiled frame gives it, on which the gradient of a maximum relies."""
        addresses = self.builder.addresses
        sums = Accumulator(self.code, _as_sum(total), name_of(total), lanes_at(addresses.coordinates(None, element)))
        with self.each_number("term", _depth(total)) as term:
            operands = self._terms(total, row, head, element, self.body, term)
            if isinstance(total.op, PairDot):
                sums.start_from([e.call("fma", *operands, sums.state[0])])
            else:
                sums.merge(operands)
        return sums.result()


def _as_sum(total: Value) -> Value:
    return (
        Value(p.Reduce("sum", (1,)), total.inputs[:1], total.type, total.origin)
        if isinstance(total.op, PairDot)
        else total
    )


def _depth(total: Value) -> int:
    return total.inputs[0].type.size // total.type.size


def _is_innermost(total: Value) -> bool:
    """Whether the terms of one result are neighbours."""
    shape = total.inputs[0].shape
    return not isinstance(total.op, p.Reduce) or max(d for d, size in enumerate(shape) if size > 1) in total.op.dims


def _staged(walk: PairWalk) -> Sequence[Value]:
    """The sums within a pair's sample, and the maps that would be dear to compute for each of their uses."""
    uses: Counter[Value] = Counter()
    for value in reversed(walk.values):
        for x in filter(is_computed_on_pairs, dict.fromkeys(value.inputs)):
            repeats = 2 if isinstance(value.op, p.Map | p.Broadcast) and value.type.size > x.type.size else 1
            is_passed_on = isinstance(value.op, p.StaticView) or value.op in _CHEAP
            uses[x] += repeats * (max(uses[value], 1) if is_passed_on and uses[value] <= _MOST_USES else 1)
    maps = [x for x in uses if isinstance(x.op, p.Map) and x.dtype.is_real and walk.width(x) > 1]
    return [*walk.dots, *walk.inner, *(x for x in maps if uses[x] > (_MOST_USES if x.op in _CHEAP else 1))]
