"""Stacks of standard recurrent layers, with all their weights in one parameter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from brainc.dsl import limits
from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, is_known, require_dynamic, require_static, sized
from brainc.dsl.ops.kinds import signature

GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


class OptimizedRNNStack(Op):
    arity = (2, 2)
    fields = signature(
        hiddenDims=Field(kinds.whole(1)),
        numLayers=Field(kinds.whole(1, limits.STACK_LAYERS), 1),
        bidirectional=Field(kinds.flag, False),
        recurrentOp=Field(kinds.choice(*GATES), "lstm"),
        axis=Field(kinds.whole(), -1),
    )

    def prepare(self, node: Node) -> None:
        if node.options.pop("axis") != -1:
            help = "feed the columns as a sequence and use `axis=-1`, or apply a cell to each `Slice` in turn"
            raise Fault("along a static axis is not supported", help=help)

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        weights, x = node.inputs
        if is_known(x.type):
            yield weights, sized(weights.type.shape, _weights_shape(node))

    def infer(self, node: Node, axes: Axes) -> Type:
        (weights, x), (rows, columns) = node.inputs, _weights_shape(node)
        require_static(weights, "its weights")
        require_dynamic(x)
        if weights.type.size != rows * columns:
            message = f"needs weights of {show_shape((rows, columns))}, not {show_shape(weights.type.shape)}"
            raise Fault(message, weights, x, help="the shape (0:0) is inferred")
        node.attrs = dict(node.options)
        return Type((rows * (1 + node.options["bidirectional"]),), x.type.axis)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


def _weights_shape(node: Node) -> Shape:
    hidden, layers = node.options["hiddenDims"], node.options["numLayers"]
    directions = 1 + node.options["bidirectional"]
    inputs = node.inputs[1].type.size + (layers - 1) * directions * hidden
    return hidden, GATES[node.options["recurrentOp"]] * directions * (inputs + layers * (hidden + 2))


OPS = (OptimizedRNNStack("OptimizedRNNStack"),)
