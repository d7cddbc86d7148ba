"""One time step of one block of a matrix state.

Each of the block's rows is one wide vector. A step walks down the rows, and again for each sum down them that it has
to wait for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from brainc.kernels.body.blocks import Place, Source, define, mapped, operands_of, viewed
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.states.bands import sums_rows
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Origin, Shape, Value, in_order
from brainc.lowering.ir.primitives.blocks import DEPTH, LANES, BlockLoop

Stores = Sequence[tuple[Value, Place]]


class RowSums:
    """Adds up each of a block's rows. A row is folded to one vector, and then a square of those is summed at once."""

    def __init__(self, builder: Builder, op: BlockLoop, depth: int) -> None:
        self.dtype = dtype = op.step.previous[0].dtype
        self._code, self._depth, self._width = builder.code, depth, builder.target.vector_bytes // dtype.bytes
        self._lane, self.fits = e.lane_numbers("lane", self._width), not any(size % self._width for size in op.block)
        self._memory = builder.scratch("folded", dtype, max(len(op.step.outputs), 1) * self._depth * self._width)
        self._start = self._code.define("own_folded", builder.slot(self._memory))

    def _offset(self, number: int, row: Expression) -> Expression:
        return self._start + (number * self._depth + row) * self._width + self._lane

    def fold(self, number: int, row: Expression, factors: Sequence[Expression], lanes: int) -> None:
        """The row is the one factor, or the product of the two."""
        total = None
        for begin in range(0, lanes, self._width):
            pieces = [e.some_lanes(x, begin, self._width, 0) if x.lanes else x for x in factors]
            if total is None:
                total = reduce(Expression.__mul__, pieces)
            else:
                total = e.call("fma", *pieces, total) if len(pieces) > 1 else total + pieces[0]
        assert total is not None
        self._code.store(self._memory, self._offset(number, row), total)

    def finish(self, number: int, place: Place, origin: Origin | None) -> None:
        code, width = self._code, self._width
        evens, odds = (tuple(range(first, 2 * width, 2)) for first in (0, 1))
        with code.loop("top", 0, self._depth, width) as top:
            rows = [code.define("folded", e.load(self._memory, self._offset(number, top + n))) for n in range(width)]
            while len(rows) > 1:
                pairs = zip(rows[::2], rows[1::2], strict=True)
                rows = [code.define("sums", e.shuffle(a, b, evens) + e.shuffle(a, b, odds)) for a, b in pairs]
            code.store(place.pointer, place.start + top + self._lane, rows[0], origin=origin)


class TimeStep:
    """Computes some values of a step from `sources`, and stores them. The `updates` overwrite sources, so come last."""

    def __init__(
        self,
        code: Code,
        block: Shape,
        row_sums: RowSums,
        sources: Mapping[Value, Source],
        stores: Stores,
        updates: Stores = (),
    ) -> None:
        self._row_sums = row_sums
        self._code, self._depth, self._lane = code, block[DEPTH], e.lane_numbers("lane", block[LANES])
        self._sources = {viewed(x): source for x, source in sources.items()}
        self._stores, self._updates = ([(viewed(y), place) for y, place in given] for given in (stores, updates))
        self._outputs = set(dict(self._stores)) - set(dict(self._updates))
        self._values = in_order((y for y, _ in (*self._stores, *self._updates)), self._operands)
        self._known: dict[Value, Expression] = {}  # what is the same in all rows
        self._by_row: set[Value] = set()
        self._ready: dict[Value, int] = {}  # after how many walks
        for value in self._values:
            operands, source = self._operands(value), self._sources.get(value)
            self._ready[value] = max((self._ready[x] for x in operands), default=0) + self._sums_rows(value)
            has_rows = isinstance(source, Place) and source.shape[DEPTH] > 1
            if has_rows or not (self._by_row.isdisjoint(operands) or self._sums_rows(value)):
                self._by_row.add(value)

    def _operands(self, value: Value) -> list[Value]:
        return [] if value in self._sources else operands_of(value)

    def _sums_rows(self, value: Value) -> bool:
        return value not in self._sources and sums_rows(value)

    def emit(self, adds: Expression | None = None) -> None:
        """Where `adds` holds, what has one row is added to what an earlier band has stored."""
        sums = list(filter(self._sums_rows, self._values))
        stores = [(self._ready[y], y, place) for y, place in self._stores if place.shape[DEPTH] > 1]
        updates = [(y, place) for y, place in self._updates if place.shape[DEPTH] > 1]
        stored = [y for y, place in (*self._stores, *self._updates) if place.shape[DEPTH] > 1]
        last = max([0, *(self._ready[y] - 1 for y in sums), *(self._ready[y] for y in stored)])
        stores += [(last, y, place) for y, place in updates]
        for number in range(last + 2):
            for value in self._values:
                if self._ready[value] == number and value not in self._by_row and value not in self._known:
                    self._known[value] = self._compute(value, self._known, 0)
            due = [y for y in sums if self._ready[y] == number + 1]
            self._walk(due, [(y, place) for walk, y, place in stores if walk == number])
        for y, place in (pair for pair in self._stores if pair[1].shape[DEPTH] == 1):
            offset, result = place.offset(0, self._lane), self._known[y]
            result = result if adds is None else result + e.load(place.pointer, offset, adds)
            self._code.store(place.pointer, offset, result, origin=y.origin)
        self._store([pair for pair in self._updates if pair[1].shape[DEPTH] == 1], self._known, 0)

    def _walk(self, sums: Sequence[Value], stores: Stores) -> None:
        if not sums and not stores:
            return
        code, known = self._code, dict(self._known)
        totals = {y: code.mutable("sum", self._spread(e.number(0, y.dtype), y.inputs[0]), y.origin) for y in sums}
        folded = [(y, place) for y, place in stores if self._is_folded(y)]
        stores = [pair for pair in stores if pair not in folded]
        roots = [*(viewed(y.inputs[0]) for y in (*sums, *dict(folded))), *(y for y, _ in stores)]
        with code.loop("depth", 0, self._depth) as depth:
            for value in in_order(roots, lambda v: () if v in self._known else self._operands(v)):
                if value not in known:
                    known[value] = self._compute(value, known, depth)
            for y, total in totals.items():
                code.assign(total, self._added(viewed(y.inputs[0]), total, known), y.origin)
            for number, (y, _) in enumerate(folded):
                term = viewed(y.inputs[0])
                factors = [known[x] for x in (operands_of(term) if self._is_product(term) else [term])]
                self._row_sums.fold(number, depth, factors, y.inputs[0].shape[LANES])
            self._store(stores, known, depth)
        for number, (y, place) in enumerate(folded):
            self._row_sums.finish(number, place, y.origin)
        for y, total in totals.items():
            assert isinstance(y.op, p.Reduce)
            self._known[y] = define(code, y, self._across(total) if LANES in y.op.dims else total)

    def _is_folded(self, y: Value) -> bool:
        """Whether it is an output that only adds up each row."""
        is_sum = self._row_sums.fits and isinstance(y.op, p.Reduce) and y in self._by_row and y not in self._sources
        return is_sum and y.dtype is self._row_sums.dtype and y in self._outputs

    def _store(self, stores: Stores, known: Mapping[Value, Expression], depth: Operand) -> None:
        for y, place in stores:
            self._code.store(place.pointer, place.offset(depth, self._lane), known[y], origin=y.origin)

    def _spread(self, x: Expression, like: Value) -> Expression:
        return e.broadcast(x, self._lane.lanes) if like.shape[LANES] > 1 else x

    def _compute(self, value: Value, known: Mapping[Value, Expression], depth: Operand) -> Expression:
        if isinstance(source := self._sources.get(value), e.Number):
            return source
        if source is not None:
            result = e.load(source.pointer, source.offset(depth, self._lane))
        elif isinstance(value.op, p.Reduce):
            result = self._across(self._spread(known[viewed(value.inputs[0])], value.inputs[0]))
        elif value.op == p.Map("add"):
            other, term = sorted(operands_of(value), key=self._is_product)
            result = self._added(term, known[other], known)
        else:
            result = mapped(value, [known[x] for x in operands_of(value)])
        return define(self._code, value, result)

    def _is_product(self, value: Value) -> bool:
        return value.op == p.Map("mul") and value in self._by_row and value not in self._sources

    def _added(self, term: Value, total: Expression, known: Mapping[Value, Expression]) -> Expression:
        if self._is_product(term):
            return e.call("fma", *(known[x] for x in operands_of(term)), total)
        return total + known[term]

    def _across(self, x: Expression) -> Expression:
        """The sum of its lanes, by halves."""
        while x.lanes:
            x, half = self._code.define("lanes", x), -(-int(dict(x.lanes)["lane"]) // 2)
            x = e.some_lanes(x, 0, half, 0) + e.some_lanes(x, half, half, 0)
        return x
