"""The kernels of a recurrence that is linear in its state: y = slope * y + offset. See `schedule.chunks`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brainc.kernels.body.places import Coordinate, Position, lanes_at, mask_at
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Pointer, Variable
from brainc.kernels.ir.passes import loads_first
from brainc.kernels.ir.statements import Comment, Statement
from brainc.kernels.triton.forms import Emitter
from brainc.kernels.triton.tile import SEQS, lanes_along
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType
from brainc.lowering.ir.indices import unflatten
from brainc.lowering.schedule.chunks import LEAST_SLOT, Summaries, most_slots
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step

AHEAD = 4  # steps whose loads are under way together


@dataclass(frozen=True)
class _Chunk:
    """What each lane walks. Lanes that have no chunk are masked in `sequence`."""

    sequence: Coordinate
    start: Expression  # the sequence's first row
    length: Expression  # the sequence's
    number: Expression
    slots: Expression  # in each of the sequence's chunks
    steps: Expression  # in each of them but the last


class ScanEmitter(Emitter):
    """Each thread keeps the state of a few columns, and takes the steps of one chunk one after another."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._scan, self._columns = self.early[0].value, self.group.split.columns
        assert isinstance(self._scan.op, p.Scan)
        self._backwards, self._suffix = self._scan.op.backwards, "_or_drop" if self._scan.op.chooses else ""
        first = e.cast(self._program().share, DType.INDEX) * SEQS
        self._unit = self.code.define("unit", first + lanes_along("seq", "SEQS"))
        self._col = self.addresses.coordinates(None, self.early[0].offset)
        self._lanes = self._unit.lanes | lanes_at(self._col)
        self._n_rows, self._n_sequences = self.tile.count(self.axis), self.tile.count(PER_SEQUENCE)
        slots = most_slots(self._columns)
        self._slot_rows = self.code.define("slot_rows", e.larger((self._n_rows + (slots - 1)) // slots, LEAST_SLOT))

    def emit(self) -> None:
        """A unit is a slot. But the scan's own first units are the sequences, for their first chunks."""
        buffers = (*self.step.reads, *self.step.writes)
        summaries = next((self.addresses.buffer(x) for x in buffers if isinstance(x.op, Summaries)), None)
        if summaries and self.group.form is Form.CHUNKS:
            self._summarise(self._chunk(self._unit), summaries)
            return
        chunk = self._chunk(self.code.define("slot", self._unit - self._n_sequences))
        state = self._filled("state", 0)
        if summaries:  # a scan so wide that one sequence fills the GPU has none
            self._reach(chunk, state, summaries)
        self._walk(chunk, state)

    def _sequence_at(self, row: Expression, wanted: Expression) -> Expression:
        code = self.code
        code.add(Comment("find the sequence in which the slot starts"))
        found = code.mutable("seq", e.broadcast(e.number(0), row.lanes))
        left = code.mutable("left", e.where(wanted, self._n_sequences, 0))
        with code.repeat_while(e.largest_lane(left) > 1):
            half = code.define("half", left // 2)
            start = self.addresses.look_up(self.axis, "offsets", Coordinate(found + half, (wanted,)))
            code.assign(found, e.where(code.define("start", start) <= row, found + half, found))
            code.assign(left, left - half)
        return found

    def _chunk(self, slot: Expression) -> _Chunk:
        """The one that begins in a slot; or where that is negative, the first of the unit's sequence."""
        code, row = self.code, self.code.define("slot_start", slot * self._slot_rows)
        is_first, is_slot = code.define("is_first", slot < 0), code.define("is_slot", (slot > 0) & (row < self._n_rows))
        sequence = code.define("seq", e.where(is_first, self._unit, self._sequence_at(row, is_slot)))
        start, end = self.tile.bounds(self.axis, Coordinate(sequence, (code.define("seq_ok", is_first | is_slot),)))
        length = code.define("length", end - start)
        root = e.cast(e.call("sqrt", e.cast(length, DType.FLOAT)), DType.INDEX)
        slots = code.define("chunk_slots", root // self._slot_rows + 1)
        steps = code.define("chunk_steps", slots * self._slot_rows)
        behind = code.define("slots_behind", e.where(is_slot, slot - start // self._slot_rows, 0))
        number = code.define("chunk", behind // slots)
        begins = code.define("begins", (behind > 0) & e.equal(behind % slots, 0) & (number * steps < length))
        has_chunk = code.define("has_chunk", is_first | begins)
        return _Chunk(Coordinate(sequence, (has_chunk,)), start, length, number, slots, steps)

    def _each(
        self, name: str, chunk: _Chunk, count: Expression, state: Sequence[Variable], emit: Callable[[Coordinate], None]
    ) -> None:
        """A loop of `count` steps, which takes several in each turn and starts all their loads first."""
        code, turn = self.code, list[Statement]()
        count = code.define(f"{name}s", e.where(chunk.sequence.masks[0], count, 0))
        with code.loop(name, 0, e.largest_lane(count), AHEAD) as first, self.body.scope():
            with code.inside(turn):
                for ahead in range(AHEAD):
                    emit(Coordinate(first + ahead, (code.define(f"{name}_ok", count > first + ahead),)))
            loads, rest = loads_first(turn, state)
            code.extend([*loads, *rest])

    def _terms(self, chunk: _Chunk, first: Expression, step: Coordinate) -> tuple[Position, Expression, Expression]:
        """The slope and the offset, so many steps after the time `first`."""
        time = first + step.index
        index = chunk.start + chunk.length - 1 - time if self._backwards else chunk.start + time
        row = Coordinate(self.code.define("row", index), step.masks)
        self.body.know_sequence(self.axis, row, chunk.sequence)
        position = Position(row, unflatten(self.early[0].offset, self._scan.shape))
        slope, offset = (e.broadcast(self.body.value(x, position), self._lanes) for x in self._scan.inputs)
        if isinstance(step.index, Variable):  # only a turn's first step can be a sequence's first
            # There the offset is the whole value, even where the slope is infinite.
            slope = e.where(e.equal(time, 0) & e.equal(slope, slope), 0, slope)
            slope = self.code.define("slope", slope, self._scan.origin)
        return position, slope, offset

    def _in_summaries(self, slot: Expression, part: int) -> Expression:
        return slot * (2 * self._columns) + part * self._columns + self.addresses.expression(self.early[0].offset)

    def _filled(self, name: str, number: float) -> Variable:
        return self.code.mutable(name, e.broadcast(e.number(number, self._scan.dtype), self._lanes))

    def _summarise(self, chunk: _Chunk, summaries: Pointer) -> None:
        """The chunk before this one."""
        first = self.code.define("first", (chunk.number - 1) * chunk.steps)
        state = self._filled("chunk_slope", 1), self._filled("chunk_offset", 0)

        def follow(step: Coordinate) -> None:
            _, slope, offset = self._terms(chunk, first, step)
            terms = e.where(step.masks[0], slope, 1), e.where(step.masks[0], offset, 0)
            both = gpu.merge(f"follow{self._suffix}", state, terms)
            self.code.add(gpu.AssignSeveral(state, both, origin=self._scan.origin))

        self._each("step", chunk, chunk.steps, state, follow)
        for part, value in enumerate(state):
            place = self._in_summaries(self._unit, part)
            self.code.store(summaries, place, value, mask_at([chunk.sequence, *self._col]))

    def _reach(self, chunk: _Chunk, state: Variable, summaries: Pointer) -> None:
        code = self.code
        code.add(Comment("take each earlier chunk of the sequence as one step"))
        second = code.define("second_slot", chunk.start // self._slot_rows + chunk.slots)

        def skip(earlier: Coordinate) -> None:
            slot, mask = code.define("slot", second + earlier.index * chunk.slots), mask_at([earlier, *self._col])
            slope = code.define("chunk_slope", e.load(summaries, self._in_summaries(slot, 0), mask))
            offset = code.define("chunk_offset", e.load(summaries, self._in_summaries(slot, 1), mask))
            code.assign(state, e.where(earlier.masks[0], e.call(f"advance{self._suffix}", state, slope, offset), state))

        self._each("earlier_chunk", chunk, chunk.number, [state], skip)

    def _walk(self, chunk: _Chunk, state: Variable) -> None:
        first = self.code.define("first", chunk.number * chunk.steps)

        def advance(step: Coordinate) -> None:
            """Spare steps come after every real one, so whatever they give reaches no result."""
            position, slope, offset = self._terms(chunk, first, step)
            carried = e.where(e.equal(slope, 0), 0, slope * state) if self._suffix else slope * state
            self.code.assign(state, carried + offset, self._scan.origin)
            self.body.store(self._scan, position, state)

        self._each("step", chunk, e.smaller(chunk.steps, chunk.length - first), [state], advance)
