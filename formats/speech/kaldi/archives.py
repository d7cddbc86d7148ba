"""The objects in Kaldi's archives.

kaldiio's own openers would run commands, unpickle, and believe any count. So it gets only an open file, at a binary
matrix or vector whose header has been checked here.
"""

from __future__ import annotations

import os
import re
import struct
from types import ModuleType
from typing import BinaryIO, NamedTuple

import numpy as np

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import error
from brainc.formats.files import Damaged
from brainc.formats.text import is_utf16

BINARY = b"\0B"
_KEY_BYTES = 4096
_KEY = re.compile(rb"\s*(?:\xef\xbb\xbf)?\s*([^\s\0]+)[ \t]")  # an editor may have put a byte order mark first
# By their tokens: the header, which ends with the rows and columns; the bytes of a value; and a column's other bytes.
_MATRICES = {
    b"FM": ("<xixi", 4, 0),
    b"DM": ("<xixi", 8, 0),
    b"FV": ("<xi", 4, 0),
    b"DV": ("<xi", 8, 0),
    b"CM": ("<8xii", 1, 8),
    b"CM2": ("<8xii", 2, 0),
    b"CM3": ("<8xii", 1, 0),
}
_NUMBER = np.dtype([("bytes", "u1"), ("value", "<i4")])  # as Kaldi writes each single one
_ONE = 0x3F800000  # the bits of that float
ONE_LABEL = "each frame needs one class, of weight 1"


class Matrix(NamedTuple):
    """What a header says. A vector is one row."""

    rows: int
    columns: int
    end: int  # the offset after it


def _kaldiio() -> ModuleType:
    try:
        from kaldiio import matio
    except ImportError:
        raise error("Kaldi's archives need kaldiio", help="install it with `pip install 'brainc[kaldi]'`") from None
    module: ModuleType = matio
    return module


def _peek(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    file.seek(-len(data), os.SEEK_CUR)
    return data


def _require_bytes(file: BinaryIO, end: int) -> None:
    if (lacking := end - os.fstat(file.fileno()).st_size) > 0:
        raise Damaged(f"the archive is cut short, or a count in it is wrong: it would need {lacking:,} more bytes")


def read_key(file: BinaryIO) -> str | None:
    """That of the next object, or None at the end of the archive."""
    head = _peek(file, _KEY_BYTES)
    if not head.strip():
        return None
    if not (found := _KEY.match(head)):
        if not file.tell() and is_utf16(head):
            raise Damaged("it is in UTF-16, and a text archive of matrices must be in UTF-8")
        raise Damaged(f"no key is at byte {file.tell()}, where the next is due")
    file.seek(found.end(), os.SEEK_CUR)
    return found[1].decode(errors="replace")


def go_to_object(file: BinaryIO, offset: int) -> None:
    _require_bytes(file, offset + 1)
    file.seek(offset)


def is_binary(file: BinaryIO) -> bool:
    return _peek(file, len(BINARY)) == BINARY


def matrix_at(file: BinaryIO, offset: int) -> Matrix:
    _require_bytes(file, offset + len(BINARY))
    file.seek(offset)
    head = _peek(file, 32)
    if head.lstrip().startswith(b"["):
        rows, columns = _text_matrix(file).shape
        return Matrix(rows, columns, file.tell())
    token, _, rest = head.removeprefix(BINARY).partition(b" ")
    if not head.startswith(BINARY) or token not in _MATRICES:
        raise Damaged(f"no matrix of Kaldi's begins at byte {offset}; audio and Python's objects are never read")
    layout, value_bytes, column_bytes = _MATRICES[token]
    start = offset + len(BINARY) + len(token) + 1 + struct.calcsize(layout)
    _require_bytes(file, start)
    rows, columns = (1, *struct.unpack_from(layout, rest))[-2:]
    if rows < 0 or columns < 0 or (rows and not columns):
        raise Damaged(f"its header gives it {rows} rows and {columns} columns")
    _require_bytes(file, end := start + columns * (rows * value_bytes + column_bytes))
    return Matrix(rows, columns, end)


def read_matrix(file: BinaryIO, offset: int) -> np.ndarray:
    file.seek(offset)
    if _peek(file, 32).lstrip().startswith(b"["):
        return _text_matrix(file)
    rows, columns, _ = matrix_at(file, offset)
    try:
        with np.errstate(all="ignore"):
            return np.reshape(_kaldiio().read_matrix_or_vector(file), (rows, columns))
    except AssertionError:
        raise Damaged("the sizes in its header are not whole numbers of 4 bytes") from None


def _text_matrix(file: BinaryIO) -> np.ndarray:
    """kaldiio takes the type of all values from the first, and no carriage returns."""
    rows = []
    while line := file.readline(limits.LINE_BYTES):
        if b"\r" in line.strip():
            raise Damaged("its lines end with a carriage return alone, and Kaldi's need a line feed")
        text, closing, _ = line.partition(b"]")
        try:
            if values := text.strip().removeprefix(b"[").split():
                rows.append(np.array(list(map(float, values))))
            if closing:
                return np.stack(rows) if rows else np.zeros((0, 0))
        except ValueError:
            raise Damaged("its rows are not all numbers, or not equally long") from None
    raise Damaged("the archive is cut short: its matrix has no `]`")


def read_classes(file: BinaryIO) -> np.ndarray:
    """A binary vector of whole numbers, or binary posteriors with one class a frame. Their headers are alike."""
    start, head = file.tell(), _peek(file, len(BINARY) + 4 * _NUMBER.itemsize)
    numbers = np.frombuffer(head[len(BINARY) :].ljust(4 * _NUMBER.itemsize, b"\0"), _NUMBER)
    frames = int(numbers["value"][0])
    if not head.startswith(BINARY) or numbers["bytes"][0] != 4 or frames < 0:
        raise Damaged(f"no binary alignment of Kaldi's begins at byte {start}")
    has_weights = frames and (numbers["bytes"] == 4).all() and numbers["value"][3] >= 2**24  # no class is as large
    _require_bytes(file, start + len(BINARY) + (1 + frames * (3 if has_weights else 1)) * _NUMBER.itemsize)
    if not has_weights:
        try:
            return np.asarray(_kaldiio().read_int32vector(file))
        except AssertionError:
            raise Damaged("its classes are not all whole numbers of 4 bytes") from None
    file.seek(len(BINARY) + _NUMBER.itemsize, os.SEEK_CUR)  # kaldiio has no reader of posteriors
    counts, classes, weights = (
        np.frombuffer(file.read(frames * 3 * _NUMBER.itemsize), _NUMBER)["value"].reshape(-1, 3).T
    )
    if (wrong := (counts != 1) | (weights != _ONE)).any():
        raise Damaged(f"{ONE_LABEL}, and frame {wrong.argmax()} has other posteriors")
    return classes


def write_matrix(file: BinaryIO, frames: np.ndarray, *, as_text: bool = False) -> int:
    """Gives the number of bytes."""
    write = _kaldiio().write_array_ascii if as_text else _kaldiio().write_array
    return int(write(file, frames))
