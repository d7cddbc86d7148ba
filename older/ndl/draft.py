"""A network while it is being described or edited."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Exhausted, Label, Span
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate.assembly import Assembly
from brainc.dsl.evaluate.building import typed_network
from brainc.dsl.network.graph import GROUPS, Network, Node
from brainc.dsl.network.ordering import depending_on_itself


class Budget:
    """The work that one description or script may do: as for BrainScript, some steps, and more for each node."""

    def __init__(self) -> None:
        self._left = limits.EVALUATION_STEPS
        self._nodes = 0

    def spend(self, steps: int, site: Site) -> None:
        self._left -= steps
        if self._left < 0:
            message = f"this takes more steps than the limit of {limits.EVALUATION_STEPS:,}, and those that nodes earn"
            raise Exhausted(site.diagnostic(message))

    def earn(self) -> None:
        """For a new node. Those that only replace others earn nothing in the end."""
        self._nodes += 1
        if self._nodes <= limits.NODES:
            self._left += limits.STEPS_PER_NODE


class Draft:
    """Nodes by name, and their groups. Until `finish`, nodes have no types, and inputs may be missing."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.nodes: dict[str, Node] = {}
        self.groups: dict[str, dict[Node, None]] = {group: {} for group in GROUPS}
        self.aliases: dict[str, Node] = {}
        self.absent: dict[Node, Label] = {}  # nodes that are inputs but not in the network, with the reason
        self._spellings: dict[str, dict[str, None]] = {}  # a model from BrainScript may have both `W` and `w`

    def find(self, name: str) -> Node | None:
        """In any case, if no node is spelt so."""
        spelt = name if name in self.nodes else next(iter(self._spellings.get(name.lower(), ())), name)
        return self.nodes.get(spelt) or self.aliases.get(name) or self._reduction(name)

    def _reduction(self, name: str) -> Node | None:
        """In CNTK's BrainScript, the node of `s = ReduceSum (x)` is `s.r` unless it is at the top level."""
        node = self.nodes.get(name.removesuffix(".r"))
        return node if node and node.op.name == "ReduceElements" else None

    def nodes_within(self, name: str) -> str:
        """A help text, if the name is that of a macro call."""
        inner = [other for other in self.nodes if other.lower().startswith(name.lower() + ".")]
        return f"a macro call is no node itself; it has {', '.join(inner[:10])}" if inner else ""

    def require_room(self, count: int, site: Site) -> None:
        if len(self.nodes) + count > limits.NODES:
            raise Exhausted(site.diagnostic(f"the network has more nodes than the limit of {limits.NODES:,}"))

    def add(self, node: Node, site: Site) -> None:
        self.require_room(1, site)
        self.budget.earn()
        self._enter(node)

    def remove(self, node: Node, site: Site) -> None:
        """Its users keep it as an input, which `finish` refuses."""
        self._leave(node)
        self.absent[node] = Label(site.span, f"`{node.name}` is removed here")
        for members in self.groups.values():
            members.pop(node, None)

    def rename(self, node: Node, name: str) -> None:
        self._leave(node)
        node.name, node.top_level = name, name.isidentifier()
        self._enter(node)

    def _enter(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.aliases.pop(node.name, None)
        self._spellings.setdefault(node.name.lower(), {})[node.name] = None

    def _leave(self, node: Node) -> None:
        del self.nodes[node.name], self._spellings[node.name.lower()][node.name]
        if self.aliases:
            self.budget.spend(len(self.aliases), node.site)
            self.aliases = {name: other for name, other in self.aliases.items() if other is not node}

    def copy(self, nodes: Iterable[Node], site: Site) -> Draft:
        """Of some nodes and with those among their inputs, so that later edits leave it alone."""
        return copied(nodes, self.groups, self.aliases, self.budget, site, self.absent)

    def finish(self, whole: Span, warnings: Sequence[Diagnostic] = ()) -> Network:
        """Raises `Error` with every fault that it finds."""
        if faults := self._empty_inputs(whole):
            raise Error(*faults[: limits.ERRORS])
        if circular := depending_on_itself(self.nodes.values()):
            help = "a loop must pass through `PastValue` or `FutureValue`"
            raise Error(circular.site.diagnostic(f"`{circular.name}` depends on itself", help=help))
        groups = {group: list(members) for group, members in self.groups.items()}
        return typed_network(Assembly(list(self.nodes.values()), groups, self.aliases, list(warnings)), [], whole)

    def _empty_inputs(self, whole: Span) -> list[Diagnostic]:
        return [
            Diagnostic(
                f"input {index} of `{node.name}` is empty",
                whole,
                (self.absent[operand],),
                help=f"give it one with `SetInput({node.name}, {index}, ...)`, or remove `{node.name}` too",
            )
            for node in self.nodes.values()
            for index, operand in enumerate(node.inputs)
            if operand in self.absent
        ]


def duplicate(node: Node, name: str) -> Node:
    """An untyped node with the same operation, options and inputs."""
    copy = Node(name, node.op, dict(node.options), node.site)
    copy.inputs, copy.top_level = list(node.inputs), name.isidentifier()
    return copy


def copied(
    nodes: Iterable[Node],
    groups: Mapping[str, Iterable[Node]],
    aliases: Mapping[str, Node],
    budget: Budget,
    site: Site,
    absent: Mapping[Node, Label] | None = None,
) -> Draft:
    draft, copies = Draft(budget), {node: duplicate(node, node.name) for node in nodes}
    for copy in copies.values():
        copy.inputs = [copies.get(operand, operand) for operand in copy.inputs]
        draft.add(copy, site)
        budget.spend(10 + len(copy.inputs), site)
    draft.groups = {group: {copies[x]: None for x in members if x in copies} for group, members in groups.items()}
    draft.aliases = {name: copies[node] for name, node in aliases.items() if node in copies}
    draft.absent = dict(absent or {})
    return draft
