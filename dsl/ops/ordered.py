"""Operations that give a meaning to the order along one axis of a sample: running sums, sorting, and class numbers."""

from __future__ import annotations

from typing import Any

from brainc.dsl import limits
from brainc.dsl.network.graph import Axes, Field, Node, Op
from brainc.dsl.network.types import Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, SameShape, static_axis
from brainc.dsl.ops.kinds import signature


def _summed_axis(value: Any) -> int:
    """The library makes a recurrence of 'sequence', so this operation never sees it."""
    try:
        return int(kinds.axis_number(value))
    except kinds.Unsuitable:
        raise kinds.Unsuitable("an axis that counts from 1, or 'sequence',") from None


class CumSum(SameShape):
    fields = signature(axis=Field(_summed_axis, 1, own=True), reverse=Field(kinds.flag, False, own=True))

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,) = node.inputs
        node.attrs = node.options | {"axis": static_axis(x, node.options["axis"])}
        return Type(x.type.shape, x.type.axis)


class Sort(Op):
    """The first `count` values in sorted order, or all; with `positions`, where they were."""

    fields = signature(
        axis=Field(kinds.axis_number, 1, own=True),
        descending=Field(kinds.flag, False, own=True),
        count=Field(kinds.whole(1), None, own=True),
        positions=Field(kinds.flag, False, own=True),
    )

    def infer(self, node: Node, axes: Axes) -> Type:
        (x,) = node.inputs
        axis, shape = static_axis(x, node.options["axis"]), x.type.shape
        count = node.options["count"] or shape[axis]
        if count > shape[axis]:
            raise Fault(f"cannot take {count} values from axis {axis + 1} of {show_shape(shape)}", x)
        node.attrs = node.options | {"axis": axis, "count": count}
        return Type((*shape[:axis], count, *shape[axis + 1 :]), x.type.axis)


class OneHot(Op):
    fields = signature(numClasses=Field(kinds.whole(1, limits.TENSOR_SIZE)))

    def infer(self, node: Node, axes: Axes) -> Type:
        index = node.inputs[0].type
        return Type((node.options["numClasses"], *(index.shape if index.size > 1 else ())), index.axis)


OPS = (CumSum("CumSum"), Sort("Sort"), OneHot("OneHot"))
