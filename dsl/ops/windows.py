"""The geometry that convolution and pooling share: where the windows lie along each axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from brainc.dsl import limits
from brainc.dsl.network.graph import Coordinates, Field, Node
from brainc.dsl.network.types import Shape, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault

T = TypeVar("T")


def per_axis(kind: kinds.Kind) -> kinds.Kind:
    def check(value: Any) -> Any:
        if value == ():
            raise kinds.Unsuitable("one value, or one for each axis")
        return kinds.several(kind)(value)

    return check


LAYOUT = Field(kinds.choice("CHW", "cudnn", "HWC", "legacy"), "CHW")
GEOMETRY = {
    "kernelShape": Field(per_axis(kinds.whole(1))),
    "strideShape": Field(per_axis(kinds.whole(1)), (1,)),
    "dimPadding": Field(per_axis(kinds.flag), (True,)),
    "dimPadLower": Field(per_axis(kinds.whole(0)), (0,)),
    "dimPadUpper": Field(per_axis(kinds.whole(0)), (0,)),
    "imageLayout": LAYOUT,
}


def channels_first(node: Node) -> bool:
    """Whether the node has the legacy layout, in which an image is [C x W x H]."""
    return node.options["imageLayout"] in ("HWC", "legacy")


class Window(NamedTuple):
    """Along an axis of `size` cells, window i of `number` reads the cells start + i * stride + j * dilation."""

    size: int
    kernel: int
    stride: int
    dilation: int
    start: int
    number: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def end(self) -> int:
        """Where the last window stops, which may be beyond the axis."""
        return self.start + (self.number - 1) * self.stride + self.reach

    @property
    def is_identity(self) -> bool:
        return self.kernel == 1 and self.start == 0 and self.number == self.size == self.end


class AxisOptions(NamedTuple):
    """What the user asks for along one axis."""

    kernel: int
    stride: int
    dilation: int
    automatic: bool
    lower: int
    upper: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def extended(values: Sequence[T], listed: int, rest: Sequence[T], name: str, x: Node) -> tuple[T, ...]:
    """`values` with the last one repeated over the `listed` axes of the kernel, and then those of `rest`."""
    if len(values) > len(rest):
        help = "an image is (width : height : channels); `NewReshape` gives a flat vector those axes"
        raise Fault(
            f"has {len(values)} values in its {name}, but {show_shape(x.type.shape)} has fewer axes", x, help=help
        )
    given = (*values, *[values[-1]] * (listed - len(values)))
    return (*given, *rest[len(given) :])


def settings(options: Mapping[str, Any], x: Node, unlisted: Shape) -> list[AxisOptions]:
    """One for each axis. `unlisted` has the kernel and the stride of the axes that the user's kernel leaves out."""
    rank, listed = len(unlisted), len(options["kernelShape"])
    rows: Iterator[tuple[Any, ...]] = zip(
        extended(options["kernelShape"], listed, unlisted, "kernel", x),
        extended(options["strideShape"], listed, unlisted, "`stride`", x),
        extended(options.get("dimDilation", (1,)), listed, (1,) * rank, "`dilation`", x),
        extended(options["dimPadding"], listed, (False,) * rank, "padding", x),
        extended(options["dimPadLower"], listed, (0,) * rank, "`lowerPad`", x),
        extended(options["dimPadUpper"], listed, (0,) * rank, "`upperPad`", x),
        strict=True,
    )
    return [AxisOptions(*row) for row in rows]


def place(setting: AxisOptions, size: int, axis: int, x: Node, *, round_up: bool = False) -> Window:
    kernel, stride, dilation, automatic, lower, upper = setting
    room = size - 1 if automatic else size + lower + upper - setting.reach
    if room < 0:
        raise Fault(f"has a window of {setting.reach} on axis {axis + 1}, where there are only {size} values", x)
    if not automatic and (lower or upper) and room % stride:
        raise Fault(
            f"cannot fill axis {axis + 1} exactly: windows of {setting.reach} at a stride of {stride} "
            f"leave {room % stride} of {lower} + {size} + {upper} values over",
            x,
            help="change `lowerPad` or `upperPad`, or use automatic padding",
        )
    steps = -(-room // stride) if round_up else room // stride
    # Automatic padding centres the windows' middles on the axis, rounding towards 0.
    start = int((room - steps * stride) / 2) - (setting.reach - 1) // 2 if automatic else -lower
    return Window(size, kernel, stride, dilation, start, steps + 1)


def limit_padding(windows: Sequence[Window], x: Node) -> None:
    added = math.prod(max(w.end, w.size) - min(w.start, 0) for w in windows) - math.prod(w.size for w in windows)
    if added > limits.PADDING:
        message = f"pads a sample with {added:,} values, more than the limit of {limits.PADDING:,}"
        raise Fault(message, x, help="use a smaller window, `dilation` or padding")


def limit_overlap(windows: list[Window], x: Node) -> None:
    overlaps = [1 if w.number == 1 else -(-w.kernel // w.stride) for w in windows]
    counts = [(count, f"along axis {axis}", limits.WINDOWS_ON_AN_AXIS) for axis, count in enumerate(overlaps, 1)]
    for count, where, limit in [*counts, (math.prod(overlaps), "over all axes", limits.WINDOWS_ON_A_VALUE)]:
        if count > limit:
            message = f"has windows that overlap {count:,} deep {where}, more than the limit of {limit:,}"
            raise Fault(message, x, help="use a smaller window or a larger stride; `ReduceMax` takes a whole axis")


def windows_of(node: Node) -> list[Window]:
    return [Window(*window) for window in node.attrs["windows"]]


def window_coordinates(node: Node, x: Node, *, transposed: bool = False) -> Iterator[tuple[Node, Coordinates]]:
    """A window stands for its middle cell; of two middles, for the first."""
    from fractions import Fraction  # slow to import, and few networks need it

    windows = windows_of(node)[:2]
    if len(windows) == 2 and not channels_first(node):
        maps = [(Fraction(w.stride), Fraction(w.start + (w.reach - 1) // 2)) for w in windows]
        yield x, tuple((1 / scale, -shift / scale) if transposed else (scale, shift) for scale, shift in maps)
