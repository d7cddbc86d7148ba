"""The frames that walk along each sequence in order: a linear recurrence, and the running sum of a `Where`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.members import Members
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.kernel import Lengths
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, DType
from brainc.lowering.schedule.groups import Member
from brainc.lowering.schedule.steps import Step
from brainc.lowering.sequences import axis_of


def first_sequence_from(
    builder: Builder, axis: Axis, weight: Expression, low: Expression, high: Expression
) -> Expression:
    """The first from `low` up to `high` with that weight before it. A row weighs 1, and a sequence 1 more."""
    code, weight = builder.code, builder.code.define("weight", weight)
    low, high = code.mutable("low", low), code.mutable("high", high)
    with code.repeat_while(low < high):
        middle = code.define("middle", (low + high) // 2)
        is_before = code.define("is_before", builder.first_row(axis, middle) + middle < weight)
        code.assign(low, e.where(is_before, middle + 1, low))
        code.assign(high, e.where(is_before, high, middle))
    return low


class SequenceFinder:
    """Follows rows that come in order, and knows the sequence of each without a table of them all."""

    def __init__(self, builder: Builder, axis: Axis, first_row: Expression) -> None:
        self._builder, self._axis, code = builder, axis, builder.code
        low, high = builder.rows(axis.parent if axis.entries else PER_SEQUENCE)
        self._sequence, high = code.mutable("sequence", low), code.mutable("high", high)
        with code.repeat_while(self._sequence < high):
            middle = code.define("middle", (self._sequence + high) // 2)
            has_ended = code.define("has_ended", builder.first_row(axis, middle + 1) <= first_row)
            code.assign(self._sequence, e.where(has_ended, middle + 1, self._sequence))
            code.assign(high, e.where(has_ended, high, middle))

    @classmethod
    def if_needed(cls, builder: Builder, step: Step, first_row: Expression) -> SequenceFinder | None:
        axis = step.group.axis
        for value in step.values if axis not in (None, PER_SEQUENCE, RUNNING) else ():
            is_spread = isinstance(value.op, p.Spread) and value.inputs[0].axis is not None
            if axis and value.axis == axis and (is_spread or value.op == p.Table("sequence")):
                return cls(builder, axis, first_row)
        return None

    def go_to(self, body: Body, row: Coordinate) -> None:
        code = self._builder.code
        with code.repeat_while(self._builder.first_row(self._axis, self._sequence + 1) <= row.index):
            code.assign(self._sequence, self._sequence + 1)
        body.know_sequence(self._axis, row, Coordinate(code.define("sequence", self._sequence)))


@contextmanager
def each_sequence(builder: Builder, axis: Axis, work: Operand) -> Iterator[tuple[Coordinate, Expression, Expression]]:
    """Opens a loop that gives a sequence and its bounds. A row takes `work` operations, and threads get equal rows."""
    code = builder.code
    low, high = builder.rows(axis.parent if axis.entries else PER_SEQUENCE)
    first_row, end_row = builder.rows(axis)
    weight = code.define("weight", end_row - first_row + (high - low))
    with builder.parallel(builder.workers_for(weight * work, high - low)) as share:
        first, last = (first_sequence_from(builder, axis, first_row + low + x, low, high) for x in share.of(weight))
        with code.loop("sequence", first, last) as sequence:
            start, end = (builder.first_row(axis, sequence + ahead) for ahead in (0, 1))
            yield Coordinate(sequence), code.define("start", start), code.define("end", end)


class _Following:
    """One step of a scan. The state is the result's previous row, which is still in the cache."""

    def __init__(self, body: Body, previous: Coordinate) -> None:
        self._body, self._previous = body, previous

    def before_pass(self, member: Member, at: Callable[[], Position]) -> None:
        pass

    def emit(self, member: Member, position: Position) -> Expression:
        value, body = member.value, self._body
        assert isinstance(value.op, p.Scan)
        slope, offset = (body.value(x, position) for x in value.inputs)
        # The first step's offset is its whole value, even where its slope is infinite.
        carried = slope * body.load(value, Position(self._previous, position.index))
        carried = e.where(self._previous.masks[0] | e.call("ne", slope, slope), carried, 0)
        return body.define(value, (e.where(e.equal(slope, 0), 0, carried) if value.op.chooses else carried) + offset)


def emit_scan(builder: Builder, step: Step) -> None:
    (member,), axis, code = step.group.members.values(), step.group.axis, builder.code
    assert axis is not None and isinstance(member.value.op, p.Scan)
    backwards, body = member.value.op.backwards, Body(builder.addresses, step.reads, branches=True)
    members = Members(builder, body, step, [member])
    with (
        each_sequence(builder, axis, members.work) as (sequence, start, end),
        code.loop("time", 0, end - start) as time,
    ):
        row = Coordinate(code.define("row", end - 1 - time if backwards else start + time))
        previous = code.define("previous", row.index + 1 if backwards else row.index - 1)
        body.know_sequence(axis, row, sequence)
        members.emit(row, special=_Following(body, Coordinate(previous, (code.define("has_begun", time > 0),))))


def emit_where(builder: Builder, step: Step) -> None:
    (member,), axis, code = step.group.members.values(), step.group.axis, builder.code
    value, body = member.value, Body(builder.addresses, step.reads, branches=True)
    assert axis is not None and isinstance(value.op, p.Compact)
    with each_sequence(builder, axis, 16 * member.reads.work) as (sequence, start, end):
        total, emitted = code.mutable("total", e.number(0, DType.DOUBLE)), code.mutable("emitted", 0)
        with code.loop("row", start, end) as row:
            position = Position(Coordinate(row), ())
            body.know_sequence(axis, Coordinate(row), sequence)
            code.assign(total, total + e.cast(body.value(value.inputs[0], position), DType.DOUBLE), value.origin)
            due = code.define("due", e.call("ceil", e.larger(total * (1 - value.op.epsilon), total - p.COMPACT_SLACK)))
            due = code.define("due", e.where(due > 0, e.where(due < p.COMPACT_CEILING, due, p.COMPACT_CEILING), 0))
            code.assign(emitted, e.larger(emitted, e.cast(due, DType.INDEX)))  # a negative weight takes nothing back
            body.store(value, position, emitted)
        code.store(code.pointer(Lengths(), "lengths"), sequence.index, emitted)


def emit_emitted_rows(builder: Builder, step: Step) -> None:
    """The row that each step of a `Where` comes from, by one walk along the counts in place of a search for each."""
    (value,), code, body = step.group.members, builder.code, Body(builder.addresses, step.reads, branches=True)
    counts, axis = value.inputs[0], axis_of(value)
    with each_sequence(builder, axis_of(counts), 8) as (sequence, start, end):
        first, stop = (code.define("bound", builder.first_row(axis, sequence.index + ahead)) for ahead in (0, 1))
        place = code.mutable("place", first)
        with code.loop("row", start, end) as row, code.when(place < stop):
            # A row that emits nothing writes too, which spares a branch. The next that emits writes over it.
            body.store(value, Position(Coordinate(place), ()), row)
            after = code.define("after", first + body.value(counts, Position(Coordinate(row), ())))
            with code.loop("again", place + 1, after) as again:
                body.store(value, Position(Coordinate(again), ()), row)
            code.assign(place, after)
