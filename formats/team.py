"""Processes that read a file together, and the form in which they send each other what they have read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.packing import Rows, counting, has_single_entries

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
    """To send, in the smallest types that lose nothing. Pixels and words would else be larger than their text."""

    def rows(x: Rows) -> Rows:
        if not isinstance(x, Csr):
            return _as_bytes(x)
        indptr = x.indptr[:0] if has_single_entries(x) else x.indptr
        return Csr(_smallest(indptr), _smallest(x.indices), _as_bytes(x.values))

    return _converted(minibatch, _smallest, rows)


def received(minibatch: Minibatch) -> Minibatch:
    """Undoes `narrowed`, but for the samples themselves: every process holds all of them, so they stay small."""

    def rows(x: Rows) -> Rows:
        if not isinstance(x, Csr):
            return x
        return Csr(x.indptr.astype(np.int64) if len(x.indptr) else counting(len(x.indices)), x.indices, x.values)

    return _converted(minibatch, lambda x: x.astype(np.int64), rows)


def with_wide_entries(minibatch: Minibatch, dtype: np.dtype) -> Minibatch:
    """Sparse samples in their usual types again."""

    def rows(x: Rows) -> Rows:
        if not isinstance(x, Csr):
            return x
        return Csr(x.indptr, x.indices.astype(np.int64, copy=False), x.values.astype(dtype, copy=False))

    return _converted(minibatch, lambda x: x, rows)


def _smallest(counts: np.ndarray) -> np.ndarray:
    largest = counts.max(initial=0)
    return counts.astype(np.min_scalar_type(largest)) if largest < 2**32 else counts


def _as_bytes(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        small = values.astype(np.uint8)
    return small if np.array_equal(small, values) and not np.signbit(values).any() else values


def _converted(minibatch: Minibatch, counts: Conversion, rows: Callable[[Rows], Rows]) -> Minibatch:
    streams = {
        name: Samples(rows(x.data), None if x.lengths is None else counts(x.lengths))
        for name, x in minibatch.streams.items()
    }
    return Minibatch(streams, counts(minibatch.ids), minibatch.progress)
