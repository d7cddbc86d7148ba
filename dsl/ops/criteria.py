"""Criteria and metrics. Most give one number for the whole minibatch.

The attribute `reduction` says how the results of several minibatches merge: "sum", "mean", or "whole" if they cannot.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from brainc.dsl import limits
from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import NamedAxis, Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, is_known, is_parameter, padded, require_dynamic, sized, static_axis
from brainc.dsl.ops.kinds import signature


def _whole_constant(operand: Node, role: str, least: int) -> int:
    fixed = is_parameter(operand) and not operand.attrs["learningRateMultiplier"] and operand.type.size == 1
    value = operand.attrs.get("values", [operand.attrs.get("value")])[0] if fixed else None
    if value is None or not least <= value <= limits.TENSOR_SIZE or value % 1:
        raise Fault(f"needs a constant whole number of at least {least} for {role}", operand)
    return int(value)


def _over_batch(axis: NamedAxis | None, reduction: str) -> dict[str, object]:
    return {"over": "batch" if axis else None, "reduction": reduction}


class Pairwise(Op):
    """Compares two operands value by value, in memory order."""

    arity = (2, 2)

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        for operand, other in (node.inputs[:2], node.inputs[1::-1]):
            if is_known(other.type):
                yield operand, sized(operand.type.shape, other.type.shape)

    def paired(self, node: Node, axes: Axes, count: int = 2) -> NamedAxis | None:
        first, *others = node.inputs[:count]
        for other in others:
            a, b = (tuple(size for size in x.type.shape if size > 1) for x in (first, other))
            if first.type.size != other.type.size or (a != b and min(len(a), len(b)) > 1):
                message = f"cannot compare {show_shape(first.type.shape)} with {show_shape(other.type.shape)}"
                help = "a label is a vector with a value for each class, not a class's number"
                is_a_number = first.type.size == 1 and isinstance(self, Classes)
                raise Fault(message, first, other, help=help if is_a_number else "")
        return axes.meet(node, first, *others)


class Criterion(Pairwise):
    def infer(self, node: Node, axes: Axes) -> Type:
        node.attrs = _over_batch(self.paired(node, axes), "sum")
        return Type((1,))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return () if node.options.get("axis") else node.inputs


class Classes(Criterion):
    """Labels against scores. With an `axis`, the classes lie along it and there is a result for each sample."""

    fields = signature(axis=Field(kinds.optional(kinds.whole(0, limits.RANK)), None, own=True))

    def infer(self, node: Node, axes: Axes) -> Type:
        if not node.options["axis"]:
            return super().infer(node, axes)
        labels, scores = node.inputs[:2]
        axis, shape = static_axis(scores, node.options["axis"]), scores.type.shape
        node.attrs = {"axis": axis}
        rank = max(len(shape), len(labels.type.shape))
        shape = padded(shape, rank)
        if padded(labels.type.shape, rank) != shape:
            raise Fault(f"cannot compare {show_shape(labels.type.shape)} with {show_shape(shape)}", labels, scores)
        return Type((*shape[:axis], 1, *shape[axis + 1 :]), axes.meet(node, labels, scores))


class ClassificationError(Classes):
    arity = (2, 3)

    def infer(self, node: Node, axes: Axes) -> Type:
        top = _whole_constant(node.inputs[2], "`topN`", 1) if len(node.inputs) == 3 else 1
        if top > 1 and node.options["axis"]:
            raise Fault("takes `topN` or `axis`, not both")
        axis, classes = super().infer(node, axes).axis, node.inputs[1].type.size
        if top > classes:
            axes.warn(node, f"`{node.title}` takes the best {top} of {classes} classes, so it is always 0", [])
        node.attrs["topN"] = top
        return Type((1,), axis)


class Logistic(Criterion):
    arity = (2, 3)

    def infer(self, node: Node, axes: Axes) -> Type:
        weighted = len(node.inputs) == 3  # the weights are then scaled by their mean over the minibatch
        node.attrs = _over_batch(self.paired(node, axes, 3), "whole" if weighted else "sum")
        return Type((1,))


class Ranking(Criterion):
    arity = (3, 3)

    def infer(self, node: Node, axes: Axes) -> Type:
        require_dynamic(*node.inputs)
        for operand, role in zip(node.inputs, ("gain", "prediction", "query id"), strict=True):
            if operand.type.size != 1:
                raise Fault(f"needs one {role} for each sample, not {show_shape(operand.type.shape)}", operand)
        node.attrs = _over_batch(axes.meet(node, *node.inputs), "whole")
        return Type((1,))


class OverBatch(Op):
    def __init__(self, name: str, reduction: str) -> None:
        super().__init__(name)
        self._reduction = reduction

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,) = node.inputs
        node.attrs = _over_batch(x.type.axis, self._reduction)
        return Type(x.type.shape if self._reduction == "mean" else (1,))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class CosDistance(Pairwise):
    def infer(self, node: Node, axes: Axes) -> Type:
        return Type((1,), self.paired(node, axes))

    def estimate(self, node: Node) -> Shape:
        return (1,)


class CosDistanceWithNegativeSamples(Criterion):
    arity = (4, 4)

    def infer(self, node: Node, axes: Axes) -> Type:
        require_dynamic(*node.inputs[:2])
        shift = _whole_constant(node.inputs[2], "`numShifts`", 0)
        negatives = _whole_constant(node.inputs[3], "`numNegSamples`", 0)
        if negatives > limits.NEGATIVE_SAMPLES:
            message = f"has {negatives:,} negative samples, more than the limit of {limits.NEGATIVE_SAMPLES:,}"
            raise Fault(message, help="they are other samples of the minibatch; 50 are usual")
        axis = self.paired(node, axes)
        node.attrs = _over_batch(axis, "whole") | {"shift": shift}
        return Type((negatives + 1,), axis)


OPS = (
    Classes("CrossEntropyWithSoftmax"),
    ClassificationError("ClassificationError"),
    Criterion("CrossEntropy"),
    Criterion("SquareError"),
    Logistic("Logistic"),
    Ranking("LambdaRank"),
    Ranking("NDCG1Eval"),
    OverBatch("MatrixL1Reg", "sum"),
    OverBatch("MatrixL2Reg", "whole"),
    OverBatch("EpochAccumulator", "mean"),
    CosDistance("CosDistance"),
    CosDistanceWithNegativeSamples("CosDistanceWithNegativeSamples"),
)
