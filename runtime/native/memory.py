"""Buffers that are used again, since the page faults of a fresh one can cost more than the kernel that fills it."""

from __future__ import annotations

import math
import mmap
import weakref
from collections import defaultdict
from contextlib import suppress

import numpy as np
import torch

MOST_IDLE = 2**29  # bytes
LEAST_LENT = 2**17  # of a result; torch's own allocator is quick for smaller ones
LEAST_LENT_ALONE = 2**20  # of a plan's only result; it takes several for the C library to give pages back
CACHE_LINE = 64
HUGE_PAGE = 2**21
_CPU = torch.device("cpu")


def _aligned(memory: np.ndarray, alignment: int) -> np.ndarray:
    return memory[-memory.ctypes.data % alignment :]


def _on_huge_pages(size: int) -> np.ndarray:
    """Small pages lie anywhere, and so crowd some sets of the second cache before it is full."""
    try:
        pages = mmap.mmap(-1, -(-size // HUGE_PAGE) * HUGE_PAGE + HUGE_PAGE, access=mmap.ACCESS_COPY)
    except OSError as fault:
        raise MemoryError(f"cannot allocate {size:,} bytes") from fault
    with suppress(OSError):  # the system may have none
        pages.madvise(mmap.MADV_HUGEPAGE)
    return _aligned(np.frombuffer(pages, np.uint8), HUGE_PAGE)[:size]


class PoolBlock:
    """Some bytes at the start of a cache line."""

    __slots__ = ("address", "bytes", "size")

    def __init__(self, size: int) -> None:
        if size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            self.bytes = _on_huge_pages(size)
        else:
            self.bytes = _aligned(np.empty(size + CACHE_LINE, np.uint8), CACHE_LINE)[:size]
        self.size, self.address = size, self.bytes.ctypes.data

    def tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Over the block's memory, for as long as the caller holds the block."""
        count = math.prod(shape)
        if not count:
            return torch.empty(shape, dtype=dtype, device=_CPU)
        return torch.frombuffer(self.bytes, dtype=dtype, count=count).view(shape)


class Pool:
    """Idle blocks by size. Sizes rise by a quarter at most, so that ragged minibatches find each other's blocks.

    Threads need no lock: a list's `pop` and `append` are atomic, and a miscount of idle bytes lasts only until the
    pool is next emptied.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[PoolBlock]] = defaultdict(list)
        self._idle_bytes = 0
        self._lent: dict[int, tuple[object, PoolBlock]] = {}  # with a weak reference to what a tensor holds of each

    def take(self, size: int) -> PoolBlock:
        grain = 1 << max(size.bit_length() - 3, 10)
        size = -(-size // grain) * grain
        try:
            block = self._idle[size].pop()
        except IndexError:
            return PoolBlock(size)
        self._idle_bytes -= size
        return block

    def give(self, block: PoolBlock) -> None:
        if block.size > MOST_IDLE:
            return
        if self._idle_bytes + block.size > MOST_IDLE:
            self._idle, self._idle_bytes = defaultdict(list), 0
        self._idle[block.size].append(block)
        self._idle_bytes += block.size

    def result(self, shape: tuple[int, ...], dtype: torch.dtype, size: int, least: int) -> torch.Tensor:
        """`size` bytes for the caller to keep. From `least` on it is a block, which comes back when it is freed."""
        if size < least:  # torch is quicker to read sizes one by one than in a tuple
            return torch.empty(*shape, dtype=dtype, device=_CPU) if shape else torch.empty((), dtype=dtype, device=_CPU)
        block = self.take(size)
        lent = block.bytes[:size]
        watch = weakref.ref(lent, self._take_back)
        self._lent[id(watch)] = watch, block
        return torch.frombuffer(lent, dtype=dtype).resize_(shape)  # autograd would restrict changes to a view

    def _take_back(self, watch: object) -> None:
        self.give(self._lent.pop(id(watch))[1])


POOL = Pool()
