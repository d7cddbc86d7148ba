"""Choosing and joining whole sequences of a minibatch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.packing import Rows, join_samples, offsets, slice_rows


class Indexed:
    """A minibatch with the first row of each sequence, so that choosing some costs only what they hold."""

    def __init__(self, minibatch: Minibatch) -> None:
        self.minibatch = minibatch
        self._firsts = {name: offsets(x.lengths) for name, x in minibatch.streams.items() if x.lengths is not None}

    def __len__(self) -> int:
        return len(self.minibatch.ids)

    def take(self, begin: int, end: int, progress: float | None = None) -> Minibatch:
        """A range of sequences, as views."""
        streams = {}
        for name, x in self.minibatch.streams.items():
            if x.lengths is None:
                streams[name] = Samples(slice_rows(x.data, begin, end))
            else:
                firsts = self._firsts[name]
                streams[name] = Samples(slice_rows(x.data, firsts.item(begin), firsts.item(end)), x.lengths[begin:end])
        return Minibatch(
            streams, self.minibatch.ids[begin:end], self.minibatch.progress if progress is None else progress
        )

    def gather(self, chosen: np.ndarray) -> Minibatch:
        """A copy of the sequences at those places, in that order."""
        streams = {}
        for name, x in self.minibatch.streams.items():
            if x.lengths is None:
                streams[name] = Samples(_gather_rows(x.data, chosen))
            else:
                lengths = x.lengths[chosen]
                streams[name] = Samples(_gather_rows(x.data, _runs(self._firsts[name][chosen], lengths)), lengths)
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


def _runs(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from each `firsts[i]` on."""
    bounds = offsets(counts)
    return np.arange(bounds[-1]) + np.repeat(firsts - bounds[:-1], counts)


def _gather_rows(rows: Rows, chosen: np.ndarray) -> Rows:
    if not isinstance(rows, Csr):
        return rows.take(chosen, axis=0)
    firsts = rows.indptr[chosen]
    counts = rows.indptr[chosen + 1] - firsts
    if (counts == 1).all():  # words and classes
        return Csr(np.arange(len(chosen) + 1), rows.indices[firsts], rows.values[firsts])
    entries = _runs(firsts, counts)
    return Csr(offsets(counts), rows.indices[entries], rows.values[entries])
