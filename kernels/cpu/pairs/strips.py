"""The work on the pairs of a block that is no tile of products: maps, other sums within a sample, and reductions.

The pairs' numbers lie on *sheets*, with a row for each key and the queries along the lanes. So a reduction by query
never crosses lanes. A *strip* is as many of a sheet's columns as one statement takes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.pairs import PairRow
from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.cpu.pairs.rooms import SPARE_ROWS, Frame, Room, rescaling
from brainc.kernels.cpu.pairs.sharing import Band, Span
from brainc.kernels.cpu.reductions import Accumulator, neutral_state, reduction_of
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, in_order
from brainc.lowering.ir.indices import ZERO
from brainc.lowering.pairs.heads import is_computed_on_pairs, operand_index
from brainc.lowering.pairs.products import WeightedSum
from brainc.lowering.pairs.walk import side_of

QUERIES, KEYS = 64, 96  # of a block: a sheet, and one operand of a product, stay in the first cache


@dataclass(frozen=True)
class Block:
    """Some queries and some keys of one head."""

    head: Expr
    queries: Span
    keys: Span
    band: Band  # for a query, with both counted from the block's first
    first_key: Expression  # in its sequence


@dataclass(frozen=True)
class Strip:
    """Some columns of a block, which between them have its keys from `begin` up to `end`."""

    block: Block
    columns: Expression
    begin: Expression
    end: Expression


@dataclass(frozen=True)
class _Line:
    """The pairs of one key in a strip."""

    key: Expression
    row: PairRow
    in_band: list[Expression]  # the test that a lane is a pair, if it is a query


class Sheets:
    """A thread's sheets. Each stage of a strip may write over those that no later one reads."""

    def __init__(self, frame: Frame, states: Mapping[Value, Sequence[Room]]) -> None:
        """A state by query has a column for each query, and one by key a row for each key."""
        self._frame, self._states, self._code, self._body = frame, states, frame.code, frame.body
        self._walk = walk = frame.walk
        self._peaks = list(dict.fromkeys(walk.peaks.values()))
        self._wide = [y for y in walk.reductions if isinstance(y.op, p.ReducePairs) and walk.width(y) > 1]
        self._narrow = [y for y in walk.reductions if y not in (*self._peaks, *self._wide)]
        self._all: list[Room] = []
        self.rescales = {peak: frame.cleared("rescale", peak.dtype, 2, QUERIES) for peak in self._peaks}

        def is_number(x: Value) -> bool:
            return is_computed_on_pairs(x) and walk.width(x) == 1 and x.dtype is not DType.BOOL

        numbers = set(filter(is_number, walk.values))
        kept = [x for x in _below([y.inputs[0] for y in self._wide], numbers) if x in numbers]
        kept += [y.inputs[0] for y in self._narrow if isinstance(y.op, WeightedSum)]
        scores = [peak.inputs[0] for peak in self._peaks]
        needed = _below([*kept, *(y.inputs[0] for y in self._narrow)], scores)
        self.sums = self._assign([*walk.dots, *walk.inner], ())
        self._scores = self._assign(scores, [room for x, room in self.sums.items() if x in needed and x not in scores])
        self.kept = self._assign(kept, ())  # the weights, and the numbers that terms of several elements read

    def _assign(self, values: Sequence[Value], taken: Collection[Room]) -> dict[Value, Room]:
        sheets: dict[Value, Room] = {}
        for x in dict.fromkeys(values):
            free = [r for r in self._all if r.pointer.dtype is x.dtype and r not in (*taken, *sheets.values())]
            if not free:
                self._all.append(self._frame.cleared("sheet", x.dtype, KEYS + SPARE_ROWS, QUERIES))
            sheets[x] = free[0] if free else self._all[-1]
        return sheets

    def emit(self, strip: Strip) -> None:
        """All that follows from the dots, up to the weights."""
        with self._body.scope():
            for total in self._walk.inner:
                self._reduce_within(strip, total)
            if self._peaks:
                self._reduce(strip, self._peaks, ZERO, self.sums, self._scores)
            self._reduce(strip, self._narrow, ZERO, self.sums | self._scores, self.kept)
            for width in sorted(set(map(self._walk.width, self._wide))):
                with self._frame.each_number("element", width) as element:
                    self._reduce(strip, [y for y in self._wide if self._walk.width(y) == width], element, self.kept, {})

    @contextmanager
    def _each_key(self, strip: Strip, wanted: Collection[Value], given: Mapping[Value, Room]) -> Iterator[_Line]:
        code, block = self._code, strip.block
        queries = lanes_of_queries(self._frame, block.queries, strip.columns)
        place = code.define("place", e.cast(strip.columns, DType.SMALL_INDEX))
        is_query = code.define("is_query", place < e.cast(block.queries.length, DType.SMALL_INDEX))
        with code.loop("key", strip.begin, strip.end) as key, self._body.scope():
            test = e.all_of(block.band.tests(e.cast(key, DType.SMALL_INDEX) - place))
            in_band = [] if test is None else [code.define("in_band", test)]
            for x in filter(given.__contains__, _below(wanted, given)):
                self._body.provide(x, given[x].load(key, strip.columns))
            valid = Coordinate(strip.columns, (*in_band, is_query))
            yield _Line(key, PairRow.of(queries, block.keys.row(key), valid), in_band)

    def _reduce_within(self, strip: Strip, total: Value) -> None:
        """One term of the pairs' samples after another, so that the queries' numbers stay in registers."""
        sheet, reduction, (x,) = self.sums[total], reduction_of(total), total.inputs
        with self._code.loop("key", strip.begin, strip.end) as key:
            sheet.store(key, strip.columns, reduction.neutral[0])
        with self._frame.each_number("term", x.type.size // total.type.size) as term:
            index = operand_index(total, self._walk.index(total, strip.block.head), term)
            with self._each_key(strip, [x], self.sums) as line:
                old, new = sheet.load(line.key, strip.columns), self._body.value(x, Position(line.row, index))
                sheet.store(line.key, strip.columns, reduction.merge(self._code, [old], [new])[0])

    def _reduce(
        self,
        strip: Strip,
        reductions: Sequence[Value],
        element: Expr,
        given: Mapping[Value, Room],
        kept: Mapping[Value, Room],
    ) -> None:
        """One loop over the keys. It reads the `given` sheets, and then writes the `kept` ones."""
        walk, body, head, lanes = self._walk, self._body, strip.block.head, strip.columns.lanes
        plain = [y for y in reductions if isinstance(y.op, p.ReducePairs)]
        by_query = {y: Accumulator(self._code, y, name_of(y), lanes) for y in plain if side_of(y) == "query"}
        with self._each_key(strip, [*kept, *(y.inputs[0] for y in plain)], given) as line:
            numbers = {x: body.value(x, Position(line.row, walk.index(x, head))) for x in kept}
            for y in plain:
                position = Position(line.row, walk.index(y, head, element))
                terms = [e.broadcast(body.operand(x, position), lanes) for x in y.inputs[:-1]]
                if y in by_query:
                    by_query[y].merge(_or_neutral(y, terms, line.in_band))
                else:
                    key = strip.block.first_key + line.key
                    self._add_by_key(y, key, element, _or_neutral(y, terms, line.row.masks))
            for x, number in numbers.items():
                kept[x].store(line.key, strip.columns, number)
        for y, accumulator in by_query.items():
            self._merge(y, self._frame.at(element), strip.columns, accumulator.state)

    def _add_by_key(self, y: Value, key: Expression, element: Expr, terms: Sequence[Expression]) -> None:
        lanes, room = Accumulator(self._code, y, name_of(y), terms[0].lanes), self._states[y][0]
        lanes.start_from(terms)
        room.store(key, self._frame.at(element), room.load(key, self._frame.at(element)) + lanes.result_of_all_lanes())

    def _merge(self, y: Value, element: Expression, columns: Expression, state: Sequence[Expression]) -> None:
        """The state of one block of keys, into that of those before."""
        code = self._code
        old = [room.load(element, columns) for room in self._states[y]]
        if y in self._walk.peaks:
            old = [old[0] * self.rescales[self._walk.peaks[y]].load(0, columns)]
        new = [code.define(name_of(y), x) for x in reduction_of(y).merge(code, old, state)]
        for room, x in zip(self._states[y], new, strict=True):
            room.store(element, columns, x)
        if y in self._peaks:
            self.rescales[y].store(0, columns, rescaling(code, old[0], new[0]))
            self._body.provide(y, new[0])


def lanes_of_queries(frame: Frame, queries: Span, columns: Expression) -> Coordinate:
    """Those past the last query repeat it."""
    return Coordinate(frame.code.define("query", queries.start + e.smaller(columns, queries.length - 1)))


def _below(values: Collection[Value], ends: Collection[Value]) -> list[Value]:
    """What they are computed from, on the pairs."""
    return in_order(values, lambda x: x.inputs if p.is_on_pairs(x) and x not in ends else ())


def _or_neutral(y: Value, terms: Sequence[Expression], tests: Sequence[Expression]) -> Sequence[Expression]:
    test = e.all_of(tests)
    return terms if test is None else [e.where(test, *pair) for pair in zip(terms, neutral_state(y), strict=True)]
