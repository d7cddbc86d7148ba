"""A thread takes one block of one sequence through all its steps, and the block stays in the first cache."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate

from brainc.kernels.body.blocks import Block, Place, Source, side_by_side, viewed
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.sequences import first_sequence_from
from brainc.kernels.cpu.states.bands import Band, band_rows
from brainc.kernels.cpu.states.steps import RowSums, Stores, TimeStep
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Prefetch
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Value, in_order
from brainc.lowering.ir.primitives.blocks import DEPTH, INTERVAL, LANES, BlockLoop, BlockStep, MatrixGradient
from brainc.lowering.schedule.steps import Step

_STEPS_AHEAD = 4  # of a prefetch: a block's operands lie too far apart for the processor to foresee them


class _Frame:
    """All steps of one block of one sequence."""

    def __init__(self, builder: Builder, op: BlockLoop, block: Block) -> None:
        self._builder, self._code, self._op, self._block = builder, builder.code, op, block
        self._band = Band(e.number(0), op.block[DEPTH])  # the rows that are being worked on
        self._rows = band_rows(op) if isinstance(op, MatrixGradient) else op.block[DEPTH]
        self._row_sums = RowSums(builder, op, self._rows)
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

    def _time_step(self, sources: Mapping[Value, Source], stores: Stores, updates: Stores = ()) -> TimeStep:
        return TimeStep(self._code, (self._band.rows, self._op.block[LANES]), self._row_sums, sources, stores, updates)

    def _copy(self, sources: Mapping[Value, Source], places: Mapping[Value, Place]) -> None:
        self._time_step(sources, list(places.items())).emit()

    def _operands(self, stand_ins: Iterable[Value], row: Expression) -> dict[Value, Source]:
        return self._band.sources(self._block.sources(stand_ins, row))

    def _outputs(self, row: Expression) -> Stores:
        return [(y, self._band.place(place)) for y, place in self._block.outputs(self._op.step, row)]

    def _prefetch(self, step: BlockStep, time: Expression, *, with_outputs: bool) -> None:
        row = self._block.row(time)
        operands = self._operands(filter(self._block.changes, step.operands), row).values()
        for place in (*operands, *(place for _, place in (self._outputs(row) if with_outputs else ()))):
            if isinstance(place, Place):
                lane = e.lane_numbers("lane", max(place.shape[DEPTH] * place.shape[LANES], 2))
                self._code.add(Prefetch(place.pointer, place.start + lane))

    def _step(self, row: Expression, others: Mapping[Value, Source]) -> None:
        step, band = self._op.step, self._band
        sources = {**others, **band.sources(self._states), **self._operands(step.operands, row)}
        updates = list(zip(step.news, map(band.place, self._states.values()), strict=True))
        adds = band.top > 0 if band.rows < self._op.block[DEPTH] else None
        self._time_step(sources, self._outputs(row), updates).emit(adds)

    def _forward(self) -> None:
        code, block = self._code, self._block
        with code.loop("time", 0, block.length) as time:
            if block.has_checkpoints:
                with code.when((time > 0) & e.equal(time % INTERVAL, 0)):
                    self._copy(self._states, block.checkpoint(time))
            self._prefetch(self._op.step, time + _STEPS_AHEAD, with_outputs=True)
            self._step(block.row(time), {})

    def _backward(self, forward: BlockStep) -> None:
        code, whole, length = self._code, self._band, self._block.length
        intervals = code.define("intervals", (length + (INTERVAL - 1)) // INTERVAL)
        with code.loop("interval", 0, intervals) as interval, code.loop("top", 0, whole.rows, self._rows) as top:
            self._band, begin = Band(top, self._rows), code.define("begin", (intervals - 1 - interval) * INTERVAL)
            self._interval(forward, begin, code.define("steps", e.smaller(length - begin, INTERVAL)))
        self._band = whole

    def _interval(self, forward: BlockStep, begin: Expression, steps: Expression) -> None:
        """The tape has a slot for the checkpoint, and one for the states and the sums of each step after it."""
        code, block, band = self._code, self._block, self._band
        sums = [y for y in in_order(forward.news) if isinstance(y.op, p.Reshape) and isinstance(viewed(y).op, p.Reduce)]
        shapes = [(min(y.shape[DEPTH], band.rows), y.shape[LANES]) for y in (*forward.previous, *sums)]
        *starts, size = accumulate((-(-math.prod(shape) // 16) * 16 for shape in shapes), initial=0)
        tape = self._builder.scratch("tape", forward.previous[0].dtype, (INTERVAL + 1) * size)
        own = code.define("own_tape", self._builder.slot(tape))

        def slot(number: Operand) -> list[Place]:
            return [Place(tape, own + number * size + at, shape) for at, shape in zip(starts, shapes, strict=True)]

        def before(number: Operand) -> dict[Value, Place]:
            return dict(zip(forward.previous, slot(number), strict=False))

        def made(number: Expression) -> list[tuple[Value, Place]]:
            return list(zip([*forward.news, *sums], slot(number + 1), strict=True))

        with code.when(begin > 0) as branch:
            self._copy(band.sources(block.checkpoint(begin)), before(0))
        with code.inside(branch.otherwise):
            self._copy(band.sources(block.sources(forward.previous)), before(0))
        with code.loop("again", 0, steps) as number:
            self._prefetch(self._op.step, begin + number, with_outputs=True)
            sources = {**before(number), **self._operands(forward.operands, block.row(begin + number))}
            self._time_step(sources, (), made(number)).emit()
        with code.loop("back", 0, steps) as back:
            left = code.define("left", steps - 1 - back)
            self._prefetch(forward, begin + left - INTERVAL, with_outputs=False)
            row = block.row(begin + left)
            taped = {viewed(y): place for y, place in made(left) if viewed(y).type.size == y.type.size}
            self._step(row, {**taped, **before(left), **self._operands(forward.operands, row)})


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
