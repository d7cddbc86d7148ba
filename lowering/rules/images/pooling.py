"""Pooling and unpooling. Small windows are a chain of maps over their cells, and large ones a reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from brainc.dsl.network.graph import Node
from brainc.dsl.ops.windows import Window, windows_of
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.windows import cells, fold, positions, unfold

MOST_TAPS = 9


def _is_small(windows: Sequence[Window]) -> bool:
    return math.prod(w.kernel for w in windows) <= MOST_TAPS


def _reduced(reduction: p.Reduction, x: Value, windows: Sequence[Window]) -> Value:
    cells = unfold(x, windows, 0 if reduction == "sum" else -math.inf)
    return b.reduce(reduction, cells, range(1, len(cells.shape), 2))


def _larger(first: Value, second: Value) -> Value:
    return b.where(b.le(second, first), first, b.where(b.eq(first, first), second, first))


def _maximum(x: Value, windows: Sequence[Window]) -> Value:
    return reduce(_larger, cells(x, windows, -math.inf)) if _is_small(windows) else _reduced("max", x, windows)


def _first_maximum(x: Value, maximum: Value, windows: Sequence[Window]) -> Value:
    """The number of the first cell that holds each window's maximum."""
    if not _is_small(windows):
        return _reduced("argmax", x, windows)
    *earlier, _ = cells(x, windows, -math.inf)
    found = b.constant(len(earlier), x.dtype, maximum.shape)
    for number, cell in reversed(list(enumerate(earlier))):
        found = b.where(b.eq(cell, maximum), number, found)
    return found


@dataclass(frozen=True)
class Pooled:
    """The stated gradient of a maximum or a sum over windows. It also tells a back end what the value is."""

    maximum: bool
    windows: tuple[Window, ...]

    def __call__(self, dy: Value, y: Value, x: Value) -> tuple[Value]:
        if not self.maximum:
            return (fold(dy, self.windows),)
        dy = b.where(b.eq(y, y), dy, 0)  # as in `ReduceMax`, no cell equals a maximum that is NaN
        return (fold(dy, self.windows, _first_maximum(x, y, self.windows)),)


def _cells_inside(windows: Sequence[Window], dtype: DType) -> Value:
    count = b.constant(1, DType.INDEX)
    for dim, w in enumerate(windows):
        if w.start >= 0 and w.end <= w.size:
            count = b.mul(count, w.kernel)
        else:
            begin = b.add(b.mul(positions(w.number, dim, len(windows)), w.stride), w.start)
            end = b.add(begin, w.kernel)
            count = b.mul(count, b.sub(b.where(b.lt(end, w.size), end, w.size), b.where(b.gt(begin, 0), begin, 0)))
    return b.cast(count, dtype)


@lowers("Pooling", "MaxPooling", "AveragePooling")
def _pooling(context: Context, node: Node) -> Value:
    x, windows = context.operand(node, 0), tuple(windows_of(node)[::-1])
    if node.attrs["pool"] == "max":
        return b.stated(_maximum(x, windows), Pooled(True, windows), x)
    total = reduce(b.add, cells(x, windows, 0)) if _is_small(windows) else _reduced("sum", x, windows)
    total = b.stated(total, Pooled(False, windows), x)
    padding_counts = node.attrs["includePad"] or all(w.start >= 0 and w.end <= w.size for w in windows)
    return b.div(total, math.prod(w.kernel for w in windows) if padding_counts else _cells_inside(windows, x.dtype))


@lowers("MaxUnpooling")
def _unpooling(context: Context, node: Node) -> Value:
    x, windows = b.stop_gradient(context.operand(node, 1)), windows_of(node)[::-1]
    x = b.where(b.eq(x, x), x, math.inf)  # or no cell would equal the maximum of a window with a NaN
    values = b.reshape(context.operand(node, 0), tuple(w.number for w in windows))
    return fold(values, windows, _first_maximum(x, _maximum(x, windows), windows), add=False)
