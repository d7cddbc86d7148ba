"""Minibatches from the sequences of a pass: whole ones up to a number of samples, or cut for truncated training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.data import Minibatch, Samples
from brainc.formats.packing import count_rows, join_rows, offsets, slice_rows
from brainc.formats.sequences import Indexed, join, sizes
from brainc.training.readers.order import Bookmark, Order

# A `Bookmark`, as whole numbers that JSON can hold. After it come four for each slot of a truncated minibatch, while
# any slot is in the middle of a sequence: that sequence's place, and how many of its samples have been given.
ReaderPosition = Sequence[int]
START: ReaderPosition = (0, 0, 0)
_IDLE = (0, 0, 0, 0)


@dataclass(frozen=True)
class Batch:
    """A minibatch, with the reader's position after it."""

    minibatch: Minibatch  # its `progress` is the share of the pass
    samples: int
    position: ReaderPosition  # just after it; the first number counts the passes that are complete
    starts: np.ndarray | None = None  # if truncated: whether each slot begins a sequence (or is empty)


class RestOfPass:
    """The sequences from a place to the end of its pass."""

    def __init__(self, order: Order, place: Bookmark, counted: str | None) -> None:
        self._pieces, self._counted, self._first = order.pieces(place), counted, place
        self._piece = Indexed(Minibatch({}, np.zeros(0, np.int64), 0.0))
        self._bounds, self._used, self._progress = np.zeros(1, np.int64), 0, 0.0

    def more(self) -> bool:
        if self._used == len(self._piece):
            if (found := next(self._pieces, None)) is None:
                return False
            self._progress = self._piece.minibatch.progress
            self._first, self._piece, self._used = found[0], Indexed(found[1]), 0
            self._bounds = offsets(sizes(found[1], self._counted))
        return True

    def place(self) -> Bookmark:
        """Of the next sequence, which may be in the next pass."""
        return self.end() if self.more() else Bookmark(self._first.sweep + 1, 0, 0)

    def end(self) -> Bookmark:
        """Just after the last sequence that was taken, in the same pass."""
        return self._first._replace(offset=self._first.offset + self._used)

    def fitting(self, room: int, wanted: int | None) -> int:
        """How many of this piece's next sequences fit, up to the one that reaches the `wanted` samples."""
        done = int(self._bounds[self._used])
        count = int(self._bounds.searchsorted(min(done + room, int(self._bounds[-1])), "right")) - 1
        if wanted is not None and done + wanted < self._bounds[count]:
            count = int(self._bounds.searchsorted(done + wanted, "left"))
        return count - self._used

    def take(self, count: int) -> tuple[Minibatch, int]:
        begin, self._used = self._used, self._used + count
        taken = self._piece.take(begin, self._used)
        progress = self._progress + (taken.progress - self._progress) * self._used / len(self._piece)
        return Minibatch(taken.streams, taken.ids, progress), int(self._bounds[self._used] - self._bounds[begin])


def whole(cursor: RestOfPass, size: int, wanted: int | None) -> Iterator[Batch]:
    """To the end of the pass, or to the sequence that reaches the `wanted` samples."""
    while (wanted is None or wanted > 0) and cursor.more():
        parts: list[Minibatch] = []
        held = 0
        while held < size and (wanted is None or held < wanted) and cursor.more():
            count = cursor.fitting(size - held, None if wanted is None else wanted - held)
            if parts and not count:
                break
            part, samples = cursor.take(max(count, 1))
            parts.append(part)
            held += samples
        wanted = None if wanted is None else wanted - held
        yield Batch(join(parts), held, tuple(cursor.place()))


@dataclass
class _Slot:
    place: Bookmark
    sequence: Minibatch
    length: int
    given: int = 0


class Truncation:
    """Each slot gives a sequence in parts of `length` samples, and then takes the next sequence that is free."""

    def __init__(self, order: Order, position: ReaderPosition, slots: int, length: int, path: str) -> None:
        self._length, self._path = length, path
        self._slots: list[_Slot | None] = []
        for at in range(len(START), len(position), len(_IDLE)):
            *place, given = position[at : at + len(_IDLE)]
            self._slots.append(
                replace(self._next(RestOfPass(order, Bookmark(*place), None)), given=given) if given else None
            )
        self._slots += [None] * (slots - len(self._slots))

    def batches(self, cursor: RestOfPass, wanted: int | None) -> Iterator[Batch]:
        """Sequences that were begun are finished, so that no state is carried into the next pass or epoch."""
        promised = sum(slot.length - slot.given for slot in self._slots if slot)
        progress = 0.0
        while True:
            for k, slot in enumerate(self._slots):
                if slot is None and (wanted is None or promised < wanted) and cursor.more():
                    self._slots[k] = slot = self._next(cursor)
                    promised, progress = promised + slot.length, slot.sequence.progress
            if not any(self._slots):
                return
            yield self._cut(cursor, progress)

    def _next(self, cursor: RestOfPass) -> _Slot:
        place = cursor.place()
        if not cursor.more():
            help = "the data has changed since the checkpoint was written; train from the start with `makeMode=false`"
            raise error(f"{self._path} no longer has the sequence at which reading stopped", help=help)
        sequence = cursor.take(1)[0]
        lengths = {name: count_rows(x.data) for name, x in sequence.streams.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{count} of `{name}`" for name, count in lengths.items())
            message = f"the sequence with id {sequence.ids[0]} cannot be truncated: its samples are {found}"
            raise error(message, Span(self._path), help="truncation needs a sample of every input at every step")
        return _Slot(place, sequence, max(lengths.values(), default=1))

    def _cut(self, cursor: RestOfPass, progress: float) -> Batch:
        slots = self._slots
        lengths = np.array([min(s.length - s.given, self._length) if s else 0 for s in slots], np.int64)
        live = [(slot, int(count)) for slot, count in zip(slots, lengths, strict=True) if slot]
        streams = {}
        for name in live[0][0].sequence.streams:
            rows = [slice_rows(s.sequence.streams[name].data, s.given, s.given + count) for s, count in live]
            streams[name] = Samples(join_rows(rows), lengths)
        ids = np.array([slot.sequence.ids[0] if slot else -1 for slot in slots], np.int64)
        starts = np.array([not slot or not slot.given for slot in slots])
        for slot, count in live:
            slot.given += count
        self._slots = slots = [slot if slot and slot.given < slot.length else None for slot in slots]
        pending = [n for slot in slots for n in ((*slot.place, slot.given) if slot else _IDLE)] if any(slots) else []
        place = cursor.end() if pending else cursor.place()
        return Batch(Minibatch(streams, ids, progress), int(lengths.sum()), (*place, *pending), starts)


def columns(lengths: Sequence[int]) -> int:
    """The samples that CNTK takes a minibatch for, gaps included: it puts each sequence in the first row with room."""
    width = max(lengths, default=0)
    if min(lengths, default=0) == width:
        return width * len(lengths)
    rows, rooms = 0, list[int]()  # of the rows that are not yet too full for any sequence
    shortest = min(filter(None, lengths))
    for length in filter(None, lengths):
        row = next((row for row, room in enumerate(rooms) if room >= length), len(rooms))
        if row == len(rooms):
            rows += 1
            rooms.append(width)
        rooms[row] -= length
        if rooms[row] < shortest:
            del rooms[row]
    return width * rows
