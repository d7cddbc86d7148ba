"""One lattice of an archive, in either version of CNTK's format. No count is believed before it is checked."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np

from brainc.dsl import limits
from brainc.formats.files import Damaged
from brainc.formats.packing import offsets
from brainc.formats.sequences import runs

_HEADER = struct.Struct("<4siII16xII")  # CNTK too ignores the scales and the period that lie between
_COUNT = struct.Struct("<4si")
_FIRST_EDGE = np.dtype([("bits", "<u8"), ("acoustic", "<f4"), ("language", "<f4")])
_NUMBER_BITS = 2**19 - 1  # of a node or a unit
_FRAME_BITS = 2**11 - 1


@dataclass(frozen=True)
class Lattice:
    """A graph of words. The tokens of each edge follow those of the edge before, and take all of its frames."""

    times: np.ndarray  # of each node, in frames
    sources: np.ndarray  # of each edge: two nodes, of which the source has the lower number
    targets: np.ndarray
    language_scores: np.ndarray
    token_counts: np.ndarray
    symbols: np.ndarray  # of each token: its unit's number in the symbol list
    durations: np.ndarray

    @property
    def frames(self) -> int:
        return int(self.times[-1])

    @cached_property
    def edge_of_token(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sources)), self.token_counts)


def read_frames(file: BinaryIO, offset: int) -> int:
    """As the header has them."""
    return _header(_Parts(file, offset))[3]


def read_lattice(file: BinaryIO, offset: int) -> Lattice:
    """Raises `Damaged` unless what stands there is a sound graph."""
    parts = _Parts(file, offset)
    version, nodes, edges, frames, pause = _header(parts)
    times = parts.array(b"NODE" if version == 1 else b"NODS", np.dtype("<u2"), nodes).astype(np.int64)
    records = parts.array(b"EDGE", _FIRST_EDGE, edges) if version == 1 else parts.array(b"EDGS", np.dtype("<u8"), edges)
    slots = parts.array(b"ALIG" if version == 1 else b"ALNS", np.dtype("<u4"))
    if parts.take(4) != b"END ":
        raise Damaged("the marker `END` is missing")
    bits = records["bits"] if version == 1 else records
    sources, targets = ((bits >> shift & _NUMBER_BITS).astype(np.int64) for shift in (0, 20))
    firsts = (bits >> 40).astype(np.int64)
    _check_graph(times, sources, targets, frames)
    if version == 1:
        counts, scores, has_pause = _counts_in_order(firsts, len(slots)), records["language"], np.zeros(edges, bool)
    else:
        counts = _counts_of_records(firsts, slots, scores=1 + (pause >> 31))
        scores, has_pause = slots[firsts - 1].view("<f4"), (bits >> 39 & 1).astype(bool)
    _refuse(~(scores < np.inf), "edge {} has a language score that is no finite number")
    require_room(int(counts.sum()))
    tokens = slots[runs(firsts, counts)].astype(np.int64)
    symbols, durations, bounds = tokens & _NUMBER_BITS, tokens >> 19 & _FRAME_BITS, offsets(counts)
    left_over = times[targets] - times[sources] - np.diff(offsets(durations)[bounds])
    _refuse(left_over < 0, "the units of edge {} take more frames than lie between its nodes")
    _refuse((left_over > 0) & ~has_pause, "the units of edge {} take fewer frames than lie between its nodes")
    ends = bounds[1:][has_pause]
    symbols, durations = np.insert(symbols, ends, pause & (2**31 - 1)), np.insert(durations, ends, left_over[has_pause])
    return Lattice(times, sources, targets, scores, counts + has_pause, symbols, durations)


def require_room(words: int) -> None:
    """Before anything of that size is made."""
    if words > limits.LATTICE_NUMBERS:
        raise Damaged(f"unpacked, it takes more than the limit of {limits.LATTICE_NUMBERS:,} numbers")


class _Parts:
    """Reads on from a place in a file."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._file, self._left = file, file.seek(0, os.SEEK_END) - offset
        if self._left <= 0:
            raise Damaged(f"the file has only {self._left + offset:,} bytes")
        file.seek(offset)

    def take(self, count: int) -> bytes:
        if count > self._left or len(data := self._file.read(count)) < count:
            raise Damaged(f"it is cut off: {count:,} bytes are needed, and only {self._left:,} are left")
        self._left -= count
        return data

    def array(self, marker: bytes, dtype: np.dtype, expected: int | None = None) -> np.ndarray:
        found, count = _COUNT.unpack(self.take(_COUNT.size))
        if found != marker:
            raise Damaged(f"the marker `{marker.decode()}` is missing")
        if count < 0 or expected not in (None, count):
            against = "" if expected is None else f", and the header says {expected:,}"
            raise Damaged(f"the part `{marker.decode()}` has {count:,} entries{against}")
        require_room(count)
        return np.frombuffer(self.take(count * dtype.itemsize), dtype)


def _header(parts: _Parts) -> tuple[int, int, int, int, int]:
    """The version; the nodes, edges and frames; and the symbol of `sp`, with a top bit if there are acoustic scores."""
    tag, version, nodes, edges, frames, pause = _HEADER.unpack(parts.take(_HEADER.size))
    if tag != b"LAT ":
        raise Damaged("no lattice starts there; the table of contents may belong to another archive")
    if version not in (1, 2):
        raise Damaged(f"its format has the version {version}, and only 1 and 2 are known")
    return version, nodes, edges, frames, pause


def _refuse(is_wrong: np.ndarray, cause: str) -> None:
    if is_wrong.any():
        raise Damaged(cause.format(is_wrong.argmax()))


def _check_graph(times: np.ndarray, sources: np.ndarray, targets: np.ndarray, frames: int) -> None:
    if not len(times) or not len(sources):
        raise Damaged("it has no nodes, or no edges")
    if times[0] or times[-1] != frames:
        raise Damaged(f"its nodes run from frame {times[0]} to {times[-1]}, and its header says from 0 to {frames}")
    _refuse(times > frames, "node {} lies after the last frame")
    _refuse(targets >= len(times), f"edge {{}} ends at a node beyond the {len(times)} that there are")
    _refuse(sources >= targets, "edge {} does not lead to a later node")
    _refuse(times[sources] > times[targets], "edge {} ends before it starts")


def _counts_in_order(firsts: np.ndarray, tokens: int) -> np.ndarray:
    """In version 1, an edge's tokens run up to the next edge's."""
    counts = np.diff(firsts, append=tokens)
    _refuse(counts < 0, "the units of edge {} start after those of the next edge, or beyond the last")
    return counts


def _counts_of_records(firsts: np.ndarray, slots: np.ndarray, scores: int) -> np.ndarray:
    """In version 2, they follow some scores, and the last has its top bit set. An edge with none points at the end."""
    _refuse((firsts < scores) | (firsts > len(slots)), "the units of edge {} lie outside the part `ALNS`")
    ends = np.append(np.flatnonzero(slots >> 31) + 1, len(slots) + 1)
    counts = np.where(firsts == len(slots), 0, ends[np.searchsorted(ends, firsts, "right")] - firsts)
    _refuse(firsts + counts > len(slots), "the units of edge {} have no last one")
    return counts
