"""Convolution and its transpose. Every axis has windows, the channels too; the maps multiply the last axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from brainc.dsl.network.graph import Axes, Coordinates, Field, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, is_known, require_static, sized
from brainc.dsl.ops.kinds import signature
from brainc.dsl.ops.windows import (
    GEOMETRY,
    AxisOptions,
    Window,
    channels_first,
    extended,
    limit_overlap,
    limit_padding,
    per_axis,
    place,
    settings,
    window_coordinates,
)


def sliding_axes(windows: Sequence[Window]) -> int:
    """The number of leading axes along which the kernel moves. Each later axis has one window, as channels do."""
    count = len(windows)
    while count and windows[count - 1].number == 1 and windows[count - 1].reach == windows[count - 1].kernel:
        count -= 1
    return count


class Convolution(Op):
    arity = (2, 2)
    fields = signature(
        **GEOMETRY,
        mapCount=Field(per_axis(kinds.whole(0)), (0,)),
        dimSharing=Field(per_axis(kinds.flag), (True,)),
        dimDilation=Field(per_axis(kinds.whole(1)), (1,)),
        transpose=Field(kinds.flag, False),
        dimOutputShape=Field(kinds.optional(kinds.shape), None),
    )

    def prepare(self, node: Node) -> None:
        if any(count != 1 for count in node.options["mapCount"][:-1]):
            raise Fault("can put its maps only on the last axis", help="give `mapDims` as one number")

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        weights, x = node.inputs
        given = weights.type.shape
        if is_known(x.type) and not is_known(weights.type):
            kernel = _kernel(node)
            if len(given) > len(kernel) + 1 and 0 in given[len(kernel) :]:
                help = f"reshape it to ({':'.join(map(str, x.type.shape))}:1) if it has one channel"
                raise Fault(f"finds no axis of channels in {show_shape(x.type.shape)}", x, weights, help=help)
            if maps := _maps(node) or given[0 if len(given) == 2 else -1]:
                count = maps * _places(node) if _maps(node) else maps
                yield weights, sized(given, (count, math.prod(kernel)) if len(given) == 2 else (*kernel, count))

    def infer(self, node: Node, axes: Axes) -> Type:
        weights, x = node.inputs
        require_static(weights, "its weights")
        kernel, places = _kernel(node), _places(node)
        maps = _maps(node) or max(weights.type.size // (math.prod(kernel) * places), 1)
        if weights.type.size != math.prod(kernel) * places * maps:
            message = f"needs weights of {show_shape((*kernel, places * maps))}, not {show_shape(weights.type.shape)}"
            last = "maps" if places == 1 else f"{places} windows times the maps"
            raise Fault(message, weights, x, help=f"they are (kernel : channels : {last}), and a 0 is inferred")
        return Type(_laid_out(node, maps), x.type.axis)

    def estimate(self, node: Node) -> Shape:
        with suppress(Fault):
            if is_known(node.inputs[1].type) and (maps := _maps(node)):
                return _laid_out(node, maps)
        return ()

    def coordinates(self, node: Node) -> Iterator[tuple[Node, Coordinates]]:
        return window_coordinates(node, node.inputs[1], transposed=node.options["transpose"])


def _planar(node: Node, shape: Shape) -> Shape:
    if not channels_first(node):
        return shape
    if len(shape) != 3:
        raise Fault(f"needs (channels : width : height) for the layout 'HWC', not {show_shape(shape)}", node.inputs[1])
    return (*shape[1:], shape[0])


def _kernel(node: Node) -> Shape:
    x = node.inputs[1]
    return tuple(setting.kernel for setting in settings(node.options, x, _planar(node, x.type.shape)))


def _sharing(node: Node) -> tuple[bool, ...]:
    x, listed = node.inputs[1], len(node.options["kernelShape"])
    return extended(node.options["dimSharing"], listed, (True,) * len(x.type.shape), "`sharing`", x)


def _places(node: Node) -> int:
    """How many kernels a map has: one for each window along the axes that do not share theirs."""
    x, sharing = node.inputs[1], _sharing(node)
    if all(sharing) or node.options["transpose"]:
        return 1
    shape = _planar(node, x.type.shape)
    asked = settings(node.options, x, shape)
    return math.prod(place(asked[axis], size, axis, x).number for axis, size in enumerate(shape) if not sharing[axis])


def _maps(node: Node) -> int:
    """The number of kernels, or 0 if only the weights can tell."""
    count: int = node.options["mapCount"][-1]
    return count or (_planar(node, node.inputs[1].type.shape)[-1] if node.options["transpose"] else 0)


def _laid_out(node: Node, maps: int) -> Shape:
    """Places the windows, sets the node's attributes, and gives its shape."""
    x, transposed = node.inputs[1], node.options["transpose"]
    shape, wanted = _planar(node, x.type.shape), node.options["dimOutputShape"]
    asked = settings(node.options, x, shape)
    wanted = _planar(node, wanted) if wanted and any(wanted) else None
    if transposed:
        windows = _transposed_windows(asked, shape, maps, wanted, x)
        result = tuple(window.size for window in windows)
    else:
        windows = [place(asked[axis], size, axis, x) for axis, size in enumerate(shape)]
        result = (*(window.number for window in windows[:-1]), windows[-1].number * maps)
    if wanted and wanted != result:
        raise Fault(f"gives {show_shape(result)}, and not the `outputShape` {show_shape(wanted)}", x)
    unshared = [axis for axis, shared in enumerate(_sharing(node)) if not shared and windows[axis].number > 1]
    _require_supported(node, windows, unshared)
    limit_padding(windows, x)
    if channels_first(node):  # the legacy layout pads half a kernel in front, whatever the stride
        for axis in (0, 1):
            if asked[axis].automatic:
                windows[axis] = windows[axis]._replace(start=-(windows[axis].reach // 2))
        result = (result[2], *result[:2])
    node.attrs = {"windows": windows, "maps": maps, "transpose": transposed, "channelsFirst": channels_first(node)}
    if unshared:
        node.attrs["unshared"] = unshared
    return result


def _transposed_windows(
    asked: list[AxisOptions], shape: Shape, maps: int, wanted: Shape | None, x: Node
) -> list[Window]:
    """The windows of the convolution that would turn the result into `shape`."""
    if shape[-1] % maps:
        raise Fault(f"is set up for {maps} input channels, but its input has {shape[-1]}", x)
    if wanted and len(wanted) != len(shape):
        raise Fault(f"needs an `outputShape` with {len(shape)} axes, channels included, not {show_shape(wanted)}", x)
    numbers, channels = (*shape[:-1], shape[-1] // maps), asked[-1].kernel
    if numbers[-1] == 1 and (not wanted or wanted[-1] == channels):
        asked = [*asked[:-1], AxisOptions(channels, channels, 1, False, 0, 0)]  # padding is not meant for the channels
    windows = []
    for axis, (setting, number) in enumerate(zip(asked, numbers, strict=True)):
        last = 1 if setting.automatic else setting.reach - setting.lower - setting.upper
        least = (number - 1) * setting.stride + last
        if least < 1:
            raise Fault(f"has so much padding on axis {axis + 1} that no values are left", x)
        most = least + (setting.stride - 1) * (setting.automatic or not (setting.lower or setting.upper))
        if wanted and not least <= wanted[axis] <= most:
            sizes = f"{least} to {most}" if most > least else f"{least}"
            message = f"cannot give the `outputShape` {show_shape(wanted)}: axis {axis + 1} can have {sizes} values"
            raise Fault(message, x)
        windows.append(place(setting, wanted[axis] if wanted else least, axis, x))
    return windows


def _require_supported(node: Node, windows: list[Window], unshared: list[int]) -> None:
    x = node.inputs[1]
    if unshared:
        if node.options["transpose"] or channels_first(node) or any(w.reach > w.kernel for w in windows):
            help = "use `sharing=true`; for weights that differ by position, use `Times` or `.*`"
            raise Fault("with `sharing=false` is not supported if it is transposed, dilated or 'HWC'", help=help)
        limit_overlap(windows, x)
    moving = [w for w in windows[: sliding_axes(windows)] if (w.size, w.kernel, w.number) != (1, 1, 1)]
    if len(moving) > 3:
        help = "a kernel that lists the channels slides along them too, if they are padded; leave them out of it"
        raise Fault(f"slides along {len(moving)} axes, and at most 3 are supported", x, help=help)


OPS = (Convolution("Convolution"),)
