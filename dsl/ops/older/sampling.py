"""Classes that are drawn by their weights, as for a sampled softmax."""

from __future__ import annotations

from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import Type
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, require_static
from brainc.dsl.ops.kinds import signature


class Sampling(Op):
    fields = signature(sizeOfSampledSet=Field(kinds.whole(1)), allowDuplicates=Field(kinds.flag))

    def classes(self, node: Node) -> int:
        (weights,), count = node.inputs, node.options["sizeOfSampledSet"]
        require_static(weights, "its weights")
        if count > weights.type.size and not node.options["allowDuplicates"]:
            raise Fault(f"cannot draw {count} different classes out of {weights.type.size}", weights)
        node.attrs = dict(node.options)
        return weights.type.size


class RandomSample(Sampling):
    pure = False

    def infer(self, node: Node, axes: Axes) -> Type:
        return Type((self.classes(node), node.options["sizeOfSampledSet"]))


class InclusionFrequency(Sampling):
    def infer(self, node: Node, axes: Axes) -> Type:
        return Type((self.classes(node), 1))


OPS = (RandomSample("RandomSample"), InclusionFrequency("RandomSampleInclusionFrequency"))
