"""`Across`, which pairs each step of one sequence with the steps of another."""

from __future__ import annotations

from collections.abc import Sequence

from brainc.dsl.network.axes import REDUCE_PAIRS, is_pairs
from brainc.dsl.network.graph import Axes, Field, Node
from brainc.dsl.network.types import Pairing, Shape, Type
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, SameShape, require_dynamic
from brainc.dsl.ops.kinds import signature

_WIDEST_WINDOW = 2**31 - 1


class Across(SameShape):
    arity = (2, 2)
    fields = signature(
        causal=Field(kinds.flag, False, own=True), window=Field(kinds.whole(0, _WIDEST_WINDOW), 0, own=True)
    )

    def infer(self, node: Node, axes: Axes) -> Type:
        (x, like), causal, window = node.inputs, node.options["causal"], node.options["window"]
        require_dynamic(x, like)
        assert x.type.axis is not None and like.type.axis is not None
        pairing = Pairing(like.type.axis, x.type.axis, causal, window)
        options = (", causal" if causal else "") + (f", window={window}" if window else "")
        node.attrs = {"causal": causal, "window": window}
        name = f"Across({pairing.keys.name}, {pairing.queries.name}{options})"
        return Type(x.type.shape, axes.axis(pairing, name, node))

    def estimate(self, node: Node) -> Shape:
        return ()  # the axis would be a guess

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs[:1]

    def needs_steps(self, node: Node) -> Sequence[Node]:
        return node.inputs


def refuse_pairs(node: Node) -> None:
    """A value on a pair axis has no steps that could be moved or counted."""
    for operand in node.op.needs_steps(node):
        if is_pairs(operand.type.axis):
            message = f"cannot take `{operand.describe()}`, which has a sample for each pair of steps"
            raise Fault(message, operand, help=REDUCE_PAIRS, about_axes=True)


OPS = (Across("Across"),)
