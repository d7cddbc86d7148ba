"""Operations that rearrange the values within a sample."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from brainc.dsl import limits
from brainc.dsl.network.graph import Axes, Coordinates, Field, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, aligned, padded, static_axis
from brainc.dsl.ops.elementwise import PASS, broadcast
from brainc.dsl.ops.kinds import signature
from brainc.dsl.ops.sequences import TIME_SLICE


class Reshape(Op):
    fields = signature(
        shape=Field(kinds.shape),
        beginAxis=Field(kinds.whole(0), 0),
        endAxis=Field(kinds.whole(0), 0),
    )

    def prepare(self, node: Node) -> None:
        node.options["dims"] = node.options.pop("shape")  # `shape` would claim to be the node's whole shape
        if node.options["dims"].count(0) > 1:
            raise Fault("can infer only one dimension, and is given more than one 0")

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), options = node.inputs, node.options
        if "numRows" in options:
            return _LEGACY_RESHAPE.infer(node, axes)
        shape = x.type.shape
        begin, end = (options["beginAxis"] or 1) - 1, (options["endAxis"] or len(shape) + 1) - 1
        if not begin <= end <= len(shape):
            raise Fault(f"cannot replace the axes from {begin + 1} up to {end + 1} of {show_shape(shape)}", x)
        return replace(x.type, shape=shape[:begin] + _filled(options["dims"], shape[begin:end], x) + shape[end:])

    def estimate(self, node: Node) -> Shape:
        return () if node.options.get("beginAxis") or node.options.get("endAxis") else node.options["dims"]

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        return aligned(node, node.inputs)


def _filled(dims: Shape, old: Shape, x: Node) -> Shape:
    size, given = math.prod(old), math.prod(filter(None, dims))
    if size % given or (all(dims) and size != given):
        counts = f"{size} values against {given}" if all(dims) else f"{size} is not a multiple of {given}"
        raise Fault(f"cannot turn {show_shape(old or (1,))} into {show_shape(dims)}: {counts}", x)
    return tuple(dim or size // given for dim in dims)


class LegacyReshape(Op):
    """It becomes a `Reshape`, unless its operand turns out to be a sequence of samples of another size."""

    fields = signature(
        numRows=Field(kinds.whole(1)),
        imageChannels=Field(kinds.whole(0), 0),
        imageWidth=Field(kinds.whole(0), 0),
        imageHeight=Field(kinds.whole(0), 0),
    )

    def prepare(self, node: Node) -> None:
        rows, *image = node.options.values()
        if any(image) and image.count(0) > 1:
            raise Fault("needs at least two of `imageWidth`, `imageHeight` and `imageChannels`")
        node.op, node.options["dims"] = _RESHAPE, tuple(image) if any(image) else (rows,)

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), rows = node.inputs, node.options["numRows"]
        sample, size = _filled(node.options["dims"], (rows,), x), x.type.size
        node.op = _RESHAPE if x.type.axis is None or rows == size else self
        if x.type.axis is None:
            return Type(sample + _filled((rows, 0), x.type.shape, x)[1:])
        if rows == size:
            return replace(x.type, shape=sample)
        if max(rows, size) % min(rows, size):
            message = f"cannot restack time steps of {size} values into steps of {rows}: neither divides the other"
            raise Fault(message, x, help="`NewReshape (x, dims)` changes the shape of each sample")
        change = f"/{rows // size}" if rows > size else f"*{size // rows}"
        return Type(sample, axes.axis((x.type.axis, change), f"{x.describe()}{change}", node))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class Slice(Op):
    fields = signature(
        beginIndex=Field(kinds.whole()),
        endIndex=Field(kinds.whole()),
        axis=Field(kinds.whole(-1, limits.RANK), 1),
    )

    def prepare(self, node: Node) -> None:
        if node.options["axis"] == 0:
            raise Fault("has no axis 0", help="axes count from 1, and -1 is the sequence axis")
        if node.options["axis"] == -1:
            node.op = TIME_SLICE if node.options["beginIndex"] or node.options["endIndex"] else PASS
            node.op.prepare(node)

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), first, last = node.inputs, node.options["beginIndex"], node.options["endIndex"]
        axis, shape = static_axis(x, node.options["axis"]), x.type.shape
        begin = first + shape[axis] if first < 0 else first
        end = last + shape[axis] if last <= 0 else last
        if not 0 <= begin < end <= shape[axis]:
            message = f"cannot take {first} up to {last} from axis {axis + 1} of {show_shape(shape)}"
            help = (
                "indices count from 0 and the end is left out; a negative one counts from the end, as does an end of 0"
            )
            raise Fault(message, x, help=help)
        node.attrs = {"axis": axis, "begin": begin, "end": end}
        return Type((*shape[:axis], end - begin, *shape[axis + 1 :]), x.type.axis)

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        shifts = (node.attrs["begin"] if axis == node.attrs["axis"] else 0 for axis in (0, 1))
        return [(node.inputs[0], tuple((1, shift) for shift in shifts))]


class RowStack(Op):
    arity = (1, limits.ARRAY_LENGTH)
    fields = signature(axis=Field(kinds.axis_number, 1))

    def infer(self, node: Node, axes: Axes) -> Type:
        axis = (node.options["axis"] or len(node.inputs[0].type.shape)) - 1
        shape = list(padded(broadcast(node.inputs, except_axis=axis), axis + 1))
        shape[axis] = sum(padded(x.type.shape, axis + 1)[axis] for x in node.inputs)
        node.attrs = {"axis": axis}
        return Type(tuple(shape), axes.meet(node, *node.inputs))

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        return aligned(node, node.inputs)


class RowRepeat(Op):
    fields = signature(numRepeats=Field(kinds.whole(1, limits.NODES)))

    def prepare(self, node: Node) -> None:
        # Whole copies follow each other in memory, so it is the last axis that grows.
        node.op, node.inputs, node.options = _ROW_STACK, node.inputs * node.options["numRepeats"], {"axis": None}


class TransposeDimensions(Op):
    fields = signature(axis1=Field(kinds.axis_number), axis2=Field(kinds.axis_number))

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,), a, b = node.inputs, node.options["axis1"] - 1, node.options["axis2"] - 1
        shape = list(padded(x.type.shape, max(a, b) + 1))
        shape[a], shape[b] = shape[b], shape[a]
        node.attrs = {"axis1": a, "axis2": b}
        return Type(tuple(shape), x.type.axis)

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        return aligned(node, node.inputs) if min(node.attrs.values()) > 1 else ()


_RESHAPE, _LEGACY_RESHAPE, _ROW_STACK = Reshape("Reshape"), LegacyReshape("LegacyReshape"), RowStack("RowStack")

OPS = (
    _RESHAPE,
    _LEGACY_RESHAPE,
    Slice("Slice"),
    _ROW_STACK,
    RowRepeat("RowRepeat"),
    TransposeDimensions("TransposeDimensions"),
)
