"""Processes that read a file together, and the form in which they send each other what they have read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.packing import Rows

T = TypeVar("T")
Conversion = Callable[[np.ndarray], np.ndarray]


class Team(Protocol):
    """This process among the others. All must ask for the same things in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def count(self) -> int: ...

    def each_does(self, work: Callable[[], T]) -> list[T]:
        """What the work has given in each process, by rank. If it meets an `Error` in any, all raise the first."""


def narrowed(minibatch: Minibatch) -> Minibatch:
    """In the smallest types that lose nothing. Pixels and one-hot samples would else be larger than their text."""
    return _converted(minibatch, lambda x: x.astype(np.min_scalar_type(x.max(initial=0))), _as_bytes, _as_bytes)


def widened(minibatch: Minibatch, dtype: np.dtype) -> Minibatch:
    """Undoes `narrowed`, also after a `join`. But dense samples stay bytes, since every process holds all of them."""
    return _converted(
        minibatch, lambda x: x.astype(np.int64, copy=False), lambda x: x.astype(dtype, copy=False), lambda x: x
    )


def _as_bytes(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        small = values.astype(np.uint8)
    return small if np.array_equal(small, values) and not np.signbit(values).any() else values


def _converted(minibatch: Minibatch, counts: Conversion, entries: Conversion, dense: Conversion) -> Minibatch:
    def rows(x: Rows) -> Rows:
        return Csr(counts(x.indptr), counts(x.indices), entries(x.values)) if isinstance(x, Csr) else dense(x)

    streams = {
        name: Samples(rows(x.data), None if x.lengths is None else counts(x.lengths))
        for name, x in minibatch.streams.items()
    }
    return Minibatch(streams, counts(minibatch.ids), minibatch.progress)
