"""The frames that reduce rows: all those of the minibatch, or those of each sequence.

Rows are taken in chunks of a fixed size. Each chunk has a state of its own in scratch memory, and those are merged in
order. So long sums stay accurate, and no result depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import LEAST_WORK, Builder, SlotsPer
from brainc.kernels.cpu.members import Members
from brainc.kernels.cpu.prefetching import prefetch_gathered, streamed
from brainc.kernels.cpu.reductions import Accumulator, State, as_state, neutral_state, reduction_of, rescaled
from brainc.kernels.cpu.sequences import SequenceFinder, each_sequence
from brainc.kernels.cpu.tiles import additions
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.lowering.ir.graph import Value
from brainc.lowering.ir.indices import flatten
from brainc.lowering.ir.primitives import Map
from brainc.lowering.schedule.groups import Member
from brainc.lowering.schedule.steps import Step

MOST_ROWS = 1024  # of a chunk
BAND_BYTES = 16 * 1024  # of the rows of one operand, so that they stay in the nearest cache
LEAST_BAND = 8  # rows; longer ones are better read in order


class _States:
    """The scratch memory of one reduction: for each chunk, each part of the state at each element."""

    def __init__(self, builder: Builder, value: Value, slots_per: SlotsPer, *, private: bool) -> None:
        self._builder, self.neutral = builder, neutral_state(value)
        parts = reduction_of(value).parts
        # Attention has one score for a whole row, and so one peak and one total.
        self.shares_weights = len(parts) == 3 and value.inputs[1].type.size < value.type.size
        self._sizes = [value.type.size, 1, 1] if self.shares_weights else [value.type.size] * len(parts)
        self._pointers = [
            builder.scratch(f"{name_of(value)}_{part}", x.dtype, size, private=private, slots_per=slots_per)
            for part, x, size in zip(parts, self.neutral, self._sizes, strict=True)
        ]

    def starts(self, chunk: Operand) -> list[Expression]:
        return [self._builder.code.define("state", self._builder.slot(pointer, chunk)) for pointer in self._pointers]

    def clear(self, starts: list[Expression], lanes: int) -> None:
        """Slots are whole cache lines, so there is room for a last whole vector."""
        code = self._builder.code
        for pointer, start, size, neutral in zip(self._pointers, starts, self._sizes, self.neutral, strict=True):
            width = min(lanes, self._builder.target.vector_bytes // pointer.dtype.bytes)
            with code.loop("first", 0, size, width) as first:
                code.store(pointer, start + first + e.lane_numbers("lane", width), neutral)

    def load(self, starts: list[Expression], offset: Operand) -> State:
        places = zip(self._pointers, starts, self._sizes, strict=True)
        return [
            self._builder.code.define("so_far", e.load(x, start + offset if size > 1 else start))
            for x, start, size in places
        ]

    def store(self, starts: list[Expression], offset: Operand, state: dict[int, Expression]) -> None:
        for part, x in state.items():
            self._builder.code.store(self._pointers[part], starts[part] + (offset if self._sizes[part] > 1 else 0), x)


class _Reductions:
    """A kernel's reductions over rows, and the members that come before and after them."""

    def __init__(self, builder: Builder, step: Step) -> None:
        assert step.group.axis is not None
        self.builder, self.step, self.axis = builder, step, step.group.axis
        self.body = Body(builder.addresses, step.reads, branches=True)
        members = list(step.group.members.values())
        merged = [member for member in members if member.merged]
        self.values = [member.value for member in merged]
        self.early = Members(builder, self.body, step, [member for member in members if not member.late])
        self.late = Members(builder, self.body, step, [*merged, *(m for m in members if m.late)], self.values)
        self.states: dict[Value, _States] = {}
        self._band_rows = BAND_BYTES // max((x.type.row_bytes for x in self.values), default=1)

    def emit_chunk(self, slot: Expression, first: Expression, end: Expression, sequence: Coordinate | None) -> None:
        starts = {value: states.starts(slot) for value, states in self.states.items()}
        _, end_row = self.builder.rows(self.axis)
        finder = None if sequence else SequenceFinder.if_needed(self.builder, self.step, first)
        if not finder and self._has_independent_columns():
            self._emit_in_bands(starts, first, end, sequence)
            return
        for value, states in self.states.items():
            states.clear(starts[value], self.early.lanes)
        with self.builder.code.loop("row", first, end) as index, self.body.scope():
            row = Coordinate(index)
            if sequence:
                self.body.know_sequence(self.axis, row, sequence)
            elif finder:
                finder.go_to(self.body, row)
            prefetch_gathered(self.builder, self.step, row, end_row)
            self.early.emit(row, special=_Merging(self.body, self.states, starts))

    def _has_independent_columns(self) -> bool:
        """Whether a few columns can be taken through many rows, and no work for a whole row be repeated for that."""
        columns, members = self.early.columns, self.step.group.members.values()
        for_whole_row = (x for x in self.step.values if x.axis == self.axis and x.type.size < columns)
        return (
            self.early.along_columns
            and self._band_rows >= LEAST_BAND
            and len(streamed(self.step)) <= 1  # several buffers come sooner from memory if each is read in order
            and all(member.local == 1 for member in members if not member.late)
            and not additions(self.step)
            and not any(states.shares_weights for states in self.states.values())
            and not any(x.dtype.is_real and x not in self.step.reads and _is_arithmetic(x) for x in for_whole_row)
        )

    def _emit_in_bands(
        self, starts: dict[Value, list[Expression]], first: Expression, end: Expression, sequence: Coordinate | None
    ) -> None:
        """A band of rows is taken a few columns at a time, whose states meanwhile stay in registers."""
        builder, body, code = self.builder, self.body, self.builder.code
        _, end_row = builder.rows(self.axis)
        size = self._band_rows
        with code.loop("band", first, e.larger(end, first + 1), size) as band, body.scope():  # no rows have a state too
            stop = code.define("stop", e.smaller(band + size, end))
            for col in self.early.each_vector(Coordinate(band)):
                lanes = lanes_at(builder.addresses.coordinates(None, col))
                elements = {value: self.early.element(self.step.group.members[value], col) for value in self.values}
                offsets = {value: builder.addresses.expression(element) for value, element in elements.items()}
                accumulators = {value: Accumulator(code, value, name_of(value), lanes) for value in self.values}
                with code.when(band > first):
                    for value, accumulator in accumulators.items():
                        accumulator.start_from(self.states[value].load(starts[value], offsets[value]))
                with code.loop("row", band, stop) as index, body.scope():
                    row = Coordinate(index)
                    if sequence:
                        body.know_sequence(self.axis, row, sequence)
                    prefetch_gathered(builder, self.step, row, end_row, col)
                    self.early.emit_columns(row, col, _Accumulating(body, accumulators))
                for value, accumulator in accumulators.items():
                    self.states[value].store(starts[value], offsets[value], dict(enumerate(accumulator.state)))


def _is_arithmetic(value: Value) -> bool:
    return isinstance(value.op, Map) or value.op.has_inner_loop


class BatchReductions(_Reductions):
    """Chunks begin at multiples of their size, and in a sweep also with each block. `blocks` counts those."""

    def __init__(self, builder: Builder, step: Step, blocks: SlotsPer = ()) -> None:
        super().__init__(builder, step)
        # Merging a chunk's state must cost little beside its rows.
        least = min(-(-2048 * sum(value.type.size for value in self.values) // self.early.work), 64)
        self._rows = MOST_ROWS if blocks else min(max(LEAST_WORK // self.early.work, least), MOST_ROWS)
        slots_per = ((self.axis, self._rows), *blocks)
        self.states = {value: _States(builder, value, slots_per, private=False) for value in self.values}

    def emit_chunks(self, block: Operand) -> None:
        builder, code, size = self.builder, self.builder.code, self._rows
        first, end = builder.rows(self.axis)
        chunks = code.define("chunks", end // size + 1 - first // size)
        workers = 1 if additions(self.step) else builder.workers_for((end - first) * self.early.work, chunks)
        with builder.parallel(workers) as share, code.loop("number", *share.of(chunks)) as number:
            chunk = code.define("chunk", first // size + number)
            self.emit_chunk(chunk + block, e.larger(chunk * size, first), e.smaller((chunk + 1) * size, end), None)

    def emit_results(self, blocks: Operand) -> None:
        builder = self.builder
        chunks = builder.code.define("chunks", builder.count(self.axis) // self._rows + blocks)
        with (
            builder.parallel(builder.workers_for(chunks * self.late.work, self.late.columns)) as share,
            self.body.scope(),
        ):
            self.late.emit(None, share, _Finishing(self.body, self.states, chunks))


def _offset(body: Body, value: Value, position: Position) -> Expression:
    return body.addresses.expression(flatten(position.index, value.shape))


class _Merging:
    """Merges one row into its chunk's states."""

    def __init__(self, body: Body, states: dict[Value, _States], starts: dict[Value, list[Expression]]) -> None:
        self._body, self._states, self._starts = body, states, starts
        self._before = {value: x.load(starts[value], 0)[1:] for value, x in states.items() if x.shares_weights}
        self._shares: dict[Value, tuple[Expression, Expression]] = {}

    def before_pass(self, member: Member, at: Callable[[], Position]) -> None:
        value = member.value
        if value in self._before:
            (peak, total), score = self._before[value], self._body.operand(value.inputs[1], at())
            old, new = self._shares[value] = rescaled(self._body.code, peak, score)
            self._states[value].store(self._starts[value], 0, {1: e.larger(peak, score), 2: total * old + new})

    def emit(self, member: Member, position: Position) -> None:
        value, body = member.value, self._body
        states, starts, offset = self._states[value], self._starts[value], _offset(body, value, position)
        if value in self._shares:
            (old, new), term = self._shares[value], body.operand(value.inputs[0], position)
            merged: State = [states.load(starts, offset)[0] * old + term * new]
        else:
            element = as_state([body.operand(x, position) for x in value.inputs], states.neutral)
            merged = reduction_of(value).merge(body.code, states.load(starts, offset), element)
        states.store(starts, offset, dict(enumerate(body.define(value, x) for x in merged)))


class _Accumulating:
    """Merges one row into states that are in registers."""

    def __init__(self, body: Body, accumulators: dict[Value, Accumulator]) -> None:
        self._body, self._accumulators = body, accumulators

    def before_pass(self, member: Member, at: Callable[[], Position]) -> None:
        pass

    def emit(self, member: Member, position: Position) -> None:
        self._accumulators[member.value].merge([self._body.operand(x, position) for x in member.value.inputs])


class _Finishing:
    """Merges the chunks' states, and gives the reductions' values."""

    def __init__(self, body: Body, states: dict[Value, _States], chunks: Expression) -> None:
        self._body, self._states, self._chunks = body, states, chunks

    def before_pass(self, member: Member, at: Callable[[], Position]) -> None:
        pass

    def emit(self, member: Member, position: Position) -> Expression:
        value, body = member.value, self._body
        states, offset = self._states[value], _offset(body, value, position)
        lanes = lanes_at(body.addresses.coordinates(None, *position.index))
        code, first = body.code, states.load(states.starts(0), offset)
        alone = e.cast(reduction_of(value).finish(first), value.dtype)
        result = code.mutable(name_of(value), e.broadcast(alone, lanes), value.origin)
        with code.when(self._chunks > 1):
            accumulator = Accumulator(code, value, name_of(value), lanes, wide=True)
            accumulator.start_from(first)
            with code.loop("chunk", 1, self._chunks) as chunk:
                accumulator.merge(states.load(states.starts(chunk), offset))
            code.assign(result, accumulator.result(), value.origin)
        return result


def emit_batch(builder: Builder, step: Step) -> None:
    reductions = BatchReductions(builder, step)
    reductions.emit_chunks(0)
    reductions.emit_results(1)


def emit_sequences(builder: Builder, step: Step) -> None:
    reductions, code = _Reductions(builder, step), builder.code
    slots_per = ((reductions.axis, MOST_ROWS),)
    reductions.states = {value: _States(builder, value, slots_per, private=True) for value in reductions.values}
    work = 0 if additions(step) else reductions.early.work
    with each_sequence(builder, reductions.axis, work) as (sequence, start, end), reductions.body.scope():
        chunks = code.define("chunks", (end - start) // MOST_ROWS + 1)
        with code.loop("chunk", 0, chunks) as chunk:
            first = code.define("first_row", start + chunk * MOST_ROWS)
            reductions.emit_chunk(chunk, first, e.smaller(first + MOST_ROWS, end), sequence)
        reductions.late.emit(sequence, special=_Finishing(reductions.body, reductions.states, chunks))
