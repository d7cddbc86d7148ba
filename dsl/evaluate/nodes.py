"""Makes the nodes of one evaluation, and keeps count of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate.trampoline import Computation, Trampoline
from brainc.dsl.network.graph import Node, Op
from brainc.dsl.ops import OPS
from brainc.dsl.ops.leaves import literal_options


class NodeFactory:
    """Every node comes from here, so that the limits see it."""

    def __init__(self, trampoline: Trampoline) -> None:
        self._trampoline = trampoline
        self._count = 0
        self.seeds = 0  # that have been given out
        self.groups: dict[Node, set[str]] = {}  # those that the nodes of finished networks bring with them
        self._unattached: dict[Node, Callable[[], Computation]] = {}

    def node(self, op: Op, options: dict[str, Any], site: Site, path: str) -> Node:
        self._count += 1
        self._trampoline.step_limit += limits.STEPS_PER_NODE
        if self._count > limits.NODES:
            raise self._trampoline.abort(f"the network has more nodes than the limit of {limits.NODES:,}", site)
        return Node(path or op.name, op, options, site)

    def literal(self, value: float, site: Site, path: str) -> Node:
        return self.node(OPS["LearnableParameter"], literal_options(value), site, path)

    def from_operator(
        self, operation: str, symbol: str, operands: Sequence[Node | float], site: Site, path: str
    ) -> Node:
        op = OPS[operation]
        node = self.node(op, {name: field.default for name, field in op.fields.items()}, site, path)
        node.inputs = [x if isinstance(x, Node) else self.literal(x, site, path) for x in operands]
        node.symbol = symbol
        return node

    def copy(self, node: Node, name: str) -> Node:
        """An untagged node with the same operation, options and inputs."""
        copy = self.node(node.op, dict(node.options), node.site, name)
        copy.inputs, copy.symbol = list(node.inputs), node.symbol
        return copy

    def next_seed(self) -> int:
        self.seeds += 1
        return self.seeds

    def postpone(self, delay: Node, inputs: Callable[[], Computation]) -> None:
        """A delay's inputs wait for `attach`, so that they can close a cycle."""
        self._unattached[delay] = inputs

    def attach(self, node: Node) -> Computation:
        """Evaluates the inputs of a delay. If that fails, it keeps none."""
        if inputs := self._unattached.pop(node, None):
            node.inputs = yield inputs()
