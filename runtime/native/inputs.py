"""Layouts and checks of indices, by machine code."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from torch import Tensor

from brainc.kernels.cpu.inputs import SPARE_ROWS, offsets_kernel, range_kernel, sequence_kernel
from brainc.kernels.cpu.kernel import CpuKernel
from brainc.kernels.cpu.llvm.module import llvm_text
from brainc.kernels.cpu.machine import host
from brainc.kernels.kernel import LayoutColumn
from brainc.lowering.schedule.target import Target
from brainc.runtime.layout import MOST_ROWS, Layout
from brainc.runtime.native.cache import function_of
from brainc.runtime.tensors import readable

_three_words, _four_words = struct.Struct("3q").pack, struct.Struct("4q").pack
_TWO_ZEROS = bytes(16)


@cache
def _built(kernel: Callable[[Target], CpuKernel]) -> Callable[[bytes], None]:
    return function_of(llvm_text(kernel(host().target), host()))


def zeros(count: int) -> tuple[array[int], int]:
    """So many 64-bit integers, and their address."""
    numbers = array("q", bytes(8 * count))
    return numbers, numbers.buffer_info()[0]


class MeasuredLayout(Layout):
    """A layout that is made from the bytes of its 64-bit lengths. It needs NumPy only for its rarer tables."""

    def __init__(self, lengths: bytes) -> None:
        table = array("q", lengths + _TWO_ZEROS)
        address, sequences = table.buffer_info()[0], len(table) - 2
        _built(offsets_kernel)(_three_words(1, sequences, address))
        self.bytes, self.sequences, self.count = lengths, sequences, table[-2]
        self.most_steps = table[-1]  # the bits of all lengths together
        self.is_sound = 0 <= table[-1] * sequences < MOST_ROWS
        self._addresses = {"offsets": (address, table)}
        if sequences == 1:  # its order is its first offset, 0
            self._addresses["order"] = address, table

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        return np.frombuffer(self.bytes, np.int64).copy()

    def address(self, column: LayoutColumn) -> int:
        if column == "sequence" and column not in self._addresses:
            table, address = zeros(self.count + SPARE_ROWS)
            _built(sequence_kernel)(_four_words(1, self.sequences, self.address("offsets"), address))
            self._addresses.setdefault(column, (address, table))  # another thread may be using its own already
        known = self._addresses.get(column)
        return known[0] if known else super().address(column)


_latest: list[MeasuredLayout] = []


def measured(lengths: np.ndarray) -> Layout:
    """Like `Layout.of`, but remembers only the last lengths: the next input often has the same."""
    data = np.asarray(lengths, np.int64).tobytes()
    for layout in _latest:
        if layout.bytes == data:
            return layout
    layout = MeasuredLayout(data)
    _latest[:] = (layout,)
    return layout


def are_below(indices: Tensor, size: int) -> bool:
    """And not negative. They must be 64-bit integers."""
    indices, limit = readable(indices), array("q", (size - 1,))
    _built(range_kernel)(_four_words(1, indices.numel(), limit.buffer_info()[0], indices.data_ptr()))
    return limit[0] >= 0
