"""The frames that reduce rows: all those of the minibatch, or those of each sequence.

Rows are taken in chunks of a fixed size. Each chunk has a state of its own in scratch memory, and those are merged in
order. So long sums stay accurate, and no result depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.members import Members
from brainc.kernels.cpu.reductions import Accumulator, State, as_state, neutral_state, reduction_of, rescaled
from brainc.kernels.cpu.sequences import each_sequence
from brainc.kernels.cpu.tiles import additions
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.lowering.ir.graph import Axis, Value
from brainc.lowering.ir.indices import flatten
from brainc.lowering.schedule.groups import Member
from brainc.lowering.schedule.plan import Step

MOST_ROWS = 1024  # of a chunk
_CHUNK_WORK = 2**17


class _States:
    """The scratch memory of one reduction: for each chunk, each part of the state at each element."""

    def __init__(self, builder: Builder, value: Value, axis: Axis, rows: int, *, private: bool) -> None:
        self._builder, self.neutral = builder, neutral_state(value)
        parts = reduction_of(value).parts
        # Attention has one score for a whole row, and so one peak and one total.
        self.shares_weights = len(parts) == 3 and value.inputs[1].type.size < value.type.size
        self._sizes = [value.type.size, 1, 1] if self.shares_weights else [value.type.size] * len(parts)
        self._pointers = [
            builder.scratch(f"{name_of(value)}_{part}", x.dtype, size, private=private, axis=axis, rows=rows)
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

    def __init__(self, builder: Builder, step: Step, *, of_batch: bool) -> None:
        assert step.group.axis is not None
        self._builder, self._code, self._of_batch = builder, builder.code, of_batch
        self.body = Body(builder.addresses, step.reads, branches=True)
        members = list(step.group.members.values())
        merged = [member for member in members if member.merged]
        self.early = Members(builder, self.body, step, [member for member in members if not member.late])
        late = [*merged, *(member for member in members if member.late)]
        self.late = Members(builder, self.body, step, late, [member.value for member in merged])
        # Merging a chunk's state must cost little beside its rows.
        least = min(-(-2048 * sum(member.value.type.size for member in merged) // self.early.work), 64)
        self.rows = min(max(_CHUNK_WORK // self.early.work, least), MOST_ROWS) if of_batch else MOST_ROWS
        self._states = {
            m.value: _States(builder, m.value, step.group.axis, self.rows, private=not of_batch) for m in merged
        }

    def chunks(self, rows: Expression) -> Expression:
        """No rows are one chunk, whose state stays neutral."""
        return self._code.define("chunks", e.larger((rows + (self.rows - 1)) // self.rows, 1))

    def emit_chunk(
        self, chunk: Expression, start: Operand, end: Expression, sequence: tuple[Axis, Coordinate] | None
    ) -> None:
        code = self._code
        starts = {value: states.starts(chunk) for value, states in self._states.items()}
        for value, states in self._states.items():
            states.clear(starts[value], self.early.lanes)
        first = code.define("first_row", chunk * self.rows + start)
        with code.loop("row", first, e.smaller(first + self.rows, end)) as index, self.body.scope():
            row = Coordinate(index)
            if sequence:
                self.body.know_sequence(sequence[0], row, sequence[1])
            self.early.emit(row, special=_Merging(self.body, self._states, starts))

    def finishing(self, chunks: Expression) -> _Finishing:
        return _Finishing(self.body, self._states, chunks, wide=self._of_batch)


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


class _Finishing:
    """Merges the chunks' states, and gives the reductions' values."""

    def __init__(self, body: Body, states: dict[Value, _States], chunks: Expression, *, wide: bool) -> None:
        self._body, self._states, self._chunks, self._wide = body, states, chunks, wide

    def before_pass(self, member: Member, at: Callable[[], Position]) -> None:
        pass

    def emit(self, member: Member, position: Position) -> Expression:
        value, body = member.value, self._body
        states, offset = self._states[value], _offset(body, value, position)
        lanes = lanes_at(body.addresses.coordinates(None, *position.index))
        accumulator = Accumulator(body.code, value, name_of(value), lanes, wide=self._wide)
        accumulator.start_from(states.load(states.starts(0), offset))
        with body.code.loop("chunk", 1, self._chunks) as chunk:
            accumulator.merge(states.load(states.starts(chunk), offset))
        return body.define(value, accumulator.result())


def emit_batch(builder: Builder, step: Step) -> None:
    reductions, rows = _Reductions(builder, step, of_batch=True), builder.count(step.group.axis)
    chunks, late = reductions.chunks(rows), reductions.late
    workers = 1 if additions(step) else builder.workers_for(rows * reductions.early.work, chunks)
    with builder.parallel(workers) as share, builder.code.loop("chunk", *share.of(chunks)) as chunk:
        reductions.emit_chunk(chunk, 0, rows, None)
    with builder.parallel(builder.workers_for(chunks * late.work, late.columns)) as share, reductions.body.scope():
        late.emit(None, share, reductions.finishing(chunks))


def emit_sequences(builder: Builder, step: Step) -> None:
    reductions, axis = _Reductions(builder, step, of_batch=False), step.group.axis
    assert axis is not None
    work = 0 if additions(step) else reductions.early.work
    with each_sequence(builder, axis, work) as (sequence, start, end), reductions.body.scope():
        chunks = reductions.chunks(end - start)
        with builder.code.loop("chunk", 0, chunks) as chunk:
            reductions.emit_chunk(chunk, start, end, (axis, sequence))
        reductions.late.emit(sequence, special=reductions.finishing(chunks))
