"""Sliding windows as views of a sample, and the way back from the windows to the sample.

Each function takes one `Window` for each dimension. A window's cells are numbered in memory order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

from brainc.dsl.ops.windows import Window
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Value


def stretch(x: Value, dim: int, begin: int, end: int, fill: float = 0) -> Value:
    """The cells from `begin` up to `end` of a dimension, with `fill` wherever that range leaves it."""
    low, high = max(begin, 0), min(end, x.shape[dim])
    if low >= high:
        return b.spread(b.constant(fill, x.dtype, b.resized(x.shape, dim, end - begin)), x.axis)
    before, after = (b.constant(fill, x.dtype, b.resized(x.shape, dim, n)) for n in (low - begin, end - high))
    return b.concat([before, b.narrow(x, dim, low, high), after], dim)


def positions(size: int, dim: int, rank: int) -> Value:
    """0, 1, 2 and so on along one dimension."""
    return b.iota(b.resized((1,) * rank, dim, size))


def _depth(window: Window) -> int:
    """The number of strides that a window touches."""
    return -(-window.kernel // window.stride)


def _tight(windows: Sequence[Window]) -> list[Window]:
    """A single window has no use for its stride."""
    return [w._replace(stride=w.kernel) if w.number == 1 else w for w in windows]


def _strides(x: Value, windows: Sequence[Window], fill: float) -> Value:
    """Splits each dimension in two: whole strides, counted from the first window's start, and the cells of one."""
    shape: list[int] = []
    for dim, w in enumerate(windows):
        shape += w.number + _depth(w) - 1, w.stride
        x = stretch(x, dim, w.start, w.start + shape[-2] * w.stride, fill)
    return b.reshape(x, tuple(shape))


def cells(x: Value, windows: Sequence[Window], fill: float) -> Iterator[Value]:
    """For each cell of a window, its value in every window."""
    windows = _tight(windows)
    strides = _strides(x, windows, fill)
    for place in product(*(range(w.kernel) for w in windows)):
        view = strides
        for dim, (w, cell) in enumerate(zip(windows, place, strict=True)):
            first, within = divmod(cell, w.stride)
            view = b.narrow(b.narrow(view, 2 * dim, first, first + w.number), 2 * dim + 1, within, within + 1)
        yield b.reshape(view, tuple(w.number for w in windows))


def unfold(x: Value, windows: Sequence[Window], fill: float) -> Value:
    """Splits each dimension in two: the windows, and the cells of one."""
    windows = _tight(windows)
    x = _strides(x, windows, fill)
    for dim, w in enumerate(windows):
        pieces = [b.narrow(x, 2 * dim, first, first + w.number) for first in range(_depth(w))]
        x = b.narrow(b.concat(pieces, 2 * dim + 1), 2 * dim + 1, 0, w.kernel)
    return x


def fold(values: Value, windows: Sequence[Window], chosen: Value | None = None, *, add: bool = True) -> Value:
    """Gives each window's value to all of its cells, or only to the one whose number is in `chosen`.

    Each cell looks up the few windows that cover it, so nothing is scattered. It takes their sum, or the last of them.
    """
    windows, rank = _tight(windows), len(windows)
    grid = tuple(w.number + _depth(w) - 1 for w in windows)
    # The cells of a stride lead, because torch is slow on short innermost dimensions.
    in_stride = [positions(w.stride, dim, 2 * rank) for dim, w in enumerate(windows)]
    result = None
    for back in product(*(reversed(range(_depth(w))) for w in windows)):
        term, choice, number = values, chosen, b.constant(0, in_stride[0].dtype)
        for dim, (w, steps) in enumerate(zip(windows, back, strict=True)):
            term = stretch(term, dim, -steps, grid[dim] - steps)
            choice = choice and stretch(choice, dim, -steps, grid[dim] - steps, -1)
            cell = b.add(in_stride[dim], steps * w.stride)
            if (steps + 1) * w.stride > w.kernel:  # a cell beyond the window makes the number less than -1
                cell = b.where(b.lt(cell, w.kernel), cell, -2 * math.prod(w.kernel for w in windows))
            number = b.add(b.mul(number, w.kernel), cell)
        hit = b.eq(choice, b.cast(number, choice.dtype)) if choice else b.ge(number, 0)
        if result is not None and not add:
            result = b.where(hit, term, result)
            continue
        if choice or any(w.kernel % w.stride for w in windows):
            term = b.where(hit, term, 0)
        result = term if result is None else b.add(result, term)
    assert result is not None
    result = b.broadcast(result, (*(w.stride for w in windows), *grid))
    result = b.transpose(result, [d for dim in range(rank) for d in (rank + dim, dim)])
    result = b.reshape(result, tuple(count * w.stride for count, w in zip(grid, windows, strict=True)))
    for dim, w in enumerate(windows):
        result = stretch(result, dim, -w.start, w.size - w.start)
    return result
