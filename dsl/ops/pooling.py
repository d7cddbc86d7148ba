"""Pooling, unpooling, and pooling of regions."""

from __future__ import annotations

import math
from collections.abc import Iterator

from brainc.dsl.network.graph import Axes, Coordinates, Field, Node, Op
from brainc.dsl.network.types import Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import SAME_PLACE, Fault, padded
from brainc.dsl.ops.kinds import signature
from brainc.dsl.ops.windows import (
    GEOMETRY,
    LAYOUT,
    Window,
    channels_first,
    limit_overlap,
    limit_padding,
    place,
    settings,
    window_coordinates,
)


def _windows(node: Node, x: Node) -> list[Window]:
    asked = settings(node.options, x, (1,) * len(x.type.shape))
    windows = []
    for axis, (setting, size) in enumerate(zip(asked, x.type.shape, strict=True)):
        window = place(setting, size, axis, x, round_up=node.options.get("ceilOut", False))
        if window.start + window.kernel <= 0 or window.end - window.kernel >= size:
            help = "use less padding, or no `ceilOutDim`"
            raise Fault(f"has a window on axis {axis + 1} that holds nothing but padding", x, help=help)
        windows.append(window)
    limit_padding(windows, x)
    limit_overlap(windows, x)
    return windows


def require_planar(node: Node) -> None:
    if channels_first(node):
        help = "bring the image to (width : height : channels) with `TransposeDimensions`, and use `imageLayout='CHW'`"
        raise Fault("does not work on the layout 'HWC'", help=help)


class Pooling(Op):
    fields = signature(
        **GEOMETRY,
        pool=Field(kinds.choice("max", "average", "Max", "Average")),
        ceilOut=Field(kinds.flag, False),
        poolIncludePad=Field(kinds.flag, False),
    )

    def prepare(self, node: Node) -> None:
        require_planar(node)

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), options = node.inputs, node.options
        windows = _windows(node, x)
        node.attrs = {"windows": windows, "pool": options["pool"].lower(), "includePad": options["poolIncludePad"]}
        return Type(tuple(window.number for window in windows), x.type.axis)

    def coordinates(self, node: Node) -> Iterator[tuple[Node, Coordinates]]:
        return window_coordinates(node, node.inputs[0])


class OldPooling(Pooling):
    """Two axes, and no padding."""

    fields = signature(
        windowWidth=Field(kinds.whole(1)),
        windowHeight=Field(kinds.whole(1)),
        horizontalSubsample=Field(kinds.whole(1)),
        verticalSubsample=Field(kinds.whole(1)),
        imageLayout=LAYOUT,
    )

    def prepare(self, node: Node) -> None:
        given, channels = node.options, (1,) * channels_first(node)
        node.options = given | {
            "kernelShape": (*channels, given["windowWidth"], given["windowHeight"]),
            "strideShape": (*channels, given["horizontalSubsample"], given["verticalSubsample"]),
            "dimPadding": (False,),
            "dimPadLower": (0,),
            "dimPadUpper": (0,),
            "pool": self.name.removesuffix("Pooling"),
            "poolIncludePad": False,
        }


class MaxUnpooling(Op):
    arity = (2, 2)
    fields = signature(**GEOMETRY)

    def prepare(self, node: Node) -> None:
        require_planar(node)

    def infer(self, node: Node, axes: Axes) -> Type:
        values, original = node.inputs
        windows = _windows(node, original)
        pooled = tuple(window.number for window in windows)
        if padded(pooled, len(values.type.shape)) != padded(values.type.shape, len(pooled)):
            message = f"needs {show_shape(pooled)}, which pooling `{original.describe()}` gives, "
            help = "the values to spread come first, and then the input of the pooling"
            raise Fault(message + f"not {show_shape(values.type.shape)}", values, original, help=help)
        node.attrs = {"windows": windows}
        return Type(original.type.shape, axes.meet(node, values, original))

    def coordinates(self, node: Node) -> Iterator[tuple[Node, Coordinates]]:
        yield from window_coordinates(node, node.inputs[0], transposed=True)
        yield node.inputs[1], SAME_PLACE


class ROIPooling(Op):
    arity = (2, 2)
    fields = signature(
        roiOutputShape=Field(kinds.several(kinds.whole(1))),
        featureScale=Field(kinds.number, 1 / 16),
        pool=Field(kinds.choice("max"), "max"),
    )

    def prepare(self, node: Node) -> None:
        if len(node.options["roiOutputShape"]) != 2:
            raise Fault("needs the shape of its result as (width : height)")
        if not 0 < node.options["featureScale"] < math.inf:
            raise Fault("needs a `spatialScale` above 0")

    def infer(self, node: Node, axes: Axes) -> Type:
        x, regions = node.inputs
        if len(x.type.shape) < 2 or math.prod(x.type.shape[3:]) > 1:
            raise Fault(f"needs an image of (width : height : channels), not {show_shape(x.type.shape)}", x)
        if regions.type.shape[0] != 4:
            message = f"needs its regions as (4 : count), not {show_shape(regions.type.shape)}"
            raise Fault(message, regions, help="each region is x1, y1, x2, y2")
        node.attrs = {"scale": node.options["featureScale"]}
        shape = (*node.options["roiOutputShape"], math.prod(x.type.shape[2:]), regions.type.size // 4)
        return Type(shape, axes.meet(node, x, regions))


OPS = (
    Pooling("Pooling"),
    OldPooling("MaxPooling"),
    OldPooling("AveragePooling"),
    MaxUnpooling("MaxUnpooling"),
    ROIPooling("ROIPooling"),
)
