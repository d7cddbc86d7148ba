"""NumPy's array files, alone or in an `.npz`, read a stretch at a time and with no pickles."""

from __future__ import annotations

import io
import lzma
import math
import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats import memory
from brainc.formats.files import reading

_HEADER_BYTES = 10_000  # NumPy's own limit; a header for plain numbers has about 100
_READ_BYTES = 1 << 24  # sizes in a damaged file are not to be trusted with an allocation
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)
_HEADER_FAULTS = (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError, LookupError)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class StoredArray:
    """An array of numbers whose header has been checked against the size of its file."""

    path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    _column_major: bool
    _offset: int
    _open: Opener

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> np.ndarray:
        with self.values() as take:
            return take(self.size).reshape(self.shape)

    @contextmanager
    def values(self) -> Iterator[Callable[[int], np.ndarray]]:
        """A function that gives the next so many values, flat and in row-major order."""
        with self._open() as file:
            file.read(self._offset)
            if self._column_major and self.size > max(self.shape, default=1):
                with self._mapped(file) as mapped:
                    yield _walk(mapped)
            else:
                yield lambda count: self._take(file, count)

    def _take(self, file: IO[bytes], count: int) -> np.ndarray:
        memory.require(2 * count * self.dtype.itemsize, f"`{self.name}`", Span(self.path))  # its reader makes a copy
        data = bytearray()
        while missing := count * self.dtype.itemsize - len(data):
            if not (more := file.read(min(missing, _READ_BYTES))):
                raise _damaged(self.path, f"the data of `{self.name}` is cut short")
            data += more
        return np.frombuffer(data, self.dtype)

    @contextmanager
    def _mapped(self, file: IO[bytes]) -> Iterator[np.ndarray]:
        """A column-major array has each sample spread over the whole file, so it needs random access."""
        if self.size * self.dtype.itemsize <= _READ_BYTES:
            yield self._take(file, self.size).reshape(self.shape, order="F")
            return
        with ExitStack() as stack:
            offset = self._offset
            if isinstance(file, zipfile.ZipExtFile):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, copy)
                if copy.tell() < self.size * self.dtype.itemsize:
                    raise _damaged(self.path, f"the data of `{self.name}` is cut short")
                copy.flush()
                file, offset = copy, 0
            yield np.asarray(np.memmap(file, self.dtype, "r", offset, self.shape, "F"))


def _walk(array: np.ndarray) -> Callable[[int], np.ndarray]:
    position = 0

    def take(count: int) -> np.ndarray:
        nonlocal position
        position += count
        return array.flat[position - count : position]

    return take


def open_npy(path: str, name: str) -> StoredArray:
    with reading(path) as file:
        head = file.read(_HEADER_BYTES)
        size = file.seek(0, io.SEEK_END)
    return _described(path, name, head, size, lambda: reading(path))


class Npz:
    """The arrays of an `.npz` by name. Those that are not asked for are never looked into."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._held: zipfile.ZipFile | None = None
        with self._archive() as archive:
            self.members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

    def array(self, name: str) -> StoredArray:
        info = self.members[name]
        with self._member(info) as file:
            head = file.read(_HEADER_BYTES)
        return _described(self.path, name, head, info.file_size, lambda: self._member(info))

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Saves reading the archive's directory again for each of many arrays."""
        with self._archive() as self._held:
            try:
                yield
            finally:
                self._held = None

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        if self._held:
            yield self._held
            return
        with reading(self.path) as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    yield archive
            except _ZIP_FAULTS as cause:
                raise _damaged(self.path, f"it is not a readable .npz archive ({cause or 'cut short'})") from None

    @contextmanager
    def _member(self, info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with self._archive() as archive:
            try:
                file = archive.open(info)
            except (ValueError, OverflowError):
                raise zipfile.BadZipFile(f"{info.filename} lies outside the file") from None
            with file:
                yield file


def _described(path: str, name: str, head: bytes, size: int, opener: Opener) -> StoredArray:
    if not head.startswith(npy_format.MAGIC_PREFIX):
        raise _damaged(path, f"`{name}` is not in NumPy's .npy format")
    header = io.BytesIO(head)
    try:
        with warnings.catch_warnings(action="ignore"):
            major, _ = npy_format.read_magic(header)
            read_header = {1: npy_format.read_array_header_1_0}.get(major, npy_format.read_array_header_2_0)
            shape, column_major, dtype = read_header(header)
    except _HEADER_FAULTS:
        raise _damaged(path, f"the header of `{name}` is damaged") from None
    if dtype.hasobject:
        raise error(
            f"`{name}` holds pickled Python objects, which are never loaded",
            Span(path),
            help=f"save an array of numbers; put ragged sequences end to end, with their lengths as `{name}.lengths`",
        )
    if dtype.kind not in "biuf":
        message = f"`{name}` has the element type {dtype}, not real numbers"
        raise error(message, Span(path), help="convert it with `.astype(np.float32)`")
    if len(shape) > limits.RANK or any(not 0 <= extent < 2**48 for extent in shape):
        raise _damaged(path, f"the header of `{name}` gives the impossible shape {shape}")
    needed, present = math.prod(shape) * dtype.itemsize, size - header.tell()
    if needed != present:
        raise _damaged(path, f"`{name}` has {present} bytes of data, but its shape {shape} needs {needed}")
    return StoredArray(path, name, tuple(map(int, shape)), dtype, column_major, header.tell(), opener)


def _damaged(path: str, cause: str) -> Error:
    advice = "write it again, with `np.save` for an .npy and `np.savez` for an .npz"
    return error(f"cannot read {path}: {cause}", Span(path), help=advice)
