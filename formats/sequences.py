"""Choosing and joining whole sequences of a minibatch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.packing import Rows, counting, has_single_entries, join_samples, offsets, slice_rows


class Indexed:
    """A minibatch with the first row of each sequence, so that choosing some costs only what they hold."""

    def __init__(self, minibatch: Minibatch) -> None:
        self.minibatch = minibatch
        self._firsts = {name: offsets(x.lengths) for name, x in minibatch.streams.items() if x.lengths is not None}

    def __len__(self) -> int:
        return len(self.minibatch.ids)

    @cached_property
    def nbytes(self) -> int:
        rows = [x.data for x in self.minibatch.streams.values()]
        arrays = [a for x in rows for a in ((x.indptr, x.indices, x.values) if isinstance(x, Csr) else (x,))]
        return self.minibatch.ids.nbytes + sum(array.nbytes for array in arrays)

    def take(self, begin: int, end: int, progress: float | None = None) -> Minibatch:
        """A range of sequences, as views."""
        streams, whole = {}, self.minibatch
        for name, data, lengths, firsts, is_one_hot in self._streams:
            start, stop = (begin, end) if lengths is None else (firsts.item(begin), firsts.item(end))
            if is_one_hot:
                rows: Rows = Csr(data.indptr[: stop - start + 1], data.indices[start:stop], data.values[start:stop])
            else:
                rows = slice_rows(data, start, stop)
            streams[name] = Samples(rows, None if lengths is None else lengths[begin:end])
        return Minibatch(streams, whole.ids[begin:end], whole.progress if progress is None else progress)

    @cached_property
    def _streams(self) -> list[tuple[str, Any, np.ndarray | None, Any, bool]]:
        """Each with its rows, its lengths, its sequences' first rows, and whether every row has one entry."""
        streams = self.minibatch.streams.items()
        return [(name, x.data, x.lengths, self._firsts.get(name), has_single_entries(x.data)) for name, x in streams]

    def gather(self, chosen: np.ndarray) -> Minibatch:
        """A copy of the sequences at those places, in that order."""
        streams = {}
        for name, data, all_lengths, firsts, is_one_hot in self._streams:
            lengths = None if all_lengths is None else all_lengths[chosen]
            places = chosen if lengths is None else runs(firsts[chosen], lengths)
            if is_one_hot:
                rows: Rows = Csr(counting(len(places)), data.indices.take(places), data.values.take(places))
            else:
                rows = _gather_rows(data, places)
            streams[name] = Samples(rows, lengths)
        return Minibatch(streams, self.minibatch.ids[chosen], self.minibatch.progress)


def take(minibatch: Minibatch, begin: int, end: int) -> Minibatch:
    """Sequences `begin` up to `end`, which may be none."""
    return Indexed(minibatch).take(begin, end)


def join(parts: Sequence[Minibatch]) -> Minibatch:
    if len(parts) == 1:
        return parts[0]
    streams = {name: join_samples([part.streams[name] for part in parts]) for name in parts[0].streams}
    return Minibatch(streams, np.concatenate([part.ids for part in parts]), parts[-1].progress)


def sizes(minibatch: Minibatch, counted: str | None = None) -> np.ndarray:
    """The length of each sequence: that of its longest stream, or of the one that is `counted`."""
    streams = minibatch.streams.values() if counted is None else [minibatch.streams[counted]]
    lengths = [x.lengths for x in streams if x.lengths is not None]
    return np.max([np.ones(len(minibatch.ids), np.int64), *lengths], axis=0)


def runs(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from each `firsts[i]` on."""
    bounds = offsets(counts)
    return np.arange(bounds[-1]) + np.repeat(firsts - bounds[:-1], counts)


def _gather_rows(rows: Rows, chosen: np.ndarray) -> Rows:
    if not isinstance(rows, Csr):
        return rows.take(chosen, axis=0)
    firsts = rows.indptr[chosen]
    counts = rows.indptr[chosen + 1] - firsts
    entries = runs(firsts, counts)
    return Csr(offsets(counts), rows.indices[entries], rows.values[entries])
