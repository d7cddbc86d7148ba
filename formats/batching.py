"""Minibatches of a chosen size, from readers that each give sequences in pieces of their own size."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span
from brainc.formats.data import Minibatch, Samples
from brainc.formats.files import counted, listing
from brainc.formats.packing import join_samples, slice_rows

Pieces = Generator[Minibatch, None, None]


@dataclass(frozen=True)
class FileReader:
    """Some of the inputs, from one file."""

    path: str
    names: tuple[str, ...]
    pieces: Callable[[], Pieces]  # a new pass over whole sequences; it gives at least one piece, which may be empty
    count: int | None = None  # of sequences, if it is known without a pass
    has_ids: bool = False
    advice: str = ""  # for when it has another number of sequences than the rest


class JoinedInputs:
    """The inputs of a network, joined by the position of each sequence in its file."""

    def __init__(self, readers: Sequence[FileReader]) -> None:
        self._readers = sorted(readers, key=lambda reader: not reader.has_ids)  # the first one names the sequences
        known = [(reader, reader.count) for reader in readers if reader.count is not None]
        if len({count for _, count in known}) > 1:
            raise _unequal(known)

    def minibatches(self, max_samples: int | None) -> Iterator[Minibatch]:
        """One pass in file order. A sequence counts as its longest stream, and is never split."""
        if not self._readers:
            yield Minibatch({}, np.zeros(0, np.int64), 1.0)
            return
        parts: list[Minibatch] = []
        held = sequences = 0
        with closing(self._joined()) as pieces:
            for cursor in _cursors(pieces):
                ends = np.cumsum(_sizes(cursor.piece))
                used = 0
                while max_samples is not None and cursor.left:
                    fitting = int(np.searchsorted(ends, used + max_samples - held, "right")) - cursor.position
                    fitting = max(fitting, 0 if sequences else 1)
                    if fitting == cursor.left:
                        break
                    yield _join([*parts, cursor.take(fitting)])
                    parts, held, sequences = [], 0, 0
                    used = int(ends[cursor.position - 1]) if cursor.position else 0
                held += int(ends[-1]) - used if len(ends) else 0
                sequences += cursor.left
                parts.append(cursor.take(cursor.left))
        last = replace(_join(parts), progress=1.0)
        parts.clear()
        yield last

    def _joined(self) -> Pieces:
        """Pieces that hold the same sequences of every reader."""
        with ExitStack() as stack:
            passes = [_cursors(stack.enter_context(closing(reader.pieces()))) for reader in self._readers]
            cursors = [next(each) for each in passes]
            done = 0
            while True:
                count = min(cursor.left for cursor in cursors)
                parts = [cursor.take(count) for cursor in cursors]
                yield replace(parts[0], streams={name: s for part in parts for name, s in part.streams.items()})
                done += count
                cursors = [
                    cursor if cursor.left else next((later for later in rest if later.left), cursor)
                    for cursor, rest in zip(cursors, passes, strict=True)
                ]
                if not all(cursor.left for cursor in cursors):
                    break
            counts = [
                done + c.left + sum(later.left for later in rest) for c, rest in zip(cursors, passes, strict=True)
            ]
            if len(set(counts)) > 1:
                raise _unequal(list(zip(self._readers, counts, strict=True)))


class _Cursor:
    """Hands out the sequences of a piece from the front, at a cost that depends only on what is taken."""

    def __init__(self, piece: Minibatch, progress_before: float) -> None:
        self.piece = piece
        self.position = 0
        self._progress_before = progress_before
        self._rows = dict.fromkeys(piece.streams, 0)

    @property
    def left(self) -> int:
        return len(self.piece.ids) - self.position

    def take(self, count: int) -> Minibatch:
        chosen = slice(self.position, self.position + count)
        self.position += count
        streams = {}
        for name, samples in self.piece.streams.items():
            lengths = None if samples.lengths is None else samples.lengths[chosen]
            start = self._rows[name]
            self._rows[name] += count if lengths is None else int(lengths.sum())
            streams[name] = Samples(slice_rows(samples.data, start, self._rows[name]), lengths)
        share = self.position / max(len(self.piece.ids), 1)
        progress = self._progress_before + share * (self.piece.progress - self._progress_before)
        return Minibatch(streams, self.piece.ids[chosen], min(progress, 1.0))


def _cursors(pieces: Pieces) -> Iterator[_Cursor]:
    progress = 0.0
    for piece in pieces:
        yield _Cursor(piece, progress)
        progress = piece.progress


def _sizes(piece: Minibatch) -> np.ndarray:
    ones = np.ones(len(piece.ids), np.int64)
    return np.max([ones if samples.lengths is None else samples.lengths for samples in piece.streams.values()], axis=0)


def _join(parts: Sequence[Minibatch]) -> Minibatch:
    streams = {name: join_samples([part.streams[name] for part in parts]) for name in parts[0].streams}
    return Minibatch(streams, np.concatenate([part.ids for part in parts]), parts[-1].progress)


def _unequal(counts: Sequence[tuple[FileReader, int]]) -> Error:
    first, first_count = counts[0]
    other, other_count = next((reader, count) for reader, count in counts if count != first_count)
    larger = first if first_count > other_count else other
    return Error(
        Diagnostic(
            f"the inputs differ in their number of sequences: {counted(first_count, 'sequence')} of "
            f"{listing(first.names)} in {first.path}, but {other_count} of {listing(other.names)} in {other.path}",
            Span(other.path),
            notes=("inputs are joined by position: the first sequence of each, then the second, and so on",),
            help=larger.advice or "give every input the same sequences, in the same order",
        )
    )
