"""What every operation has to say about itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from brainc.dsl.axes import Axes
from brainc.dsl.graph import Node
from brainc.dsl.ops.kinds import Field
from brainc.dsl.types import Shape, Type


class Fault(Exception):
    """A node breaks its operation's rule. The message follows the name that the user wrote, as in "`+` cannot ..."."""

    def __init__(self, message: str, *operands: Node, help: str = "", about_axes: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.operands = operands  # each is shown with its type, where it was made
        self.help = help
        self.about_axes = about_axes


class Op:
    """An operation's signature and its rules. A further rule, such as a coordinate map, is a further method."""

    arity: tuple[int, int] = (1, 1)  # the fewest and the most inputs
    fields: Mapping[str, Field] = {}  # what it reads from its record, into `Node.options`
    late = False  # its inputs are evaluated after it is made, so it can close a cycle
    pure = True  # equal inputs and attributes give equal values
    has_value = True

    def __init__(self, name: str) -> None:
        self.name = name

    def prepare(self, node: Node) -> None:
        """Checks a new node's options against each other. It may turn the node into one of another operation."""

    def offer(self, node: Node) -> Iterable[tuple[Node, Shape]]:
        """Shapes for those inputs that are parameters and have dimensions to infer."""
        return ()

    def infer(self, node: Node, axes: Axes) -> Type:
        """The node's type, from the whole types of its inputs. Sets `node.attrs`, or raises `Fault`."""
        raise NotImplementedError

    def estimate(self, node: Node) -> Shape:
        """In a cycle, the likely shape while some inputs are still unknown; () if there is no telling."""
        return ()

    def __repr__(self) -> str:
        return self.name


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
