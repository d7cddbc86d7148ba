"""Cutting and joining packed samples, dense or sparse."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from brainc.formats.data import Csr, Samples

Rows = np.ndarray | Csr


def offsets(counts: np.ndarray) -> np.ndarray:
    """Where each of the consecutive runs starts, and where the last one ends."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def count_rows(rows: Rows) -> int:
    return len(rows.indptr) - 1 if isinstance(rows, Csr) else len(rows)


def has_single_entries(rows: Rows) -> bool:
    """As words and classes have. Any stretch of such rows then has the same `indptr` as the first ones."""
    if not isinstance(rows, Csr) or len(rows.indices) != len(rows.indptr) - 1:
        return False
    return bool((rows.indptr[1:] > rows.indptr[:-1]).all())


@lru_cache(maxsize=1)
def counting(rows: int) -> np.ndarray:
    """The `indptr` of so many rows with one entry each. The streams of a minibatch share it, so it is read-only."""
    indptr = np.arange(rows + 1)
    indptr.flags.writeable = False
    return indptr


def slice_rows(rows: Rows, start: int, stop: int) -> Rows:
    if not isinstance(rows, Csr):
        return rows[start:stop]
    first, last = rows.indptr.item(start), rows.indptr.item(stop)
    return Csr(rows.indptr[start : stop + 1] - first, rows.indices[first:last], rows.values[first:last])


def join_rows(parts: Sequence[Rows]) -> Rows:
    """A copy of parts that are all dense or all sparse, end to end."""
    if dense := [part for part in parts if isinstance(part, np.ndarray)]:
        return np.concatenate(dense)
    sparse = [part for part in parts if isinstance(part, Csr)]
    indices, values = (np.concatenate([getattr(part, field) for part in sparse]) for field in ("indices", "values"))
    if all(map(has_single_entries, sparse)):
        return Csr(counting(len(indices)), indices, values)
    return Csr(offsets(np.concatenate([np.diff(part.indptr) for part in sparse])), indices, values)


def join_samples(parts: Sequence[Samples]) -> Samples:
    lengths = [part.lengths for part in parts if part.lengths is not None]
    return Samples(join_rows([part.data for part in parts]), np.concatenate(lengths) if lengths else None)


def flatten(dense: np.ndarray) -> np.ndarray:
    """One row a sample. Unlike `reshape(n, -1)`, this works with no samples."""
    return dense.reshape(len(dense), int(np.prod(dense.shape[1:])))


def to_csr(dense: np.ndarray) -> Csr:
    flat = flatten(dense)
    rows, columns = np.nonzero(flat)
    return Csr(offsets(np.bincount(rows, minlength=len(flat))), columns.astype(np.int64), flat[rows, columns])


class Backlog:
    """Rows that have been read but wait for the end of their sequence."""

    def __init__(self) -> None:
        self._parts: list[Rows] = []
        self.count = 0

    def add(self, rows: Rows) -> None:
        self._parts.append(rows)
        self.count += count_rows(rows)

    def take(self, count: int) -> Rows:
        rows = self._parts[0] if len(self._parts) == 1 else join_rows(self._parts)
        self._parts = [slice_rows(rows, count, self.count)]
        self.count -= count
        return slice_rows(rows, 0, count)
