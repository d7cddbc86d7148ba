"""The order in which a pass gives its sequences: chunks are shuffled, then the sequences in each window of chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from brainc.formats.data import Minibatch
from brainc.formats.packing import offsets
from brainc.formats.sequences import Indexed, join
from brainc.formats.team import with_wide_entries

_PIECE_BYTES = 1 << 22


class Chunks(Protocol):
    """Data whose parts can be read in any order."""

    path: str
    chunk_samples: list[int]  # known without reading, so it includes those that reading will leave out

    def load(self, number: int) -> Minibatch: ...


class Window(Protocol):
    """The sequences of some chunks, in memory."""

    @property
    def nbytes(self) -> int:
        """Of all of them, as `gather` gives them."""

    def __len__(self) -> int: ...

    def gather(self, chosen: np.ndarray) -> Minibatch: ...


@runtime_checkable
class CompactChunks(Chunks, Protocol):
    """Data that takes far less memory than its samples would, if it is held in a form of its own."""

    chunk_sequences: list[int]

    def hold(self, numbers: Sequence[int]) -> Window: ...


class _Loaded:
    """The window of chunks that are held apart."""

    def __init__(self, chunks: Sequence[Window]) -> None:
        self._chunks, self._firsts = chunks, offsets(np.array([len(chunk) for chunk in chunks]))
        self.nbytes = sum(chunk.nbytes for chunk in chunks)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def gather(self, chosen: np.ndarray) -> Minibatch:
        return gather_from(self._chunks.__getitem__, self._firsts, chosen)


class Bookmark(NamedTuple):
    """Of a sequence, in the endless stream of passes."""

    sweep: int  # the pass, from 0
    window: int
    offset: int


@dataclass(frozen=True)
class Shuffling:
    """The seed of a pass's order, and the window within which sequences are shuffled."""

    seed: int
    window: int
    in_samples: bool  # else `window` counts chunks


class Order:
    """Holds one window in memory, unless it is told to `keep` everything."""

    def __init__(self, chunks: Chunks, shuffling: Shuffling | None, dtype: np.dtype, *, keep: bool) -> None:
        self._chunks, self._shuffling, self._keep = chunks, shuffling, keep
        self.path, self._dtype = chunks.path, dtype
        self._held: dict[int, Window] = {}
        self._compact: dict[tuple[int, ...], Window] = {}  # the one that is held, by its chunks

    def pieces(self, start: Bookmark) -> Iterator[tuple[Bookmark, Minibatch]]:
        """The rest of a pass, in copies of a few megabytes, each with the place of its first sequence."""
        windows = self._windows(start.sweep)
        shares = offsets(np.array([sum(self._chunks.chunk_samples[k] for k in each) for each in windows]))
        shares = shares / max(shares[-1], 1)
        for number in range(start.window, len(windows)):
            place = Bookmark(start.sweep, number, start.offset if number == start.window else 0)
            yield from self._window(windows[number], place, shares[number], shares[number + 1])

    def _windows(self, sweep: int) -> list[list[int]]:
        samples, shuffling = self._chunks.chunk_samples, self._shuffling
        if shuffling is None:
            return [[k] for k in range(len(samples))]
        windows: list[list[int]] = []
        held = shuffling.window
        for k in _permutation(len(samples), shuffling.seed + sweep, 0).tolist():
            weight = samples[k] if shuffling.in_samples else 1
            if held + weight > shuffling.window or not windows:
                windows.append([])
                held = 0
            windows[-1].append(k)
            held += weight
        return windows

    def _window(
        self, numbers: list[int], start: Bookmark, before: float, after: float
    ) -> Iterator[tuple[Bookmark, Minibatch]]:
        window = self._load(tuple(sorted(numbers)))
        order = np.arange(len(window))
        if self._shuffling:
            order = _permutation(len(window), self._shuffling.seed + start.sweep, start.window + 1)
        return self._copies(window, order, start, before, after)

    def _copies(
        self, window: Window, order: np.ndarray, start: Bookmark, before: float, after: float
    ) -> Iterator[tuple[Bookmark, Minibatch]]:
        """Of those of the window's sequences that are in `order`. `before` and `after` are shares of the pass."""
        count, step = len(order), max(len(window) * _PIECE_BYTES // max(window.nbytes, 1), 1)
        for offset in range(start.offset, count, step):
            piece = window.gather(order[offset : offset + step])
            piece = with_wide_entries(piece, self._dtype)  # workers hold them as they were sent
            progress = before + (after - before) * min(offset + step, count) / count
            yield start._replace(offset=offset), replace(piece, progress=float(progress))

    def _load(self, numbers: tuple[int, ...]) -> Window:
        if isinstance(self._chunks, CompactChunks):
            if numbers not in self._compact:
                self._compact.clear()  # before the next is read
                self._compact[numbers] = self._chunks.hold(numbers)
            return self._compact[numbers]
        return self._load_apart(numbers)

    def _load_apart(self, numbers: tuple[int, ...]) -> Window:
        """Keeps those chunks of the window before that are wanted again."""
        if not self._keep:
            self._held = {k: self._held[k] for k in numbers if k in self._held}
        held, chunks = self._held, self._chunks
        for k in numbers:
            if k not in held:
                held[k] = chunks.hold([k]) if isinstance(chunks, CompactChunks) else Indexed(chunks.load(k))
        return _Loaded([held[k] for k in numbers])


def gather_from(chunk: Callable[[int], Window], firsts: np.ndarray, chosen: np.ndarray) -> Minibatch:
    """Sequences by their numbers, where those of chunk k begin at `firsts[k]`."""
    if len(firsts) == 2 or not len(chosen):
        return chunk(0).gather(chosen)
    rank = np.argsort(chosen)
    ascending = chosen[rank]
    cuts = np.searchsorted(ascending, firsts)
    needed = np.flatnonzero(np.diff(cuts)).tolist()
    parts = [chunk(k).gather(ascending[cuts[k] : cuts[k + 1]] - firsts[k]) for k in needed]
    return Indexed(join(parts)).gather(np.argsort(rank))


def _permutation(count: int, seed: int, stream: int) -> np.ndarray:
    """NumPy promises that this older generator gives the same numbers in every version, which checkpoints need."""
    return np.random.RandomState([seed & 0xFFFFFFFF, (seed >> 32) & 0xFFFFFFFF, stream]).permutation(count)
