"""The frame that takes a block of queries and a block of keys at a time, with vectors along the queries."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Position
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.pairs.rooms import SPARE_ROWS, Frame, Room, sources_of
from brainc.kernels.cpu.pairs.sharing import Span, Unit
from brainc.kernels.cpu.pairs.strips import KEYS, QUERIES, Block, Sheets, Strip, lanes_of_queries
from brainc.kernels.cpu.pairs.tiles import MOST_ROWS, Tiles
from brainc.kernels.cpu.prefetching import prefetch_streams
from brainc.kernels.cpu.reductions import neutral_state, reduction_of
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, depending_on, in_order
from brainc.lowering.pairs.products import LARGE_SUM, WeightedSum, other_side
from brainc.lowering.pairs.walk import PairWalk, is_reduction_of_pairs, side_of

_MOST_SUMS = 4  # within a pair's sample, other than dots. Each computes its terms afresh
_ROWS_AHEAD = 16  # so that the next short sequence comes from memory while this one is computed


def suits_tiles(walk: PairWalk) -> bool:
    """Whether each sum within a pair's sample, and each weight, is one number for a head."""
    weights = [y.inputs[0] for y in walk.reductions if isinstance(y.op, WeightedSum)]
    numbers = [*walk.dots, *walk.inner, *weights, *walk.peaks.values()]
    plain = [y for y in walk.reductions if isinstance(y.op, p.ReducePairs)]
    if len(walk.inner) > _MOST_SUMS or any(len(x.inputs) > 1 for x in walk.inner):
        return False
    if any(walk.width(x) > 1 for x in numbers):
        return False
    return all(walk.width(y) <= (LARGE_SUM if numbers else 1) for y in plain) and not walk.by_sequence


class TiledFrame(Frame):
    """Making one emits the code that prepares a thread's rooms."""

    def __init__(self, builder: Builder, walk: PairWalk, loaded: Collection[Value]) -> None:
        super().__init__(builder, walk, Body(builder.addresses, loaded, branches=True), loaded)
        target = builder.target
        self._tiles = Tiles(self.code, self.lanes, target.panel_columns(target.vector_bytes // self.lanes))
        self._weighted = [y for y in walk.reductions if isinstance(y.op, WeightedSum)]
        self._operands: dict[p.Side, dict[Value, Room]] = {"query": {}, "key": {}}
        for dot in walk.dots:
            self._add_operand("query", dot.inputs[0])
            self._add_operand("key", dot.inputs[1])
        for y in self._weighted:
            self._add_operand(other_side(side_of(y)), y.inputs[1])
        self._transposed = {
            x: self.cleared(f"{name_of(x)}_transposed", x.dtype, self._padded(x), QUERIES)
            for x in dict.fromkeys(dot.inputs[0] for dot in walk.dots)
        }
        self._states = {y: self._state_rooms(y) for y in walk.reductions}
        self._sheets = Sheets(self, self._states)
        self._numbers = {x: self.room(name_of(x), x.dtype, 1, QUERIES) for x in self._numbers_of_queries()}

    def _padded(self, matrix: Value) -> int:
        return -(-matrix.shape[1] // self.lanes) * self.lanes

    def _add_operand(self, side: p.Side, x: Value) -> None:
        if x not in self._operands[side]:
            make = partial(self.cleared, rows=QUERIES) if side == "query" else partial(self.room, rows=None)
            self._operands[side][x] = make(name_of(x), x.dtype, stride=self._padded(x))

    def _state_rooms(self, y: Value) -> list[Room]:
        by_key, width = side_of(y) == "key", self.walk.width(y)
        if y in self._weighted:
            return [self.room(name_of(y), y.dtype, None if by_key else QUERIES + SPARE_ROWS, self._padded(y))]
        size = (None, width) if by_key else (width, QUERIES)
        return [self.room(name_of(y), x.dtype, *size) for x in neutral_state(y)]

    def _is_number(self, x: Value) -> bool:
        """Whether it has one for a head, and follows from such reductions."""
        return all(self.walk.width(y) == 1 and y not in self._weighted for y in (x, *sources_of([x])))

    def _numbers_of_queries(self) -> list[Value]:
        """Those that the results by query need. They are finished in vectors, which spares most of a softmax's log."""
        late = depending_on(self.walk.values, is_reduction_of_pairs)
        numbers = {x for x in late if not p.is_on_pairs(x) and x.dtype is not DType.BOOL and self._is_number(x)}
        ends = numbers | self._states.keys()
        below = in_order(self.results("query").values(), lambda x: x.inputs if x in late and x not in ends else ())
        return [x for x in below if x in numbers]

    def emit(self, unit: Unit) -> None:
        code, by_key = self.code, [y for y in self._states if side_of(y) == "key"]
        for x, room in self._operands["key"].items():
            self._pack("key", x, unit.keys, unit.head)
            room.from_row(unit.keys.length).fill(MOST_ROWS, 0, self.lanes)
        for y in by_key:
            self._states[y][0].fill(unit.keys.length, 0, self.lanes)
        with unit.each_block(code, QUERIES) as (top, count):
            queries = Span(code.define("first_query", unit.queries.start + top), count)
            self._begin_queries(queries, unit.head)
            end = code.define("end", unit.band.end(top + count - 1, unit.keys.length))
            with code.loop("left", unit.band.begin(top, 0), end, KEYS) as left:
                first_key = code.define("first_key", unit.keys.start + left)
                keys = Span(first_key, code.define("keys", e.smaller(end - left, KEYS)))
                self._emit_block(Block(unit.head, queries, keys, unit.band.shifted(top - left), left))
            self._finish_queries(queries, unit.head)
        if by_key:
            with code.loop("key", 0, unit.keys.length) as key:
                self.finish(self.results("key"), unit.keys.row(key), unit.head, by_key, partial(self._read, key))

    def _read(self, row: Expression, y: Value, element: Expr) -> Expression:
        if y in self._numbers:
            return self._numbers[y].load(0, row)
        if y in self._weighted or side_of(y) == "key":
            return self._states[y][0].load(row, self.at(element))
        return reduction_of(y).finish([room.load(self.at(element), row) for room in self._states[y]])

    def _pack(self, side: p.Side, x: Value, rows: Span, head: Expr) -> None:
        """One head of x, whose rows would otherwise lie so far apart that the cache could hold few."""
        room = self._operands[side][x]
        below = in_order([x], lambda v: () if v in self.loaded else v.inputs)
        ahead = {v: _ROWS_AHEAD * v.type.size for v in below if v in self.loaded}
        ahead |= dict.fromkeys(self.results(side), 0)  # so that their stores do not wait for memory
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
            self._pack("query", x, queries, head)
            if x in self._transposed:
                self._tiles.transpose(room, self._transposed[x], queries.length)
        for y in (y for y in self._states if side_of(y) == "query"):
            if y in self._weighted:
                self._states[y][0].fill(queries.length, 0, self.lanes)
                continue
            for room, neutral in zip(self._states[y], reduction_of(y).neutral, strict=True):
                room.fill(self.walk.width(y), neutral, self.lanes)

    def _finish_queries(self, queries: Span, head: Expr) -> None:
        code, body, by_query = self.code, self.body, [y for y in self._states if side_of(y) == "query"]
        if self._numbers:
            with code.loop("first", 0, queries.length, self.lanes) as first, body.scope():
                columns = first + e.lane_numbers("lane", self.lanes)
                row = lanes_of_queries(self, queries, columns)
                for y in filter(self._is_number, by_query):
                    body.provide(y, reduction_of(y).finish([room.load(0, columns) for room in self._states[y]]))
                for x, room in self._numbers.items():
                    room.store(0, columns, body.value(x, Position(row, self.walk.index(x, head))))
        if by_query:
            with code.loop("query", 0, queries.length) as query:
                known = [*self._numbers, *by_query]
                self.finish(self.results("query"), queries.row(query), head, known, partial(self._read, query))

    def _emit_block(self, block: Block) -> None:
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

    def _emit_strip(self, block: Block, first: Expression, width: int) -> None:
        begin = self.code.define("begin", block.band.begin(first, 0))
        end = self.code.define("end", block.band.end(first + (width - 1), block.keys.length))
        for dot in self.walk.dots:
            keys = self._operands["key"][dot.inputs[1]].from_row(block.first_key + begin)
            queries = self._transposed[dot.inputs[0]].from_row(0, first)
            sheet = self._sheets.sums[dot].from_row(begin, first)
            self._tiles.dots(keys, queries, dot.inputs[0].shape[1], end - begin, width, sheet)
        self._sheets.emit(Strip(block, first + e.lane_numbers("lane", width), begin, end))

    def _add_weighted(self, y: Value, block: Block) -> None:
        side, total, peak = side_of(y), self._states[y][0], self.walk.peaks.get(y)
        x, size = self._operands[other_side(side)][y.inputs[1]], (block.queries.length, block.keys.length)
        if side == "query":
            x, band = x.from_row(block.first_key), block.band
        else:
            total, band, size = total.from_row(block.first_key), block.band.reversed(), size[::-1]

        def add(row: Expression, columns: Expression, sums: Expression) -> None:
            old = total.load(row, columns)
            new = e.call("fma", old, self._sheets.rescales[peak].load(0, row), sums) if peak else old + sums
            total.store(row, columns, new)

        self._tiles.weighted_sums(self._sheets.kept[y.inputs[0]], side == "query", x, band, size, add)
