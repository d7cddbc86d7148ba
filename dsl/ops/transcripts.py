"""CTC and the edit distance, which take whole sequences. `whole_sequences` in the attributes says so."""

from __future__ import annotations

import math

from brainc.dsl import limits
from brainc.dsl.network.graph import Axes, Field, Node
from brainc.dsl.network.types import Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, SameShape, require_dynamic
from brainc.dsl.ops.criteria import Criterion
from brainc.dsl.ops.kinds import signature

_SUM = {"over": "batch", "reduction": "sum", "whole_sequences": True}


def _penalty(value: object) -> float:
    if isinstance(value, float) and 0 <= value < math.inf:
        return value
    raise kinds.Unsuitable("a number of at least 0")


def _require_class(name: str, number: int, scores: Node, least: int = 0) -> None:
    if not least <= number < scores.type.size:
        help = "classes count from 0, and the blank is one of them"
        raise Fault(f"has `{name}` = {number}, but only {scores.type.size} classes", scores, help=help)


class LabelsToGraph(SameShape):
    def infer(self, node: Node, axes: Axes) -> Type:
        return node.inputs[0].type


class ForwardBackward(Criterion):
    fields = signature(
        blankTokenId=Field(kinds.whole(0)), delayConstraint=Field(kinds.whole(-1, limits.TENSOR_SIZE), -1)
    )

    def infer(self, node: Node, axes: Axes) -> Type:
        graph, scores = node.inputs
        if graph.op.name != "LabelsToGraph":
            help = "write `ForwardBackward (LabelsToGraph (labels), scores, blank)`, or use `CTC (scores, transcript)`"
            raise Fault("needs a `LabelsToGraph` as its first operand", graph, help=help)
        require_dynamic(graph, scores)
        self.paired(node, axes)
        _require_class("blankTokenId", node.options["blankTokenId"], scores)
        node.attrs = _SUM | {"blank": node.options["blankTokenId"], "delay": node.options["delayConstraint"]}
        return Type((1,))


class Ctc(Criterion):
    """Its operands' axes need not agree."""

    fields = signature(blank=Field(kinds.whole(), -1))

    def infer(self, node: Node, axes: Axes) -> Type:
        scores, labels = node.inputs
        require_dynamic(scores, labels)
        classes = scores.type.size
        _require_class("blank", node.options["blank"], scores, least=-classes)
        blank = node.options["blank"] % classes
        if labels.type.size not in (classes, blank if blank == classes - 1 else classes):
            message = f"cannot compare {show_shape(labels.type.shape)} with {show_shape(scores.type.shape)}"
            help = "a label is a vector with a value for each class; it may leave out the blank if that is the last"
            raise Fault(message, labels, scores, help=help)
        node.attrs = _SUM | {"blank": blank}
        return Type((1,))


class EditDistanceError(Criterion):
    """CNTK's Python interface divides by the tokens of the second operand, which `perSecondInput` asks for."""

    fields = signature(
        subPen=Field(_penalty, 1.0),
        delPen=Field(_penalty, 1.0),
        insPen=Field(_penalty, 1.0),
        squashInputs=Field(kinds.flag, False),
        tokensToIgnore=Field(kinds.several(kinds.whole(0)), ()),
        perSecondInput=Field(kinds.flag, False),
    )

    def infer(self, node: Node, axes: Axes) -> Type:
        require_dynamic(*node.inputs)
        node.attrs = {**_SUM, **node.options, "reduction": "whole"}
        return Type((1,))


OPS = (
    LabelsToGraph("LabelsToGraph"),
    ForwardBackward("ForwardBackward"),
    Ctc("CTC"),
    EditDistanceError("EditDistanceError"),
)
