"""The frame for a pass that has one number for each pair and head, between dot products and weighted sums.

It takes a block of queries and a block of keys at a time. Their pairs' numbers lie on *sheets*, with a row for each
key and the queries along the lanes, so a reduction by query never crosses lanes.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.pairs.rooms import SPARE_ROWS, Frame, Room, after_reductions, rescaling
from brainc.kernels.cpu.pairs.sharing import Band, Span, Unit
from brainc.kernels.cpu.pairs.tiles import Tiles
from brainc.kernels.cpu.prefetching import prefetch_streams
from brainc.kernels.cpu.reductions import Accumulator, neutral_state, reduction_of
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, in_order
from brainc.lowering.pairs.products import WeightedSum, other_side
from brainc.lowering.pairs.walk import PairWalk, side_of

QUERIES, KEYS = 64, 96  # of a block: a sheet, and one operand of a product, stay in the first cache
_ROWS_AHEAD = 16  # so that the next short sequence comes from memory while this one is computed


@dataclass(frozen=True)
class _Block:
    """Some queries and some keys of a unit."""

    head: Expr
    queries: Span
    keys: Span
    band: Band  # for a query, with both counted from the block's first
    first_key: Expression  # in its sequence


class TiledFrame(Frame):
    """Making one emits the code that prepares a thread's rooms."""

    def __init__(self, builder: Builder, walk: PairWalk, loaded: Collection[Value]) -> None:
        super().__init__(builder, walk, Body(builder.addresses, loaded, branches=True), loaded)
        self._weighted = [y for y in walk.reductions if isinstance(y.op, WeightedSum)]
        self._plain = [y for y in walk.reductions if y not in self._weighted]
        self._peaks = list(dict.fromkeys(walk.peaks.values()))
        self._late = after_reductions(walk)
        self._tiles = Tiles(
            self.code, self.lanes, builder.target.panel_columns(builder.target.vector_bytes // self.lanes)
        )
        self._operands: dict[p.Side, dict[Value, Room]] = {"query": {}, "key": {}}
        for dot in walk.dots:
            self._add_operand("query", dot.inputs[0])
            self._add_operand("key", dot.inputs[1])
        for y in self._weighted:
            self._add_operand(other_side(side_of(y)), y.inputs[1])
        self._transposed = {
            x: self._cleared(f"{name_of(x)}_transposed", x.dtype, self._padded(x), QUERIES)
            for x in dict.fromkeys(dot.inputs[0] for dot in walk.dots)
        }
        self._sheets = self._assign_sheets()
        self._states = {y: self._state_rooms(y) for y in walk.reductions}
        self._rescales = {peak: self._cleared("rescale", peak.dtype, 2, QUERIES) for peak in self._peaks}
        self._numbers = {x: self.room(name_of(x), x.dtype, 1, QUERIES) for x in self._numbers_of_queries()}

    def _padded(self, matrix: Value) -> int:
        return -(-matrix.shape[1] // self.lanes) * self.lanes

    def _cleared(self, name: str, dtype: DType, rows: int, stride: int) -> Room:
        """Tiles compute with what lies past the last row. If that were subnormal, they would be very slow."""
        room = self.room(name, dtype, rows, stride)
        room.fill(rows, 0, self.lanes)
        return room

    def _add_operand(self, side: p.Side, x: Value) -> None:
        if x not in self._operands[side]:
            make = partial(self._cleared, rows=QUERIES) if side == "query" else partial(self.room, rows=None)
            self._operands[side][x] = make(name_of(x), x.dtype, stride=self._padded(x))

    def _assign_sheets(self) -> dict[Value, Room]:
        """For the dots, then the peaks' scores, then the weights. Each may lie over what is not needed after it."""
        scores = [peak.inputs[0] for peak in self._peaks]
        terms = [y.inputs[0] for y in self.walk.reductions if y not in self._peaks]
        needed = in_order(terms, lambda x: () if x in scores or not p.is_on_pairs(x) else x.inputs)
        rooms: dict[tuple[DType, int], Room] = {}
        sheets: dict[Value, Room] = {}

        def place(keys: Sequence[Value], taken: Collection[Room]) -> None:
            taken = list(taken)
            for key in keys:
                free = (room for (dtype, _), room in rooms.items() if dtype is key.dtype and room not in taken)
                room = next(free, None) or self._cleared("sheet", key.dtype, KEYS + SPARE_ROWS, QUERIES)
                if room not in rooms.values():
                    rooms[key.dtype, len(rooms)] = room
                sheets[key] = room
                taken.append(room)

        place(self.walk.dots, ())
        place(self._peaks, [sheets[dot] for dot in self.walk.dots if dot in needed and dot not in scores])
        place(self._weighted, ())
        return sheets

    def _state_rooms(self, y: Value) -> list[Room]:
        by_key = side_of(y) == "key"
        if y in self._weighted:
            return [self.room(name_of(y), y.dtype, None if by_key else QUERIES + SPARE_ROWS, self._padded(y))]
        return [self.room(name_of(y), x.dtype, *((None, 1) if by_key else (1, QUERIES))) for x in neutral_state(y)]

    def _numbers_of_queries(self) -> list[Value]:
        """What the results by query need of the numbers that a head has one of. Those are finished in vectors."""

        def is_number(x: Value) -> bool:
            is_sum = any(y in self._weighted for y in in_order([x], lambda v: () if v in self._states else late(v)))
            return self.walk.width(x) == 1 and x.dtype is not DType.BOOL and not is_sum

        def late(x: Value) -> list[Value]:
            return [y for y in x.inputs if y in self._late]

        below = in_order(self.results("query").values(), lambda x: () if is_number(x) or x in self._states else late(x))
        return list(filter(is_number, below))

    def emit(self, unit: Unit) -> None:
        code, by_key = self.code, [y for y in self._states if side_of(y) == "key"]
        for x, room in self._operands["key"].items():
            self._pack(x, room, unit.keys, unit.head)
            room.from_row(unit.keys.length).fill(SPARE_ROWS - 4, 0, self.lanes)
        for y in by_key:
            self._states[y][0].fill(unit.keys.length, 0, self.lanes)
        with unit.each_block(code, QUERIES) as (top, count):
            queries = Span(code.define("first_query", unit.queries.start + top), count)
            self._begin_queries(queries, unit.head)
            end = code.define("end", unit.band.end(top + count - 1, unit.keys.length))
            with code.loop("left", unit.band.begin(top, 0), end, KEYS) as left:
                keys = Span(
                    code.define("first_key", unit.keys.start + left), code.define("keys", e.smaller(end - left, KEYS))
                )
                self._emit_block(_Block(unit.head, queries, keys, unit.band.shifted(top - left), left))
            self._finish_queries(queries, unit.head)
        if by_key:
            with code.loop("key", 0, unit.keys.length) as key:
                self.finish("key", unit.keys.row(key), unit.head, by_key, partial(self._read_state, key))

    def _read_state(self, row: Expression, y: Value, element: Expr) -> Expression:
        if y in self._numbers:
            return self._numbers[y].load(0, row)
        return self._states[y][0].load(row, self.at(element))

    def _pack(self, x: Value, room: Room, rows: Span, head: Expr) -> None:
        """One head of x, whose rows would otherwise lie so far apart that the cache could hold few."""
        below = in_order([x], lambda v: () if v in self.loaded else v.inputs)
        ahead = {v: _ROWS_AHEAD * v.type.size for v in below if v in self.loaded}
        with self.code.loop("row", 0, rows.length) as step, self.body.scope():
            row, target = rows.row(step), room.from_row(step)

            def element_of(body: Body, element: Expr) -> Expression:
                return body.value(x, Position(row, self.walk.index(x, head, element)))

            if room.stride > x.shape[1]:
                target.store(0, room.stride - self.lanes + e.lane_numbers("lane", self.lanes), 0)
            for element in self.each_element(x.shape[1], element_of):
                target.store(0, self.at(element), element_of(self.body, element))
                prefetch_streams(self.builder, ahead, x.type, Position(row, self.walk.index(x, head, element)))

    def _begin_queries(self, queries: Span, head: Expr) -> None:
        for x, room in self._operands["query"].items():
            self._pack(x, room, queries, head)
            if x in self._transposed:
                self._tiles.transpose(room, self._transposed[x], queries.length)
        for y, rooms in self._states.items():
            if side_of(y) == "key":
                continue
            if y in self._weighted:
                rooms[0].fill(queries.length, 0, self.lanes)
                continue
            for room, neutral in zip(rooms, reduction_of(y).neutral, strict=True):
                room.fill(1, neutral, self.lanes)

    def _lanes_of(self, queries: Span, first: Expression, width: int) -> Coordinate:
        """Those past the last query repeat it."""
        step = e.smaller(first + e.lane_numbers("lane", width), queries.length - 1)
        return Coordinate(self.code.define("query", queries.start + step))

    def _finish_queries(self, queries: Span, head: Expr) -> None:
        code, body, by_query = self.code, self.body, [y for y in self._states if side_of(y) == "query"]
        if self._numbers:
            with code.loop("first", 0, queries.length, self.lanes) as first, body.scope():
                row, lane = self._lanes_of(queries, first, self.lanes), first + e.lane_numbers("lane", self.lanes)
                for y in (y for y in by_query if y not in self._weighted):
                    body.provide(y, reduction_of(y).finish([room.load(0, lane) for room in self._states[y]]))
                for x, room in self._numbers.items():
                    room.store(0, lane, body.value(x, Position(row, self.walk.index(x, head))))
        known = [*self._numbers, *(y for y in by_query if y in self._weighted)]
        if by_query:
            with code.loop("query", 0, queries.length) as query:
                self.finish("query", queries.row(query), head, known, partial(self._read_state, query))

    def _emit_block(self, block: _Block) -> None:
        code, lanes, wide = self.code, self.lanes, self._tiles.wide
        whole: Expression = e.number(0)
        if not 0 < self.walk.pairing.window < wide:  # or most of a wide strip would lie outside the window
            whole = code.define("whole", (block.queries.length + (lanes - 1)) // wide * wide)
            with code.loop("first", 0, whole, wide) as first:
                self._emit_strip(block, first, wide)
        with code.loop("first", whole, block.queries.length, lanes) as first:
            self._emit_strip(block, first, lanes)
        for y in self._weighted:
            self._add_weighted(y, block)

    def _add_weighted(self, y: Value, block: _Block) -> None:
        side, total = side_of(y), self._states[y][0]
        x, size = self._operands[other_side(side)][y.inputs[1]], (block.queries.length, block.keys.length)
        if side == "query":
            x, band = x.from_row(block.first_key), block.band
        else:
            total, band, size = total.from_row(block.first_key), block.band.reversed(), size[::-1]

        def add(row: Expression, columns: Expression, sums: Expression, is_row: Expression) -> None:
            with self.code.when(is_row):
                old, peak = total.load(row, columns), self.walk.peaks.get(y)
                total.store(
                    row, columns, e.call("fma", old, self._rescales[peak].load(0, row), sums) if peak else old + sums
                )

        self._tiles.weighted_sums(self._sheets[y], side == "query", x, band, size, add)

    def _emit_strip(self, block: _Block, first: Expression, width: int) -> None:
        """The dots, the reductions of single numbers and the weights, for `width` queries."""
        code, body = self.code, self.body
        begin = code.define("begin", block.band.begin(first, 0))
        end = code.define("end", block.band.end(first + (width - 1), block.keys.length))
        for dot in self.walk.dots:
            keys = self._operands["key"][dot.inputs[1]].from_row(block.first_key + begin)
            queries, sheet = (
                self._transposed[dot.inputs[0]].from_row(0, first),
                self._sheets[dot].from_row(begin, first),
            )
            self._tiles.dots(keys, queries, dot.inputs[0].shape[1], end - begin, width, sheet)
        with body.scope():
            strip = _Strip(block, first, width, begin, end, self._lanes_of(block.queries, first, width))
            if self._peaks:
                self._reduce(strip, self._peaks, {dot: self._sheets[dot] for dot in self.walk.dots})
            given = {dot: self._sheets[dot] for dot in self.walk.dots}
            given |= {peak.inputs[0]: self._sheets[peak] for peak in self._peaks}
            self._reduce(strip, [y for y in self.walk.reductions if y not in self._peaks], given)

    def _reduce(self, strip: _Strip, reductions: Sequence[Value], given: dict[Value, Room]) -> None:
        """One loop over the keys. It leaves the terms of those reductions that have a sheet there."""
        code, body, walk, block = self.code, self.body, self.walk, strip.block
        lane = strip.first + e.lane_numbers("lane", strip.width)
        below = in_order(
            [y.inputs[0] for y in reductions], lambda x: () if x in given or not p.is_on_pairs(x) else x.inputs
        )
        for x in below:  # once, for all keys
            if x.op == p.Paired("query") and x.type.size in (1, walk.heads):
                body.value(x.inputs[0], Position(strip.queries, walk.index(x, block.head)))
        by_query = [y for y in reductions if y in self._plain and side_of(y) == "query"]
        sums = {y: Accumulator(code, y, name_of(y), lane.lanes) for y in by_query}
        place = code.define("place", e.cast(lane, DType.SMALL_INDEX))
        is_query = code.define("is_query", place < e.cast(block.queries.length, DType.SMALL_INDEX))
        with code.loop("key", strip.begin, strip.end) as key, body.scope():
            tests = block.band.tests(e.cast(key, DType.SMALL_INDEX) - place)
            inside = [code.define("is_pair", test) for test in filter(None, [e.all_of(tests)])]
            row = PairRow.of(strip.queries, block.keys.row(key), Coordinate(lane, (*inside, is_query)))
            for x in filter(given.__contains__, below):
                body.provide(x, given[x].load(key, lane))
            terms = {
                y: [
                    e.broadcast(body.operand(x, Position(row, walk.index(y.inputs[0], block.head))), lane.lanes)
                    for x in (y.inputs[:1] if y in self._weighted else y.inputs[:-1])
                ]
                for y in reductions
            }
            for y, parts in terms.items():
                if y in self._sheets:
                    self._sheets[y].store(key, lane, parts[0])
                if y in sums:
                    sums[y].merge(_or_neutral(y, parts, inside))
                elif y in self._plain:
                    self._add_by_key(y, block.first_key + key, _or_neutral(y, parts, [*inside, is_query]))
        for y, accumulator in sums.items():
            self._merge(y, lane, accumulator.state)

    def _add_by_key(self, y: Value, key: Expression, terms: Sequence[Expression]) -> None:
        lanes, room = Accumulator(self.code, y, name_of(y), terms[0].lanes), self._states[y][0]
        lanes.start_from(terms)
        room.store(key, 0, room.load(key) + lanes.result_of_all_lanes())

    def _merge(self, y: Value, lane: Expression, state: Sequence[Expression]) -> None:
        """The state of one block of keys, into that of those before."""
        old = [room.load(0, lane) for room in self._states[y]]
        if y in self.walk.peaks:
            old = [old[0] * self._rescales[self.walk.peaks[y]].load(0, lane)]
        new = [self.code.define(name_of(y), x) for x in reduction_of(y).merge(self.code, old, state)]
        for room, x in zip(self._states[y], new, strict=True):
            room.store(0, lane, x)
        if y in self._peaks:
            self._rescales[y].store(0, lane, rescaling(self.code, old[0], new[0]))
            self.body.provide(y, new[0])


@dataclass(frozen=True)
class _Strip:
    """So many queries of a block from the `first` on, which have the block's keys from `begin` up to `end`."""

    block: _Block
    first: Expression
    width: int
    begin: Expression
    end: Expression
    queries: Coordinate


def _or_neutral(y: Value, terms: Sequence[Expression], tests: Sequence[Expression]) -> Sequence[Expression]:
    test = e.all_of(tests)
    return terms if test is None else [e.where(test, *pair) for pair in zip(terms, neutral_state(y), strict=True)]
