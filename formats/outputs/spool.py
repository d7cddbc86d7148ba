"""Arrays that grow along their first axis, kept on disk until their final shapes are known."""

from __future__ import annotations

import io
import math
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

_PART_BYTES = 1 << 20


@dataclass
class Spooled:
    dtype: np.dtype
    shape: tuple[int, ...]
    parts: list[tuple[int, int]] = field(default_factory=list)  # where each starts in the file, and its rows


class Spool:
    """One file serves all arrays. It has no name, so not even a killed process leaves it behind."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  (`close` closes it)
        self.arrays: dict[str, Spooled] = {}

    def add(self, name: str, array: np.ndarray) -> None:
        """Starts an array or makes it longer."""
        if (stored := self.arrays.get(name)) is None:
            stored = self.arrays[name] = Spooled(array.dtype, array.shape)
        elif array.dtype == stored.dtype and array.shape[1:] == stored.shape[1:]:
            stored.shape = (stored.shape[0] + len(array), *array.shape[1:])
        else:
            raise ValueError(f"{name}: {array.dtype} {array.shape} cannot follow {stored.dtype} {stored.shape}")
        rows = np.atleast_1d(array)
        step = max(_PART_BYTES // max(rows[:1].nbytes, 1), 1)
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            stored.parts.append((self._file.seek(0, io.SEEK_END), len(part)))
            self._file.write(part.tobytes())

    def parts(self, name: str) -> Iterator[np.ndarray]:
        """The array in stretches of whole rows. One with no axes comes as a single row."""
        stored = self.arrays[name]
        for start, rows in stored.parts:
            shape = (rows, *stored.shape[1:])
            self._file.seek(start)
            yield np.frombuffer(self._file.read(math.prod(shape) * stored.dtype.itemsize), stored.dtype).reshape(shape)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails to flush bytes that nobody needs any more
            self._file.close()
