"""Inputs, parameters and constants."""

from __future__ import annotations

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Origin, Type, Value
from brainc.lowering.rules.context import Context, Feed, Lowered, lowers, shape_of
from brainc.lowering.sparse import Sparse


def is_constant(node: Node) -> bool:
    """Whether a parameter is one fixed number, which kernels can hold unless the caller supplies another value."""
    return node.attrs.get("init") == "fixedValue" and not node.attrs["learningRateMultiplier"]


@lowers("InputValue", "SparseInputValue", "LearnableParameter", "Mean", "InvStdDev")
def _source(context: Context, node: Node) -> Lowered:
    parameter = node.type.axis is None
    if node.name not in context.feeds and parameter and is_constant(node):
        return b.constant(node.attrs["value"], context.real, shape_of(node))
    feed = context.feeds.get(node.name, Feed(context.stored, node.type.sparse))
    type = Type(shape_of(node), feed.dtype, context.axis(node))
    if feed.one_hot:
        return Sparse.one_hot(node.name, type, context.real)
    if feed.sparse:
        return Sparse.input(node.name, type, context.real)
    context.sources[node.name] = Value(p.Input(node.name, parameter), (), type, Origin(node.name, node.span))
    return b.cast(context.sources[node.name], context.real)
