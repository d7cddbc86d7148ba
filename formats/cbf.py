"""CNTK's binary format for data: chunks of dense and sparse sequences, and after them a header that lists them."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Mapping
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.files import reading
from brainc.formats.fitting import convert
from brainc.formats.packing import offsets
from brainc.formats.sequences import runs

_MAGIC = b"nib_ktnc"  # `cntk_bin` as a little-endian number
_START_BYTES = len(_MAGIC) + 4
_CHUNK = np.dtype([("offset", "<i8"), ("sequences", "<u4"), ("samples", "<u4")])
_ELEMENTS = (np.dtype("<f4"), np.dtype("<f8"))


class Stored(NamedTuple):
    """A stream, as the header has it."""

    sparse: bool
    element: np.dtype
    dim: int


class _Damaged(Exception):
    """Its arguments are the number of a sequence in its chunk, and the cause."""


class CbfFile:
    """The header: `streams` by their names, and where the chunks are."""

    def __init__(self, path: str) -> None:
        self.path, self.streams = path, dict[str, Stored]()
        with reading(path) as file:
            self._size = os.fstat(file.fileno()).st_size
            if file.read(len(_MAGIC)) != _MAGIC:
                help = "text needs `CNTKTextFormatReader`; files from before CNTK 2.0 must be converted again"
                raise error(f"{path} is not in CNTK's binary format", Span(path), help=help)
            if (version := self._numbers(file, "<I")[0]) != 1:
                raise error(f"{path} has version {version} of CNTK's binary format, and only 1 is known", Span(path))
            file.seek(self._size - 8)
            (header,) = self._numbers(file, "<q")
            if not _START_BYTES <= header < self._size or (file.seek(header) and file.read(len(_MAGIC)) != _MAGIC):
                raise self.damaged("its last bytes do not point to its header, so it may be cut short")
            chunks, streams = self._numbers(file, "<II")
            for _ in range(streams):
                self._add_stream(file)
            table = np.frombuffer(self._bytes(file, chunks * _CHUNK.itemsize), _CHUNK)
        bounds = np.append(table["offset"], header)
        # Each sequence takes a word for its length, and at least one in each stream.
        if bounds.min() < _START_BYTES or (np.diff(bounds) // (4 + 4 * streams) < table["sequences"]).any():
            raise self.damaged("its header lists chunks that do not fit in it")
        self.extents = list(pairwise(bounds.tolist()))
        self.firsts: list[int] = offsets(table["sequences"]).tolist()
        self.chunk_samples: list[int] = table["samples"].tolist()
        if not streams or not self.firsts[-1]:
            raise error(f"{path} holds no samples", Span(path))

    def _add_stream(self, file: BinaryIO) -> None:
        sparse, name_bytes = self._numbers(file, "<BI")
        name = self._bytes(file, name_bytes).decode(errors="replace")
        element, dim = self._numbers(file, "<BI")
        if sparse > 1 or element > 1 or not dim or name in self.streams:
            raise self.damaged(f"stream {len(self.streams) + 1} of its header has no valid kind, size or name")
        self.streams[name] = Stored(bool(sparse), _ELEMENTS[element], dim)

    def _bytes(self, file: BinaryIO, count: int) -> bytes:
        if file.tell() + count > self._size:
            raise self.damaged("its header goes beyond its end")
        return file.read(count)

    def _numbers(self, file: BinaryIO, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._bytes(file, struct.calcsize(layout)))

    def damaged(self, cause: str) -> Error:
        return error(f"{self.path} is damaged: {cause}", Span(self.path), help="copy or convert it again")


class CbfChunks:
    """Of the streams in `wanted`, by their names in the file. Sequences are numbered from 0."""

    def __init__(self, file: CbfFile, wanted: Mapping[str, StreamSpec], dtype: np.dtype) -> None:
        self.path, self.chunk_samples = file.path, file.chunk_samples
        self._file, self._wanted, self._dtype = file, wanted, dtype
        for name, spec in wanted.items():
            if spec.shape and (size := math.prod(spec.shape)) != (dim := file.streams[name].dim):
                message = (
                    f"a sample of `{name}` in {self.path} has {dim} values, but the input `{spec.name}` has {size}"
                )
                raise error(message, Span(self.path), help="make the file and the network agree")

    def load(self, number: int) -> Minibatch:
        (start, stop), (first, end) = self._file.extents[number], self._file.firsts[number : number + 2]
        with reading(self.path) as file:
            file.seek(start)
            data = file.read(stop - start)
        words = np.frombuffer(data, "<u4", len(data) // 4).astype(np.uint32, copy=False)
        streams, at = {}, end - first  # after the lengths of the sequences
        for name, stored in self._file.streams.items():
            try:
                places, at = _places(words, at, end - first, stored)
                if spec := self._wanted.get(name):
                    streams[spec.name] = self._samples(words, places, name, spec)
            except _Damaged as fault:
                sequence, cause = fault.args
                raise self._file.damaged(f"in sequence {first + sequence}, the stream `{name}` {cause}") from None
        if at != len(words):
            raise self._file.damaged(f"the sequences {first} to {end - 1} do not fill their chunk")
        return Minibatch(streams, np.arange(first, end), 0.0)

    def _samples(self, words: np.ndarray, places: np.ndarray, name: str, spec: StreamSpec) -> Samples:
        stored = self._file.streams[name]
        lengths, value_words = words[places].astype(np.int64), stored.element.itemsize // 4

        def values(bits: np.ndarray) -> np.ndarray:
            return convert(bits.astype("<u4", copy=False).view(stored.element), self._dtype, name, self.path)

        if not stored.sparse:
            begin = int(places[0]) if len(places) else 0
            own = words[begin : begin + len(places) + int(lengths.sum()) * stored.dim * value_words]
            return Samples(values(np.delete(own, places - begin)).reshape(-1, *spec.shape or (stored.dim,)), lengths)
        entries = words[places + 1].astype(np.int64)
        indices_at = places + 2 + entries * value_words
        indices = words[runs(indices_at, entries)].astype(np.int64)
        indptr = offsets(words[runs(indices_at + entries, lengths)].astype(np.int64))
        if (wrong := indptr[np.cumsum(lengths)] != np.cumsum(entries)).any():
            raise _Damaged(wrong.argmax(), "has samples whose entries do not add up to its own")
        if (wrong := indices >= stored.dim).any():
            sequence = np.searchsorted(np.cumsum(entries), wrong.argmax(), "right")
            raise _Damaged(sequence, f"has the index {indices[wrong.argmax()]}, and its size is {stored.dim}")
        return Samples(Csr(indptr, indices, values(words[runs(places + 2, entries * value_words)])), lengths)


def _places(words: np.ndarray, at: int, count: int, stored: Stored) -> tuple[np.ndarray, int]:
    """Where each sequence of a stream begins, and where the last ends."""
    numbers, places, value_words = words.data, [], stored.element.itemsize // 4
    for sequence in range(count):
        places.append(at)
        if at + stored.sparse >= len(numbers):
            raise _Damaged(sequence, "begins beyond its chunk")
        if stored.sparse:
            at += 2 + numbers[at] + numbers[at + 1] * (value_words + 1)
        else:
            at += 1 + numbers[at] * stored.dim * value_words
        if at > len(numbers):
            raise _Damaged(sequence, "has a count that goes beyond its chunk")
    return np.array(places, np.int64), at
