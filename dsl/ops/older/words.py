"""The operations of language models, which avoid a product with the whole vocabulary."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from brainc.dsl.network.graph import Axes, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops.base import Fault, is_known, require_dynamic, require_static


def columns(matrix: Node) -> int:
    return math.prod(matrix.type.shape[1:])


class LookupTable(Op):
    """A sample holds one or more words, end to end. So does the result, with a column of the table for each."""

    arity = (2, 2)

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        table, words = node.inputs
        if table.type.shape[1:] == (0,) and table.type.shape[0] and is_known(words.type):
            yield table, (table.type.shape[0], words.type.size)

    def infer(self, node: Node, axes: Axes) -> Type:
        table, words = node.inputs
        require_static(table, "its table")
        count, rest = divmod(words.type.size, columns(table))
        if rest:
            message = f"cannot cut {show_shape(words.type.shape)} into words of {columns(table)} values"
            raise Fault(message, table, words, help="the table has a column for each word of the vocabulary")
        return Type((table.type.shape[0] * count,), words.type.axis)


class WordCriterion(Op):
    """(labels, hidden, weights, other). A word's score is the hidden vector times its column of the weights."""

    arity = (4, 4)

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        _, hidden, weights, _ = node.inputs
        if weights.type.shape[:1] == (0,) and all(weights.type.shape[1:]) and is_known(hidden.type):
            yield weights, (hidden.type.size, *weights.type.shape[1:])

    def infer(self, node: Node, axes: Axes) -> Type:
        labels, hidden, weights, other = node.inputs
        require_dynamic(labels)
        require_static(weights, "its weights")
        if weights.type.shape[0] != hidden.type.size:
            message = f"needs weights with {hidden.type.size} rows, not {show_shape(weights.type.shape)}"
            raise Fault(message, hidden, weights, help="they are (hidden : words), with a column for each word")
        axes.meet(node, labels, hidden, other)
        node.attrs = {"over": "batch", "reduction": "sum"}
        return Type((1,))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class ClassBased(WordCriterion):
    def infer(self, node: Node, axes: Axes) -> Type:
        labels = node.inputs[0]
        if labels.type.size != 4:
            help = "they are the word, its class, the class's first word, and one past its last"
            raise Fault(f"needs labels of 4 values, not {show_shape(labels.type.shape)}", labels, help=help)
        return super().infer(node, axes)


class NoiseContrastive(WordCriterion):
    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        yield from super().offer(node)
        weights, bias = node.inputs[2:]
        if is_known(weights.type) and bias.type.shape.count(0) == 1:
            yield bias, tuple(size or columns(weights) for size in bias.type.shape)

    def infer(self, node: Node, axes: Axes) -> Type:
        labels, _, weights, bias = node.inputs
        if labels.type.size == 2 or (labels.type.size > 1 and labels.type.size % 2):
            help = "they are the word alone; or the word and at least one noise word, each with a log-probability"
            raise Fault(f"cannot take labels of {show_shape(labels.type.shape)}", labels, help=help)
        require_static(bias, "its bias")
        if bias.type.size != columns(weights):
            message = f"needs a bias for each of {columns(weights)} words, not {show_shape(bias.type.shape)}"
            raise Fault(message, weights, bias)
        return super().infer(node, axes)


OPS = (
    LookupTable("LookupTable"),
    ClassBased("ClassBasedCrossEntropyWithSoftmax"),
    NoiseContrastive("NCEBasedCrossEntropyWithSoftmax"),
)
