"""Context windows: a sample is a frame with its neighbours, which are copied only when the sample is wanted."""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from brainc.formats import memory
from brainc.formats.packing import offsets

# `malloc` would cut blocks of these sizes from its heap, where a freed window leaves a hole that the next may not fit.
_OWN_PAGES = range(1 << 20, 32 << 20)


class Context(NamedTuple):
    """How many frames before and after its own a sample has."""

    left: int = 0
    right: int = 0

    @property
    def width(self) -> int:
        return self.left + 1 + self.right

    @classmethod
    def around(cls, size: int, dim: int) -> Context | None:
        """The one with equal sides that makes samples of `size` values from frames of `dim`, if there is any."""
        width, rest = divmod(size, dim)
        return None if rest or width % 2 == 0 else cls(width // 2, width // 2)


class Frames:
    """Utterances end to end, each between repeats of its first and last frame. A sample is then one run of memory."""

    def __init__(
        self, utterances: Iterable[np.ndarray], lengths: np.ndarray, dim: int, context: Context, dtype: np.dtype
    ) -> None:
        bounds = offsets(lengths + context.width - 1)
        rows = max(int(bounds[-1]), context.width)
        help = "shuffle fewer frames together, with `randomizationWindow`"
        memory.require(size := rows * dim * dtype.itemsize, f"{rows:,} frames", help=help)
        padded = np.ndarray(
            (rows, dim), dtype, mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size in _OWN_PAGES else None
        )
        self.starts = bounds[:-1]  # of each utterance, the place of its first sample
        for start, frames in zip(self.starts.tolist(), utterances, strict=True):
            begin = start + context.left
            end = begin + len(frames)
            with np.errstate(over="ignore"):
                padded[begin:end] = frames
            if len(frames):
                padded[start:begin], padded[end : end + context.right] = padded[begin], padded[end - 1]
        self._samples = sliding_window_view(padded.reshape(-1), context.width * dim)[::dim]

    def samples(self, places: np.ndarray) -> np.ndarray:
        """A copy, with a row for each."""
        return self._samples[places]
