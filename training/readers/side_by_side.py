"""Minibatches of a number of whole sequences, packed as CNTK's `HTKMLFReader` packs its utterances."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from brainc.formats.data import Minibatch
from brainc.formats.sequences import join
from brainc.training.readers.order import Bookmark, Order
from brainc.training.readers.packing import Batch, ReaderPosition, RestOfPass, held_in, position_with


class _Waiting(NamedTuple):
    place: Bookmark
    sequence: Minibatch
    length: int


class SideBySide:
    """A sequence waits in each slot. A minibatch takes them all, and those after them that fit behind a shorter one."""

    def __init__(self, order: Order, position: ReaderPosition, slots: int, counted: str | None) -> None:
        self._count = slots
        self._slots = [_next(RestOfPass(order, at, counted)) if left else None for at, left in held_in(position)]

    def batches(self, cursor: RestOfPass, wanted: int | None) -> Iterator[Batch]:
        """To the end of the pass, or of the sequence that reaches the `wanted` samples, in whichever pass that is."""
        slots, progress = self._slots, 0.0
        promised, may_cross = sum(waiting.length for waiting in slots if waiting), wanted is not None

        def draw() -> _Waiting | None:
            nonlocal cursor, promised, may_cross, progress
            if wanted is not None and promised >= wanted:
                return None
            if may_cross and not cursor.more():
                cursor, may_cross = cursor.next_pass(), False
            if not cursor.more():
                return None
            waiting = _next(cursor)
            promised, progress = promised + waiting.length, waiting.sequence.progress
            return waiting

        slots[:] = [waiting or draw() for waiting in slots]
        while len(slots) < self._count and (waiting := draw()):
            slots.append(waiting)
        while rows := [[waiting] for waiting in slots if waiting]:
            may_cross = wanted is not None  # one end of a pass, so that no minibatch is far larger than the data
            width = max(row[0].length for row in rows)
            rooms = [width - row[0].length for row in rows]
            slots[:] = [draw() for _ in slots]
            for slot in range(len(slots)):
                while (waiting := slots[slot]) and waiting.length < max(rooms):
                    row = next(row for row, room in enumerate(rooms) if waiting.length < room)
                    rows[row].append(waiting)
                    rooms[row] -= waiting.length
                    slots[slot] = draw()
            taken = [waiting for row in rows for waiting in row]
            minibatch = replace(join([waiting.sequence for waiting in taken]), progress=progress)
            held = [(waiting.place, waiting.length) if waiting else None for waiting in slots]
            yield Batch(minibatch, sum(waiting.length for waiting in taken), position_with(cursor, held))


def _next(cursor: RestOfPass) -> _Waiting:
    return _Waiting(*cursor.take_one())
