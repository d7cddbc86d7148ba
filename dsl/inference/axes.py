"""The dynamic axes of one network: which are the same, what they are called, and what happens where they meet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from brainc.dsl.diagnostics.errors import Diagnostic, Label
from brainc.dsl.network.axes import is_pairs, is_sequence, show_axis, widest
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import DEFAULT_AXIS, PER_SEQUENCE, NamedAxis, Pairing
from brainc.dsl.ops.base import Fault

_NAME_LENGTH = 80


class AxisTable:
    """The `Axes` that type rules are given."""

    def __init__(self) -> None:
        self.warnings: dict[Node, Diagnostic] = {}
        self._by_key: dict[Hashable, NamedAxis] = {DEFAULT_AXIS.name: DEFAULT_AXIS}
        self._makers: dict[NamedAxis, Node] = {}
        self._names = Counter([DEFAULT_AXIS.name, PER_SEQUENCE.name])
        self._first_of_form: dict[Hashable, Node] = {}
        self._equal: dict[Node, Node] = {}

    def axis(self, key: Hashable, name: str, maker: Node) -> NamedAxis:
        if key not in self._by_key:
            name = wanted = name if len(name) <= _NAME_LENGTH or key == name else name[:_NAME_LENGTH] + "..."
            while self._names[name]:
                self._names[wanted] += 1
                name = f"{wanted}#{self._names[wanted]}"
            self._names[name] += 1
            self._by_key[key] = NamedAxis(name, key if isinstance(key, Pairing) else None)
            self._makers[self._by_key[key]] = maker
        return self._by_key[key]

    def note(self, node: Node) -> None:
        """Takes note of a typed node outside any cycle, for `representative`."""
        if node.op.pure and (node.inputs or node.attrs.get("literal")):
            form = (node.op, node.type, repr(node.attrs), *map(self.representative, node.inputs))
            self._equal[node] = self._first_of_form.setdefault(form, node)

    def representative(self, node: Node) -> Node:
        return self._equal.get(node, node)

    def meet(self, node: Node, *operands: Node) -> NamedAxis | None:
        axis = widest(operand.type.axis for operand in operands)
        on_sequences = [operand for operand in operands if is_sequence(operand.type.axis)]
        if axis and axis.pairing:
            _check_pairs(axis, axis.pairing, on_sequences)
        elif other := next((operand for operand in on_sequences if operand.type.axis != axis), None):
            pair = (on_sequences[0], other)
            labels = [Label(x.span, f"`{x.describe()}` is on {show_axis(x.type.axis)}") for x in pair]
            for operand in pair:
                maker = self._makers.get(operand.type.axis or DEFAULT_AXIS)
                if maker and maker.span != operand.span:
                    labels.append(Label(maker.span, f"{show_axis(operand.type.axis)} starts here"))
            names = " and ".join(f"`{operand.describe()}`" for operand in pair)
            message = f"`{node.title}` combines {names}, which are on different sequence axes"
            help = (
                "their lengths must agree when the network runs; if they do, say so with "
                "`ReconcileDynamicAxis (a, b)`. To combine each step of a with every step of b, use `Across (b, a)`"
            )
            self.warn(node, message, labels, help)
        return axis

    def warn(self, node: Node, message: str, labels: list[Label], help: str = "") -> None:
        self.warnings[node] = replace(node.site.diagnostic(message, labels, help), severity="warning")


def _check_pairs(axis: NamedAxis, pairing: Pairing, operands: list[Node]) -> None:
    """Only what has a sample for each query broadcasts onto pairs."""
    first = next(x for x in operands if x.type.axis == axis)
    for other in (x for x in operands if x.type.axis not in (axis, pairing.queries)):
        if is_pairs(other.type.axis):
            help = "give each `Across` the same `causal` and `window`, with operands on the same two axes"
        elif other.type.axis == pairing.keys:
            help = f"bring `{other.describe()}` onto the pairs with an `Across` of its own, with the same options"
        else:
            help = f"bring `{other.describe()}` to {show_axis(pairing.queries)} with `ReconcileDynamicAxis`"
        message = f"cannot combine `{first.describe()}`, which is on pairs of steps, with `{other.describe()}`"
        raise Fault(f"{message}, which is on {show_axis(other.type.axis)}", first, other, help=help, about_axes=True)
