"""Readers for inputs whose samples are the rows of an array or a table, with any lengths stored apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error
from brainc.formats.batching import FileReader, Pieces
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.files import counted
from brainc.formats.fitting import convert, count_samples, to_integers
from brainc.formats.packing import Backlog, Rows, count_rows, to_csr
from brainc.formats.tables.npy import Npz, StoredArray

PIECE_VALUES = 1 << 18
SPARSE_PARTS = ("indptr", "indices", "values")
_MISSPELT_LENGTHS = (".length", ".len", ".lens", ".Lengths", "_lengths")

Stretches = Generator[tuple[Rows, float], None, None]


@dataclass(frozen=True)
class TableReader:
    """One input's samples in a file that has a row for each."""

    path: str
    stretches: Callable[[], Stretches]  # a new pass: rows, and the share read; at least one, which may be empty
    count: int | None = None  # of rows, if it is known without a pass


@dataclass(frozen=True)
class LengthsArray:
    path: str
    name: str
    values: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, name: str, path: str) -> LengthsArray:
        _check_flat(values.shape, name, path)
        lengths = to_integers(values.reshape(-1), name, path)
        if lengths.sum(dtype=np.float64) >= 2**62:
            raise error(f"`{name}` holds the impossible length {lengths.max()}", Span(path))
        return cls(path, name, lengths)


def table_reader(stream: StreamSpec, table: TableReader, lengths: LengthsArray | None, advice: str) -> FileReader:
    """`advice` says how lengths would be given to a table that has none."""
    if lengths is None:
        advice = f"without lengths each sample of `{stream.name}` is a sequence; {advice}"
        return FileReader(table.path, (stream.name,), lambda: _singles(stream, table), table.count, advice=advice)
    if table.count not in (None, int(lengths.values.sum())):
        raise _wrong_total(stream, table.path, table.count or 0, lengths)
    return FileReader(table.path, (stream.name,), lambda: _sequences(stream, table, lengths), len(lengths.values))


def _rows(stream: StreamSpec, table: TableReader) -> Stretches:
    with closing(table.stretches()) as stretches:
        for rows, progress in stretches:
            yield to_csr(rows) if stream.sparse and isinstance(rows, np.ndarray) else rows, progress


def _singles(stream: StreamSpec, table: TableReader) -> Pieces:
    done = 0
    for rows, progress in _rows(stream, table):
        ids = np.arange(done, done + count_rows(rows), dtype=np.int64)
        done += len(ids)
        yield Minibatch({stream.name: Samples(rows)}, ids, progress)


def _sequences(stream: StreamSpec, table: TableReader, lengths: LengthsArray) -> Pieces:
    ends, total = np.cumsum(lengths.values), int(lengths.values.sum())
    backlog = Backlog()
    done = seen = 0
    for rows, progress in _rows(stream, table):
        seen += count_rows(rows)
        if seen > total:
            continue  # only to count them for the message
        backlog.add(rows)
        complete = int(np.searchsorted(ends, seen, "right"))
        if complete > done or not len(ends):
            chosen = lengths.values[done:complete]
            samples = Samples(backlog.take(int(chosen.sum())), chosen)
            yield Minibatch({stream.name: samples}, np.arange(done, complete, dtype=np.int64), progress)
            done = complete
    if seen != total:
        raise _wrong_total(stream, table.path, seen, lengths)


def _wrong_total(stream: StreamSpec, path: str, count: int, lengths: LengthsArray) -> Error:
    return error(
        f"`{lengths.name}` adds up to {lengths.values.sum()}, but {path} has {counted(count, 'sample')} "
        f"of `{stream.name}`",
        Span(lengths.path),
        help="give one length for each sequence, and the samples end to end with no padding",
    )


def dense_table(array: StoredArray, stream: StreamSpec, dtype: np.dtype) -> TableReader:
    count = count_samples(array.shape, stream.shape, array.name, array.path)
    size = math.prod(stream.shape)
    step = max(PIECE_VALUES // max(size, 1), 1)

    def stretches() -> Stretches:
        with array.values() as take:
            for start in range(0, max(count, 1), step):
                rows = min(step, count - start)
                values = convert(take(rows * size), dtype, array.name, array.path)
                yield values.reshape(rows, *stream.shape), (start + rows) / max(count, 1)

    return TableReader(array.path, stretches, count)


def sparse_table(
    indptr: StoredArray, indices: StoredArray, values: StoredArray, stream: StreamSpec, dtype: np.dtype
) -> TableReader:
    path, count, size = indptr.path, indptr.size - 1, math.prod(stream.shape)
    for part in (indptr, indices, values):
        _check_flat(part.shape, part.name, path)
    if indices.size != values.size:
        message = f"`{indices.name}` has {counted(indices.size, 'element')}, but `{values.name}` has {values.size}"
        raise error(message, Span(path), help="give one value for each index")
    bad_indptr = error(
        f"`{indptr.name}` must start at 0, never decrease, and end at {indices.size}, the size of `{indices.name}`",
        Span(path),
        help="sample r has the entries from indptr[r] up to indptr[r + 1], as in SciPy's CSR matrices",
    )
    if count < 0:
        raise bad_indptr
    step = max(PIECE_VALUES * count // max(indices.size + count, 1), 1)

    def stretches() -> Stretches:
        with indptr.values() as take_ends, indices.values() as take_indices, values.values() as take_values:
            if take_ends(1)[0] != 0:
                raise bad_indptr
            done = 0
            for start in range(0, max(count, 1), step):
                stop = min(start + step, count)
                ends = np.append(done, to_integers(take_ends(stop - start), indptr.name, path))
                last = int(ends[-1])
                if (np.diff(ends) < 0).any() or last > indices.size or (stop == count and last < indices.size):
                    raise bad_indptr
                columns = to_integers(take_indices(last - done), indices.name, path)
                if columns.max(initial=-1) >= size:
                    raise error(
                        f"`{indices.name}` holds {columns.max()}, which is not an index from 0 to {size - 1}",
                        Span(path),
                        help=f"indices count from 0, and the input `{stream.name}` has dimension {size}",
                    )
                weights = convert(take_values(last - done), dtype, values.name, path)
                yield Csr(ends - done, columns, weights), stop / max(count, 1)
                done = last

    return TableReader(path, stretches, count)


def _check_flat(shape: tuple[int, ...], name: str, path: str) -> None:
    if sum(extent != 1 for extent in shape) > 1:
        raise error(f"`{name}` has shape {shape}", Span(path), help="it must have a single axis")


class NpzFile:
    """An `.npz` of inputs: `x`, or the three parts of a sparse `x`, and optionally `x.lengths`."""

    def __init__(self, path: str, dtype: np.dtype, warn: Callable[[Diagnostic], None]) -> None:
        self.path, self._dtype, self._warn = path, dtype, warn
        self._npz = Npz(path)
        # `a.values` alone is an array in its own right, as an input may have that name.
        sparse = [name.rpartition(".")[0] for name in self._npz.members if name.endswith((".indptr", ".indices"))]
        self.names = list(dict.fromkeys([*sparse, *self._npz.members]))

    def readers(self, streams: Mapping[StreamSpec, str]) -> list[FileReader]:
        """For the given inputs, each with its name in the file."""
        return [
            table_reader(stream, self._table(stream, name), self._lengths(name), f"add the array `{name}.lengths`")
            for stream, name in streams.items()
        ]

    def _table(self, stream: StreamSpec, name: str) -> TableReader:
        parts = [f"{name}.{part}" for part in SPARSE_PARTS]
        missing = [part for part in parts if part not in self._npz.members]
        if name in self._npz.members:
            if not missing:
                message = f"`{name}` is stored twice, dense and sparse"
                raise error(message, Span(self.path), help=f"keep either `{name}` or `{parts[0]}` and its companions")
            return dense_table(self._npz.array(name), stream, self._dtype)
        if missing:
            advice = "a sparse value is the three arrays `{}`, `{}` and `{}`".format(*parts)
            raise error(f"the sparse `{name}` lacks `{missing[0]}`", Span(self.path), help=advice)
        indptr, indices, values = map(self._npz.array, parts)
        return sparse_table(indptr, indices, values, stream, self._dtype)

    def _lengths(self, name: str) -> LengthsArray | None:
        if (key := f"{name}.lengths") in self._npz.members:
            return LengthsArray.of(self._npz.array(key).read(), key, self.path)
        for ending in _MISSPELT_LENGTHS:
            if name + ending in self._npz.members:
                message = f"`{name}{ending}` is not read as lengths, so each sample of `{name}` is a sequence"
                self._warn(Diagnostic(message, Span(self.path), help=f"name it `{key}`", severity="warning"))
        return None
