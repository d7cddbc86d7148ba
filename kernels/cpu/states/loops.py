"""The frame of a loop over a matrix state. A thread takes one block of one sequence through all its steps.

The block stays in the first cache, and each of its rows is one wide vector. A step walks down the rows, and again for
each sum down them that it has to wait for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from brainc.kernels.body.blocks import Block, Place, Source, define, mapped, operands_of, side_by_side, viewed
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.sequences import first_sequence_from
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Code, Prefetch
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Shape, Value, in_order
from brainc.lowering.ir.primitives.blocks import DEPTH, INTERVAL, LANES, BlockLoop, BlockStep, MatrixGradient
from brainc.lowering.schedule.steps import Step

_STEPS_AHEAD = 4  # of a prefetch: a block's operands lie too far apart for the processor to foresee them
Stores = Sequence[tuple[Value, Place]]


class _TimeStep:
    """Computes some values of a step from `sources`, and stores them. The `updates` overwrite sources, so come last."""

    def __init__(self, code: Code, block: Shape, sources: Mapping[Value, Source], stores: Stores, updates: Stores):
        self._code, self._depth, self._lane = code, block[DEPTH], e.lane_numbers("lane", block[LANES])
        self._sources = {viewed(x): source for x, source in sources.items()}
        self._stores, self._updates = ([(viewed(y), place) for y, place in given] for given in (stores, updates))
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
        return value not in self._sources and isinstance(value.op, p.Reduce) and DEPTH in value.op.dims

    def emit(self) -> None:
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
        self._store([pair for pair in (*self._stores, *self._updates) if pair[1].shape[DEPTH] == 1], self._known, 0)

    def _walk(self, sums: Sequence[Value], stores: Stores) -> None:
        if not sums and not stores:
            return
        code, known = self._code, dict(self._known)
        totals = {y: code.mutable("sum", self._spread(e.number(0, y.dtype), y.inputs[0]), y.origin) for y in sums}
        roots = [*(viewed(y.inputs[0]) for y in sums), *(y for y, _ in stores)]
        with code.loop("depth", 0, self._depth) as depth:
            for value in in_order(roots, lambda v: () if v in self._known else self._operands(v)):
                if value not in known:
                    known[value] = self._compute(value, known, depth)
            for y, total in totals.items():
                code.assign(total, self._added(viewed(y.inputs[0]), total, known), y.origin)
            self._store(stores, known, depth)
        for y, total in totals.items():
            assert isinstance(y.op, p.Reduce)
            self._known[y] = define(code, y, self._across(total) if LANES in y.op.dims else total)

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


class _Frame:
    """All steps of one block of one sequence."""

    def __init__(self, builder: Builder, op: BlockLoop, block: Block) -> None:
        self._builder, self._code, self._op, self._block = builder, builder.code, op, block
        memory = builder.scratch("state", op.step.previous[0].dtype, op.step.state_size)
        self._states = side_by_side(op.step.previous, memory, self._code.define("own_state", builder.slot(memory)))

    def emit(self) -> None:
        op, block = self._op, self._block
        self._copy(block.sources(op.step.previous), self._states)
        if isinstance(op, MatrixGradient):
            self._backward(op.forward)
        else:
            self._forward()
        self._copy(self._states, block.lasts())

    def _copy(self, sources: Mapping[Value, Source], places: Mapping[Value, Place]) -> None:
        _TimeStep(self._code, self._op.block, sources, list(places.items()), ()).emit()

    def _prefetch(self, step: BlockStep, time: Expression, *, with_outputs: bool) -> None:
        block, row = self._block, self._block.row(time)
        places = [*block.sources(filter(block.changes, step.operands), row).values()]
        for place in (*places, *(place for _, place in (block.outputs(step, row) if with_outputs else ()))):
            if isinstance(place, Place):
                lane = e.lane_numbers("lane", max(place.shape[DEPTH] * place.shape[LANES], 2))
                self._code.add(Prefetch(place.pointer, place.start + lane))

    def _step(self, row: Expression, others: Mapping[Value, Source]) -> None:
        step, block = self._op.step, self._block
        sources = {**others, **self._states, **block.sources(step.operands, row)}
        updates = list(zip(step.news, self._states.values(), strict=True))
        _TimeStep(self._code, self._op.block, sources, block.outputs(step, row), updates).emit()

    def _forward(self) -> None:
        code, block = self._code, self._block
        with code.loop("time", 0, block.length) as time:
            if block.has_checkpoints:
                with code.when((time > 0) & e.equal(time % INTERVAL, 0)):
                    self._copy(self._states, block.checkpoint(time))
            self._prefetch(self._op.step, time + _STEPS_AHEAD, with_outputs=True)
            self._step(block.row(time), {})

    def _backward(self, forward: BlockStep) -> None:
        """The tape has a slot for the checkpoint, and one for the states and the sums of each step after it."""
        code, block, builder = self._code, self._block, self._builder
        sums = [y for y in in_order(forward.news) if isinstance(y.op, p.Reshape) and isinstance(viewed(y).op, p.Reduce)]
        size = -(-(forward.state_size + sum(y.type.size for y in sums)) // 16) * 16
        tape = builder.scratch("tape", forward.previous[0].dtype, (INTERVAL + 1) * size)
        own = code.define("own_tape", builder.slot(tape))

        def slot(number: Operand) -> list[Place]:
            return list(side_by_side([*forward.previous, *sums], tape, own + number * size).values())

        def before(number: Operand) -> dict[Value, Place]:
            return dict(zip(forward.previous, slot(number), strict=False))

        def made(number: Expression) -> list[tuple[Value, Place]]:
            return list(zip([*forward.news, *sums], slot(number + 1), strict=True))

        intervals = code.define("intervals", (block.length + (INTERVAL - 1)) // INTERVAL)
        with code.loop("interval", 0, intervals) as interval:
            begin = code.define("begin", (intervals - 1 - interval) * INTERVAL)
            steps = code.define("steps", e.smaller(block.length - begin, INTERVAL))
            with code.when(begin > 0) as branch:
                self._copy(block.checkpoint(begin), before(0))
            with code.inside(branch.otherwise):
                self._copy(block.sources(forward.previous), before(0))
            with code.loop("again", 0, steps) as number:
                self._prefetch(self._op.step, begin + number, with_outputs=True)
                sources = {**before(number), **block.sources(forward.operands, block.row(begin + number))}
                _TimeStep(code, self._op.block, sources, made(number), ()).emit()
            with code.loop("back", 0, steps) as back:
                left = code.define("left", steps - 1 - back)
                self._prefetch(forward, begin + left - INTERVAL, with_outputs=False)
                row = block.row(begin + left)
                taped = {viewed(y): place for y, place in made(left) if viewed(y).type.size == y.type.size}
                self._step(row, {**taped, **before(left), **block.sources(forward.operands, row)})


def emit_matrix_loop(builder: Builder, step: Step) -> None:
    """Threads get about equal shares of all blocks' rows."""
    code, op = builder.code, step.group.tasks[0].value.op
    assert isinstance(op, BlockLoop)
    sequences = builder.count(PER_SEQUENCE)
    weight = code.define("weight", builder.count(op.axis) + sequences)
    workers = builder.workers_for(weight * op.blocks * op.step.state_size, sequences * op.blocks)
    with builder.parallel(workers) as share, code.loop("block", 0, op.blocks) as part:
        bounds = (bound - part * weight for bound in share.of(weight * op.blocks))
        first, end = (first_sequence_from(builder, op.axis, bound, e.number(0), sequences) for bound in bounds)
        with code.loop("sequence", first, end) as sequence:
            _Frame(builder, op, Block(builder.addresses, step, sequence, part)).emit()
