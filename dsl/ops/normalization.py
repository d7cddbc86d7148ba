"""Operations that use statistics of the data, and dropout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from brainc.dsl.network.graph import Axes, Field, Node
from brainc.dsl.network.types import Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, SameShape, is_known, is_parameter, require_dynamic, require_static, sized
from brainc.dsl.ops.elementwise import Elementwise
from brainc.dsl.ops.kinds import signature
from brainc.dsl.ops.pooling import require_planar
from brainc.dsl.ops.windows import LAYOUT

_ROLES = ("scale", "bias", "running mean", "running variance", "running count")


class BatchNormalization(SameShape):
    arity = (5, 6)
    fields = signature(
        spatial=Field(kinds.flag, False),
        normalizationTimeConstant=Field(kinds.number, 0.0),
        blendTimeConstant=Field(kinds.number, 0.0),
        epsilon=Field(kinds.number, 1e-5),
        disableRegularization=Field(kinds.flag, False),
        imageLayout=LAYOUT,
    )

    def prepare(self, node: Node) -> None:
        if node.options["spatial"]:
            require_planar(node)
        for name in ("blendTimeConstant", "epsilon"):
            if not node.options[name] >= 0:
                raise Fault(f"needs `{name}` to be at least 0")
        if not node.options["normalizationTimeConstant"] >= 0 and len(node.inputs) < 6:
            raise Fault("needs a running count, as a sixth input, for a negative time constant")

    def offer(self, node: Node) -> Iterator[tuple[Node, Shape]]:
        if is_known(node.inputs[0].type):
            for operand, size in zip(node.inputs[1:], _sizes(node), strict=False):
                yield operand, sized(operand.type.shape, (size, 1)[: len(operand.type.shape)])

    def infer(self, node: Node, axes: Axes) -> Type:
        x = node.inputs[0]
        require_dynamic(x)
        for operand, size, role in zip(node.inputs[1:], _sizes(node), _ROLES, strict=False):
            require_static(operand, f"its {role}")
            if role.startswith("running") and (not is_parameter(operand) or operand.options.get("literal")):
                help = "make one with `ParameterTensor {(0:1), initValue=0, learningRateMultiplier=0}`"
                raise Fault(f"needs a parameter to keep its {role} in", operand, help=help)
            if operand.type.size != size:
                help = "`spatial=true` has one statistic for each index of the last axis, and `false` for each value"
                message = f"needs {size} values for its {role}, not {show_shape(operand.type.shape)}"
                raise Fault(message, operand, x, help=help)
        node.attrs = {name: value for name, value in node.options.items() if name != "imageLayout"}
        return Type(x.type.shape, x.type.axis)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


def _sizes(node: Node) -> Shape:
    shape = node.inputs[0].type.shape
    return (shape[-1] if node.options["spatial"] else math.prod(shape),) * 4 + (1,)


def _rate(value: Any) -> float:
    if not (isinstance(value, float) and 0 <= value < 1):
        raise kinds.Unsuitable("a number of at least 0 and less than 1")
    return value


class Dropout(SameShape):
    fields = signature(rate=Field(kinds.optional(_rate), None, own=True))
    pure = False


class Statistic(SameShape):
    """A value that is found once, in a pass over the training data, and is then kept like a parameter."""

    def infer(self, node: Node, axes: Axes) -> Type:
        require_dynamic(*node.inputs)
        node.attrs = dict(node.options)  # a saved model's value, unless an edit has changed the size
        if len(node.attrs.get("values", ())) != node.inputs[0].type.size:
            node.attrs = {}
        return Type(node.inputs[0].type.shape)

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


OPS = (
    BatchNormalization("BatchNormalization"),
    Dropout("Dropout"),
    Statistic("Mean"),
    Statistic("InvStdDev"),
    Elementwise("PerDimMeanVarNormalization", 3),
    Elementwise("PerDimMeanVarDeNormalization", 3),
)
