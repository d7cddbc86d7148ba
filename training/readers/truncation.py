"""Minibatches for truncated backpropagation, packed as CNTK's `TruncatedBPTTPacker` packs them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.data import Minibatch, Samples
from brainc.formats.packing import count_rows, join_rows, slice_rows
from brainc.training.readers.order import Bookmark, Order
from brainc.training.readers.packing import Batch, ReaderPosition, RestOfPass, Slots, held_in, position_with


@dataclass
class _Held:
    """A sequence in a slot."""

    place: Bookmark
    sequence: Minibatch
    length: int
    left: int  # samples that have not been given
    latest: int = -1  # the number of its piece in the minibatch before


class Truncation:
    """Each slot strings sequences together, and gives the next `length` samples of them to every minibatch."""

    def __init__(self, order: Order, position: ReaderPosition, slots: int, length: int, path: str) -> None:
        self._count, self._length, self._path = slots, length, path
        self._slots: list[list[_Held]] = []  # made as the data reaches them
        for place, left in held_in(position):
            self._slots.append([replace(self._next(RestOfPass(order, place, None)), left=left)] if left else [])
        self._progress = 0.0

    def batches(self, cursor: RestOfPass, wanted: int | None) -> Iterator[Batch]:
        """To the end of the pass, or of the sequence that reaches the `wanted` samples, in whichever pass that is."""
        promised = sum(held.left for slot in self._slots for held in slot)
        while True:
            may_cross = wanted is not None  # one end of a pass, so that no minibatch is far larger than the data
            for number in range(self._count):
                slot = self._slots[number] if number < len(self._slots) else []
                filled = sum(held.left for held in slot)
                # CNTK takes a further sequence even if the piece is just full.
                while filled <= self._length and (wanted is None or promised < wanted):
                    if may_cross and not cursor.more():
                        cursor, may_cross = cursor.next_pass(), False
                    if not cursor.more():
                        break
                    slot.append(held := self._next(cursor))
                    filled, promised, self._progress = filled + held.left, promised + held.left, held.sequence.progress
                if not slot:  # the data has run out
                    break
                self._slots[number : number + 1] = [slot]
            if not any(self._slots):
                return
            yield self._cut(cursor)

    def _next(self, cursor: RestOfPass) -> _Held:
        place, sequence, _ = cursor.take_one()
        lengths = {name: count_rows(x.data) for name, x in sequence.streams.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{count} of `{name}`" for name, count in lengths.items())
            message = f"the sequence with id {sequence.ids[0]} cannot be truncated: its samples are {found}"
            help = "truncation needs a sample of every input at every step; `truncated = false` takes whole sequences"
            raise error(message, Span(self._path), help=help)
        length = max(lengths.values(), default=1)
        return _Held(place, sequence, length, length)

    def _cut(self, cursor: RestOfPass) -> Batch:
        pieces: list[tuple[Minibatch, int, int]] = []  # a sequence, and a range of its samples
        bounds, continued = [0], []
        for slot in self._slots:
            room = self._length
            for held in slot:
                if count := min(held.left, room):
                    begin = held.length - held.left
                    continued.append(held.latest)
                    held.latest, held.left, room = len(pieces), held.left - count, room - count
                    pieces.append((held.sequence, begin, begin + count))
            slot[:] = [held for held in slot if held.left]  # at most the last
            bounds.append(len(pieces))
        lengths = np.array([end - begin for _, begin, end in pieces], np.int64)
        streams = {
            name: Samples(join_rows([slice_rows(x.streams[name].data, i, j) for x, i, j in pieces]), lengths)
            for name in pieces[0][0].streams
        }
        minibatch = Minibatch(streams, np.array([x.ids[0] for x, _, _ in pieces], np.int64), self._progress)
        slots = Slots(bounds, continued, self._count * self._length)
        held_now = [(slot[0].place, slot[0].left) if slot else None for slot in self._slots]
        return Batch(minibatch, int(lengths.sum()), position_with(cursor, held_now), slots)
