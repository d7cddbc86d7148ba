"""`LibSVMBinaryReader`'s files: a header, and then groups of samples with sparse features and dense labels."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import BinaryIO

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.data import Csr, Minibatch, Samples, StreamSpec
from brainc.formats.files import reading
from brainc.formats.packing import Rows, offsets
from brainc.formats.sequences import join
from brainc.older.readers.streams import matched, one_hot, require_values
from brainc.training.readers.text import CHUNK_BYTES

_FIRST_IS_RIGHT = "DSSMLabel"  # an input of this name is in no file: its first value is 1 and the others are 0
_TEXT = re.compile(rb"[-+.,0-9]+[ \t]+\w+:[-+.0-9]")  # a label and a first entry
_TEXT_BYTES = 64


class _Stretch:
    """A part of the file, read in order. No count can lead beyond it."""

    def __init__(self, file: BinaryIO, path: str, start: int, stop: int) -> None:
        self._file, self._path, self.left = file, path, stop - start
        file.seek(start)

    def array(self, dtype: np.dtype | str, count: int) -> np.ndarray:
        size = count * np.dtype(dtype).itemsize
        if not 0 <= size <= self.left or len(data := self._file.read(size)) < size:
            raise self.damaged(f"it has no room for {count} further values")
        self.left -= size
        return np.frombuffer(data, dtype)

    def count(self, dtype: str = "<i4") -> int:
        if (found := int(self.array(dtype, 1)[0])) < 0:
            raise self.damaged(f"it has a count of {found}")
        return found

    def damaged(self, reason: str) -> Error:
        message = f"{self._path} is not a `LibSVMBinaryReader`'s file: at byte {self._file.tell()} {reason}"
        return error(message, Span(self._path), help="it may be damaged; its values must have the config's `precision`")


class LibsvmChunks:
    """A chunk is a run of the file's groups."""

    def __init__(self, block: Block, streams: Sequence[StreamSpec], dtype: np.dtype) -> None:
        self.path: str = block.require("file")
        self._dtype = dtype
        with reading(self.path) as file:
            size = os.fstat(file.fileno()).st_size
            if _TEXT.match(file.read(_TEXT_BYTES)):
                help = "write its lines in CNTK's text format, as in `|labels 1 |features 0:0.5`, for the text reader"
                raise error(
                    f"{self.path} is LibSVM's text, and this reader is for binary files", Span(self.path), help=help
                )
            head = _Stretch(file, self.path, 0, size)
            _, groups, sparse, dense = head.count("<i8"), head.count("<i8"), head.count(), head.count()
            self._sparse, self._dense = _named_sizes(head, sparse), _named_sizes(head, dense)
            starts = head.array("<i8", groups).tolist()
            self._bounds = [*(file.tell() + start for start in starts), size]
            if not starts or starts[0] < 0 or any(stop <= start for start, stop in pairwise(self._bounds)):
                raise head.damaged("it has no groups of samples, or their places are out of order")
            counts = [_Stretch(file, self.path, *each).count() for each in pairwise(self._bounds)]
        self._firsts = offsets(np.array(counts))
        self._chunks = [list(run) for _, run in groupby(range(groups), lambda k: starts[k] // CHUNK_BYTES)]
        self.chunk_samples = [sum(counts[k] for k in chunk) for chunk in self._chunks]

        sizes = dict([*self._sparse, *self._dense])
        renamed = {name: keys.get("rename", name) for name, keys in block.named_blocks().items()}
        names = {renamed.get(name, name): name for name in sizes} | {_FIRST_IS_RIGHT: _FIRST_IS_RIGHT}
        self._wanted = {stream: names[name] for stream, name in matched(block, streams, names).items()}
        for stream, name in self._wanted.items():
            if name in sizes:
                require_values(stream, sizes[name], f"that is its size in {self.path}", block.span_of("file"))

    def load(self, number: int) -> Minibatch:
        with reading(self.path) as file:
            return join([self._group(file, group) for group in self._chunks[number]])

    def _group(self, file: BinaryIO, number: int) -> Minibatch:
        part = _Stretch(file, self.path, *self._bounds[number : number + 2])
        samples, found = part.count(), dict[str, Rows]()
        for name, size in self._sparse:
            entries = part.count()
            values, indices = part.array(self._dtype, entries), part.array("<i4", entries).astype(np.int64)
            indptr = part.array("<i4", samples + 1).astype(np.int64)
            if indptr[0] or indptr[-1] != entries or (np.diff(indptr) < 0).any():
                raise part.damaged(f"the samples of `{name}` do not add up to its entries")
            if ((indices < 0) | (indices >= size)).any():
                raise part.damaged(f"`{name}` has an index that is not below its size, {size}")
            found[name] = Csr(indptr, indices, values)
        for name, size in self._dense:
            found[name] = part.array(self._dtype, samples * size)
        if part.left or not found:
            raise part.damaged("a group of samples ends before the next begins")
        found.setdefault(_FIRST_IS_RIGHT, one_hot(np.zeros(samples, np.int64), self._dtype))
        return Minibatch(_shaped(found, self._wanted), np.arange(samples) + self._firsts[number], 0.0)


def _named_sizes(head: _Stretch, count: int) -> list[tuple[str, int]]:
    found = []
    for _ in range(count):
        found.append((head.array("u1", head.count()).tobytes().decode(errors="replace"), head.count()))
        if not all(found[-1]):
            raise head.damaged("a stream has no name or no size")
    return found


def _shaped(found: Mapping[str, Rows], wanted: Mapping[StreamSpec, str]) -> dict[str, Samples]:
    def shaped(rows: Rows, shape: tuple[int, ...]) -> Rows:
        return rows if isinstance(rows, Csr) else rows.reshape(len(rows) // math.prod(shape), *shape)

    return {stream.name: Samples(shaped(found[name], stream.shape)) for stream, name in wanted.items()}
