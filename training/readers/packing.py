"""Minibatches from the sequences of a pass: whole ones up to a number of samples, or cut for truncated training."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import error
from brainc.formats.data import Minibatch
from brainc.formats.packing import offsets
from brainc.formats.sequences import Indexed, join, sizes
from brainc.training.readers.order import Bookmark, Order

# A `Bookmark`, as whole numbers that JSON can hold. After it come four for each slot of the minibatch, while
# any slot holds a sequence: that sequence's place, and how many of its samples are left.
ReaderPosition = Sequence[int]
START: ReaderPosition = (0, 0, 0)
_IDLE = (0, 0, 0, 0)  # in a position, a slot that holds nothing


class Slots(NamedTuple):
    """How the sequences of a truncated minibatch, which are pieces of the data's, lie in its slots."""

    bounds: list[int]  # slot k has those from `bounds[k]` up to `bounds[k + 1]`
    continued: list[int]  # for each, the one of the minibatch before that it goes on with, or -1
    room: int  # for samples, in all slots together


class Batch(NamedTuple):
    """A minibatch, with the reader's position after it."""

    minibatch: Minibatch  # its `progress` is the share of the pass
    samples: int
    position: ReaderPosition  # just after it; the first number counts the passes that are complete
    slots: Slots | None = None  # if it is truncated
    columns: int = 0  # the samples that CNTK takes it for, if its reader does not pack as `columns` says


class RestOfPass:
    """The sequences from a place to the end of its pass."""

    def __init__(self, order: Order, place: Bookmark, counted: str | None) -> None:
        self._order = order
        self._pieces, self._counted, self._first = order.pieces(place), counted, place
        self._piece = Indexed(Minibatch({}, np.zeros(0, np.int64), 0.0))
        self._bounds, self._used, self._progress = [0], 0, 0.0

    def more(self) -> bool:
        if self._used + 1 == len(self._bounds):
            if (found := next(self._pieces, None)) is None:
                return False
            self._progress = self._piece.minibatch.progress
            self._first, self._piece, self._used = found[0], Indexed(found[1]), 0
            self._bounds = offsets(sizes(found[1], self._counted)).tolist()
        return True

    def left_in_piece(self) -> int:
        return len(self._bounds) - 1 - self._used

    def next_pass(self) -> RestOfPass:
        return RestOfPass(self._order, Bookmark(self._first.sweep + 1, 0, 0), self._counted)

    def place(self) -> Bookmark:
        """Of the next sequence, which may be in the next pass."""
        return self.end() if self.more() else Bookmark(self._first.sweep + 1, 0, 0)

    def end(self) -> Bookmark:
        """Just after the last sequence that was taken, in the same pass."""
        return Bookmark(*self.position())

    def position(self) -> tuple[int, int, int]:
        """The same, as plain numbers."""
        sweep, window, offset = self._first
        return sweep, window, offset + self._used

    def fitting(self, room: int, wanted: int | None) -> int:
        """How many of this piece's next sequences fit, up to the one that reaches the `wanted` samples."""
        bounds, used = self._bounds, self._used
        count = bisect_right(bounds, bounds[used] + room, used) - 1
        if wanted is not None and bounds[used] + wanted < bounds[count]:
            count = bisect_left(bounds, bounds[used] + wanted, used)
        return count - used

    def take(self, count: int) -> tuple[Minibatch, int]:
        begin, self._used = self._used, self._used + count
        step = (self._piece.minibatch.progress - self._progress) / (len(self._bounds) - 1)
        taken = self._piece.take(begin, self._used, self._progress + step * self._used)
        return taken, self._bounds[self._used] - self._bounds[begin]

    def take_one(self) -> tuple[Bookmark, Minibatch, int]:
        """The next sequence, with its place and its length. It is missing only if a position is of other data."""
        place = self.place()
        if not self.more():
            help = "the data has changed since the checkpoint was written; train from the start with `makeMode=false`"
            raise error(f"{self._order.path} no longer has the sequence at which reading stopped", help=help)
        return place, *self.take(1)


def position_with(cursor: RestOfPass, held: Sequence[tuple[Bookmark, int] | None]) -> ReaderPosition:
    """While slots hold sequences, each from some place and with so many samples left."""
    if not any(held):
        return tuple(cursor.place())
    return (*cursor.end(), *(number for each in held for number in ((*each[0], each[1]) if each else _IDLE)))


def held_in(position: ReaderPosition) -> Iterator[tuple[Bookmark, int]]:
    """Undoes `position_with`. A slot that holds nothing has no samples left."""
    for at in range(len(START), len(position), len(_IDLE)):
        *place, left = position[at : at + len(_IDLE)]
        yield Bookmark(*place), left


def whole(cursor: RestOfPass, size: int, wanted: int | None) -> Iterator[Batch]:
    """To the end of the pass, or to the sequence that reaches the `wanted` samples."""
    while (wanted is None or wanted > 0) and cursor.more():
        count = cursor.fitting(size, wanted) or 1
        is_within = count < cursor.left_in_piece()
        minibatch, held = cursor.take(count) if is_within else _across_pieces(cursor, size, wanted)
        wanted = None if wanted is None else wanted - held
        yield Batch(minibatch, held, cursor.position() if is_within else tuple(cursor.place()))


def _across_pieces(cursor: RestOfPass, size: int, wanted: int | None) -> tuple[Minibatch, int]:
    parts: list[Minibatch] = []
    held = 0
    while held < size and (wanted is None or held < wanted) and cursor.more():
        count = cursor.fitting(size - held, None if wanted is None else wanted - held)
        if parts and not count:
            break
        part, samples = cursor.take(max(count, 1))
        parts.append(part)
        held += samples
    return join(parts), held


def only_full(packed: Iterator[tuple[Batch, int]], size: int) -> Iterator[tuple[Batch, int]]:
    """Leaves out short minibatches but for a first one. Their samples count as read with the minibatch before."""
    before = next(packed, None)
    if before is None:
        return
    for batch, sweep in packed:
        if batch.samples < size:
            before = before[0]._replace(samples=before[0].samples + batch.samples, position=batch.position), before[1]
        else:
            yield before
            before = batch, sweep
    yield before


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
