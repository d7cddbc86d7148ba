"""Operations that rearrange a sample. BrainScript's axis k is dimension rank - 1 - k here."""

from __future__ import annotations

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Value
from brainc.lowering.rules.context import Context, Lowered, lowers, shape_of


@lowers("Reshape", "Pass", "Trace")
def _same_memory(context: Context, node: Node) -> Lowered:
    return context.values[node.inputs[0]]


def _window(x: Value, axis: int, begin: int, end: int) -> Value:
    x = b.with_rank(x, axis + 1)
    return b.narrow(x, len(x.shape) - 1 - axis, begin, end)


@lowers("Slice")
def _slice(context: Context, node: Node) -> Value:
    return _window(context.operand(node, 0), node.attrs["axis"], node.attrs["begin"], node.attrs["end"])


@lowers("Crop")
def _crop(context: Context, node: Node) -> Value:
    x = context.operand(node, 0)
    for axis, offset in enumerate(node.attrs["offsets"]):
        x = _window(x, axis, offset, offset + node.type.shape[axis])
    return x


@lowers("TransposeDimensions")
def _transpose(context: Context, node: Node) -> Value:
    first, second = node.attrs["axis1"], node.attrs["axis2"]
    x = b.with_rank(context.operand(node, 0), max(first, second) + 1)
    order = list(range(len(x.shape)))
    order[-1 - first], order[-1 - second] = order[-1 - second], order[-1 - first]
    return b.transpose(x, order)


@lowers("RowStack")
def _splice(context: Context, node: Node) -> Value:
    shape = shape_of(node)
    dim = len(shape) - 1 - node.attrs["axis"]
    pieces = [b.with_rank(context.operand(node, i), len(shape)) for i in range(len(node.inputs))]
    return b.concat([b.broadcast(piece, b.resized(shape, dim, piece.shape[dim])) for piece in pieces], dim)
