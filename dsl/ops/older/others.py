"""Rare operations that belong to no family."""

from __future__ import annotations

from collections.abc import Sequence

from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, padded
from brainc.dsl.ops.kinds import signature
from brainc.dsl.ops.products import Times


class Diagonal(Op):
    def infer(self, node: Node, axes: Axes) -> Type:
        (x,) = node.inputs
        size = x.type.shape[0]
        if padded(x.type.shape, 2)[1] != size or x.type.size != size * size:
            raise Fault(f"needs a square matrix, not {show_shape(x.type.shape)}", x)
        return Type((1, size), x.type.axis)


class DummyCriterion(Op):
    arity = (3, 3)

    def infer(self, node: Node, axes: Axes) -> Type:
        _, derivative, prediction = node.inputs
        if derivative.type.size != prediction.type.size:
            shapes = (show_shape(x.type.shape) for x in (derivative, prediction))
            raise Fault("cannot take {} for the derivative of {}".format(*shapes), derivative, prediction)
        node.attrs = {"over": "batch" if axes.meet(node, *node.inputs) else None, "reduction": "sum"}
        return Type((1,))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class EnvironmentInput(Op):
    arity = (0, 0)
    fields = signature(propertyName=Field(kinds.choice("isTraining")))

    def infer(self, node: Node, axes: Axes) -> Type:
        return Type((1,))


class GaussianMixture(Op):
    arity = (4, 4)

    def infer(self, node: Node, axes: Axes) -> Type:
        prior, means, deviations, x = node.inputs
        count = prior.type.size
        if deviations.type.size != count:
            message = f"needs a deviation for each of {count} components, not {show_shape(deviations.type.shape)}"
            raise Fault(message, prior, deviations)
        if means.type.size != count * x.type.size:
            message = f"needs {count} means of {x.type.size} values each, not {show_shape(means.type.shape)}"
            raise Fault(message, means, x)
        return Type((1,), axes.meet(node, *node.inputs))

    def estimate(self, node: Node) -> Shape:
        return (1,)


class QuantizedTimes(Times):
    fields = signature(**Times.fields, bitShiftA=Field(kinds.whole(0, 14), 1), bitShiftB=Field(kinds.whole(0, 14), 1))

    def infer(self, node: Node, axes: Axes) -> Type:
        type = super().infer(node, axes)
        node.attrs["shifts"] = (node.options["bitShiftA"], node.options["bitShiftB"])
        return type


OPS = (
    Diagonal("Diagonal"),
    DummyCriterion("DummyCriterion"),
    EnvironmentInput("EnvironmentInput"),
    GaussianMixture("GMMLogLikelihood"),
    QuantizedTimes("QuantizedTimes"),
)
