"""Convolution and its transpose, as one library call between views, unless each window has a kernel of its own."""

from __future__ import annotations

import math

from brainc.dsl.network.graph import Node
from brainc.dsl.ops.convolution import sliding_axes
from brainc.dsl.ops.windows import Window, windows_of
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.windows import stretch, unfold

_ONE_CELL = Window(1, 1, 1, 1, 0, 1)


def _for_library(w: Window, sliding: bool) -> tuple[int, Window]:
    """The library pads both sides alike. For other windows, this is where to cut or pad the axis beforehand."""
    if sliding and w.start <= 0 and (w.size - 2 * w.start - w.reach) // w.stride + 1 == w.number:
        return 0, w
    return w.start, w._replace(size=w.end - w.start, start=0)


def _locally_connected(x: Value, weights: Value, windows: list[Window], maps: int, unshared: list[int]) -> Value:
    """Few of its weights are used twice in a sample, so it is a product and a sum, which fuse."""
    sizes = [(w.number if axis in unshared else 1, w.kernel) for axis, w in enumerate(windows)]
    places, kernel = zip(*reversed(sizes), strict=True)
    rank = len(windows)
    cells = b.transpose(unfold(x, windows[::-1], 0), [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)])
    cells = b.reshape(cells, (*cells.shape[:rank], math.prod(kernel)))
    return b.reduce("sum", b.mul(cells, b.reshape(weights, (maps, *places, math.prod(kernel)))), [rank + 1])


@lowers("Convolution")
def _convolution(context: Context, node: Node) -> Value:
    weights, x = context.operand(node, 0), context.operand(node, 1)
    maps, legacy, windows = node.attrs["maps"], node.attrs["channelsFirst"], windows_of(node)
    if "unshared" in node.attrs:
        return _locally_connected(x, weights, windows, maps, node.attrs["unshared"])
    if legacy:
        x = b.transpose(x, (2, 0, 1))
        weights = b.transpose(weights, (1, 0)) if len(weights.shape) == 2 else weights  # there it is a true matrix
    summed = len(windows) - sliding_axes(windows)
    windows.reverse()
    cuts = [_for_library(w, dim >= summed) for dim, w in enumerate(windows)]
    channels = math.prod(w.kernel for w in windows[:summed])
    space = [w for _, w in cuts[summed:] if (w.size, w.kernel, w.number) != (1, 1, 1)] or [_ONE_CELL]
    image, result = (1, channels, *(w.size for w in space)), (1, maps, *(w.number for w in space))
    weights = b.cast(b.reshape(weights, (maps, channels, *(w.kernel for w in space))), context.stored)
    geometry = tuple(w.stride for w in space), tuple(-w.start for w in space), tuple(w.dilation for w in space)

    if node.attrs["transpose"]:
        y = b.convolution(p.Convolution("x", *geometry), weights, b.cast(b.reshape(x, result), context.stored), image)
        y = b.reshape(y, tuple(w.size for _, w in cuts))
        for dim, (begin, _) in enumerate(cuts):
            y = stretch(y, dim, -begin, windows[dim].size - begin)
    else:
        for dim, (begin, w) in enumerate(cuts):
            x = stretch(x, dim, begin, begin + w.size)
        y = b.convolution(p.Convolution("y", *geometry), b.cast(b.reshape(x, image), context.stored), weights, result)
    if legacy:
        y = b.transpose(b.reshape(y, (node.type.shape[0], y.type.size // node.type.shape[0])), (1, 0))
    return b.cast(y, context.real)
