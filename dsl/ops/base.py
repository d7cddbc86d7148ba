"""What the rules of many operations share. The class `Op` itself is in `network/graph.py`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from brainc.dsl.diagnostics.errors import Diagnostic, Label
from brainc.dsl.network.graph import Axes, Coordinates, Node, Op
from brainc.dsl.network.types import Shape, Type

SAME_PLACE: Coordinates = ((1, 0), (1, 0))


class Fault(Exception):
    """A node breaks its operation's rule. The message follows the name that the user wrote, as in "`+` cannot ..."."""

    def __init__(self, message: str, *operands: Node, help: str = "", about_axes: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.operands = operands  # each is shown with its type, where it was made
        self.help = help
        self.about_axes = about_axes

    def diagnostic(self, node: Node, labels: list[Label]) -> Diagnostic:
        entry = node.site.entry  # the names of the library's inner nodes mean little to the user
        name = entry.path if entry and entry.path and not node.top_level else node.name
        name = name if len(name) <= 60 else name[:57] + "..."
        return node.site.diagnostic(f"in `{name}`, `{node.title}` {self.message}", labels, self.help)


class SameShape(Op):
    """An operation whose result is laid out like its first input."""

    def infer(self, node: Node, axes: Axes) -> Type:
        return Type(node.inputs[0].type.shape, node.inputs[0].type.axis)

    def estimate(self, node: Node) -> Shape:
        return node.inputs[0].type.shape

    def coordinates(self, node: Node) -> Iterable[tuple[Node, Coordinates]]:
        return aligned(node, node.inputs[:1])


class Synonym(Op):
    """One of CNTK's names for a special case of another operation."""

    def __init__(self, name: str, meaning: Op, **options: Any) -> None:
        super().__init__(name)
        self.arity = meaning.arity
        self._meaning = meaning
        self._options = options

    def prepare(self, node: Node) -> None:
        node.op, node.options = self._meaning, dict(self._options)


def is_known(type: Type) -> bool:
    return bool(type.shape) and all(type.shape)


def is_parameter(node: Node) -> bool:
    return node.op.name == "LearnableParameter"


def padded(shape: Shape, rank: int) -> Shape:
    return shape + (1,) * (rank - len(shape))


def sized(partial: Shape, wanted: Shape) -> Shape:
    """A parameter's shape with its zeros filled in, so that it holds as many values as `wanted` if it can."""
    if partial.count(0) == 1 and len(partial) > 1:
        missing, rest = divmod(math.prod(wanted), math.prod(filter(None, partial)))
        if not rest:
            return tuple(size or missing for size in partial)
    if not any(partial):
        return wanted
    return tuple(size or other for size, other in zip(partial, padded(wanted, len(partial)), strict=False))


def aligned(node: Node, operands: Iterable[Node]) -> list[tuple[Node, Coordinates]]:
    """Those operands that have the node's first two axes, and are not a mere bias that stretches along them."""
    plane = padded(node.type.shape, 2)[:2]
    return [
        (x, SAME_PLACE) for x in operands if padded(x.type.shape, 2)[:2] == plane and (x.type.axis or plane != (1, 1))
    ]


def require_static(operand: Node, role: str) -> None:
    if operand.type.axis is not None:
        raise Fault(f"needs {role} to be the same for all samples", operand, about_axes=True)


def static_axis(operand: Node, axis: int) -> int:
    """The position in the operand's shape of an axis that counts from 1."""
    if axis > len(operand.type.shape):
        raise Fault(f"has no axis {axis} to work on: `{operand.describe()}` has {len(operand.type.shape)}", operand)
    return axis - 1


def require_dynamic(*operands: Node) -> None:
    for operand in operands:
        if operand.type.axis is None:
            help = "a parameter or constant is put on the axis of x by `ReconcileDynamicAxis (value, x)`"
            raise Fault(f"needs a sequence, and `{operand.describe()}` is none", operand, help=help, about_axes=True)
