"""HTK's feature files: a header of 12 bytes, and then frames of floats or of compressed values."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from brainc.formats.files import Damaged

_HEADER = "iIHH"  # frames, period in 100 ns, bytes a frame, kind
_HEADER_BYTES = 12
_BASE, _COMPRESSED, _CHECKSUM, _QUANTIZED = 0o77, 0o2000, 0o10000, 0o40000  # bits of the kind
_WHOLE_NUMBERS = {0: "a waveform", 5: "16-bit reflection coefficients", 10: "indices of a vector quantiser"}
_USER, _EXTENDED = 9, 12  # the latter's header is longer
_SCALE_FRAMES = 4  # that a compressed file's two vectors count as
FRAME_PERIOD = 100_000
MOST_VALUES = 0x7FFF // 4  # in a frame, whose bytes HTK counts in 16 bits with a sign


@dataclass(frozen=True, slots=True)
class Header:
    """What a feature file says of itself."""

    frames: int
    present: int  # frames that the file has room for
    dim: int
    period: int
    kind: int  # without the bits that only say how it is stored
    order: str  # `<` or `>`
    compressed: bool
    start: int  # the offset of the first frame


def read_header(file: BinaryIO) -> Header:
    size, head = os.fstat(file.fileno()).st_size, file.read(_HEADER_BYTES)
    if len(head) < _HEADER_BYTES:
        raise Damaged(f"it has {len(head)} bytes, and an HTK header alone has {_HEADER_BYTES}")
    # The order that gives the shorter period. If both give the same, as 0 does, the one that gives fewer frames.
    order = min("><", key=lambda order: struct.unpack(order + "II", head[:8])[::-1])
    frames, period, frame_bytes, kind = struct.unpack(order + _HEADER, head)
    base, compressed = kind & _BASE, bool(kind & _COMPRESSED)
    value_bytes = 2 if compressed else 4
    if base > _EXTENDED or frames < _SCALE_FRAMES * compressed or not frame_bytes:
        raise Damaged(
            f"it is no HTK file: its header would mean {frames} frames of {frame_bytes} bytes, of kind {base}"
        )
    if base in _WHOLE_NUMBERS or kind & _QUANTIZED:
        raise Damaged(f"its header says that it holds {_WHOLE_NUMBERS.get(base, _WHOLE_NUMBERS[10])}, not features")
    if frame_bytes % value_bytes:
        raise Damaged(f"its header gives a frame {frame_bytes} bytes, but each value has {value_bytes}")
    start = _HEADER_BYTES + 16 * (base == _EXTENDED) + _SCALE_FRAMES * frame_bytes * compressed
    return Header(
        frames - _SCALE_FRAMES * compressed,
        max(size - start, 0) // frame_bytes,
        frame_bytes // value_bytes,
        period,
        kind & ~(_COMPRESSED | _CHECKSUM),
        order,
        compressed,
        start,
    )


def read_frames(file: BinaryIO, header: Header, first: int, count: int) -> np.ndarray:
    """As float32, in either byte order."""
    if not header.compressed:
        return _rows(file, header.start + first * header.dim * 4, count, header.dim, header.order + "f4")
    scale, bias = _rows(file, header.start - header.dim * 8, 2, header.dim, header.order + "f4").astype(np.float32)
    if not scale.all():
        raise Damaged("it is compressed, and one of its scales is 0")
    frames = _rows(file, header.start + first * header.dim * 2, count, header.dim, header.order + "i2")
    with np.errstate(all="ignore"):
        return (frames.astype(np.float32) + bias) / scale


def _rows(file: BinaryIO, offset: int, count: int, dim: int, dtype: str) -> np.ndarray:
    rows = np.empty((count, dim), dtype)
    file.seek(offset)
    if file.readinto(rows) < rows.nbytes:  # type: ignore[attr-defined]
        raise Damaged("it has become shorter while it was being read")
    return rows


def encoded(frames: np.ndarray) -> bytes:
    """A whole file, as CNTK writes them: big-endian floats of the kind USER, 10 ms apart."""
    with np.errstate(over="ignore"):
        values = frames.astype(">f4")
    return struct.pack(">" + _HEADER, len(frames), FRAME_PERIOD, 4 * frames.shape[1], _USER) + values.tobytes()
