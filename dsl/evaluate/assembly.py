"""Evaluates a network's record, then finds, completes and names the nodes that belong to the network."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate import rates
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.network.graph import GROUPS, UNTYPED, Node
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import FAILED, Record, Thunk, kind_of

GROUP_MEMBERS = {f"{group}Nodes": group for group in GROUPS}
_MOST_UNDERSCORES = 32
_AS_MEMBER = str.maketrans(".[]", "___")


class Assembly(NamedTuple):
    """A network's nodes once they are evaluated and named, and before they have types."""

    roots: list[Node]  # in the order of the text
    groups: dict[str, list[Node]]  # as listed; tags add to them
    aliases: dict[str, Node]
    warnings: list[Diagnostic]


class NetworkValue(Record):
    """A network as a value: a record of its nodes, in whose names `_` stands for `.`, `[` and `]`."""

    __slots__ = ("assembly", "nodes", "typed")

    def __init__(self, assembly: Assembly, nodes: list[Node], site: Site, path: str) -> None:
        super().__init__({}, None, site.call, path)
        self.assembly = assembly
        self.nodes = {node: node.name for node in nodes}  # another network may rename them
        self.typed = False
        named = {node.name.translate(_AS_MEMBER): node for node in reversed(nodes)}
        named |= assembly.aliases | {node.name: node for node in nodes if node.name.isidentifier()}
        for name, node in named.items():
            self.members[name] = Thunk(syntax.Literal(node, site.place), self, name, name)

    def offer(self, name: str, node: Node, site: Site) -> None:
        """Makes a member of a node that is not among the network's, unless the name is taken."""
        name = name.translate(_AS_MEMBER)
        self.members.setdefault(name, Thunk(syntax.Literal(node, site.place), self, name, name))


def assemble(evaluator: BaseEvaluator, members: tuple[syntax.Binding, ...]) -> Assembly:
    """The network whose record has these members. Faults are left in `evaluator.diagnostics`."""
    record = Record({}, evaluator.outer, None).define(members)
    return _untyped(evaluator.run(from_record(evaluator, record, Site(*evaluator.latest[1:]), "")))


def assemble_expression(evaluator: BaseEvaluator, expression: syntax.Expression) -> Assembly:
    """The network that an expression yields. It can refer to itself as `network`. Raises `Error` if it yields none."""
    scope = Record({}, evaluator.outer, None).define((syntax.Binding("network", expression, expression.place),))
    return assemble_thunk(evaluator, scope.members["network"])


def assemble_thunk(evaluator: BaseEvaluator, thunk: Thunk) -> Assembly:
    with suppress(Failed):
        value = evaluator.run(evaluator.force(thunk))
        if isinstance(value, NetworkValue):
            return _untyped(value)
        help = "make one with `new ComputationNetwork {...}` or `BS.Network.Load (path)`"
        evaluator.fail(f"a network is needed here, not {kind_of(value)}", evaluator.origin(thunk)[1], help=help)
    raise Error(*evaluator.diagnostics.values())


def _untyped(model: NetworkValue) -> Assembly:
    """Types that were inferred for an inner or a loaded network are inferred again, for the whole."""
    for node, name in model.nodes.items():
        node.name, node.type = name, UNTYPED
    return model.assembly


def from_record(evaluator: BaseEvaluator, record: Record, site: Site, path: str) -> Computation:
    """A `NetworkValue` of all the members that could be evaluated."""
    groups: dict[str, list[Node]] = {group: [] for group in GROUPS}
    named: dict[str, Node] = {}
    for name, thunk in sorted(record.members.items()):  # CNTK's order, on which names and seeds depend
        with suppress(Failed):
            if name in GROUP_MEMBERS:
                groups[GROUP_MEMBERS[name]] = yield node_list(evaluator, thunk)
            elif isinstance(node := (yield evaluator.force(thunk)), Node):
                named[name] = node
                node.name, node.top_level = name, True
    listed = [node for nodes in groups.values() for node in nodes]
    nodes = yield walk(evaluator, [*named.values(), *listed])
    name_uniquely(nodes, named)
    for node in nodes:
        for group in evaluator.nodes.groups.get(node, ()):
            groups[group].append(node)
    roots = [named[name] for name in record.members if name in named]
    aliases = {name: node for name, node in named.items() if node.name != name}
    misspelt = (_misspelt_group(thunk, record) for thunk in record.members.values())
    warnings = list(islice(filter(None, misspelt), limits.WARNINGS))
    model = NetworkValue(Assembly([*roots, *listed], groups, aliases, warnings), nodes, site, path)
    model.members |= {name: thunk for name, thunk in record.members.items() if thunk.value is FAILED}
    return model


def node_list(evaluator: BaseEvaluator, thunk: Thunk) -> Computation:
    leaves = yield evaluator.leaves(thunk)
    for leaf in leaves:
        if not isinstance(leaf.value, Node):
            help = "write the node's name without quotes" if isinstance(leaf.value, str) else ""
            message = f"`{thunk.name}` must hold nodes, not {kind_of(leaf.value)}"
            raise evaluator.fail(message, evaluator.origin(leaf)[1], help=help)
    return [leaf.value for leaf in leaves]


def links(node: Node) -> list[Node]:
    """Its inputs, and the nodes among its options, such as an input's axis."""
    return [*node.inputs, *(option for option in node.options.values() if type(option) is Node)]


def relink(node: Node, image: Mapping[Node, Node], but: Node | None = None) -> None:
    """Points its links at their images, except for those to `but`."""
    node.inputs = [other if other is but else image.get(other, other) for other in node.inputs]
    node.options |= {name: image[x] for name, x in node.options.items() if type(x) is Node and x in image}


def walk(evaluator: BaseEvaluator, roots: Iterable[Node], ends: Iterable[Node] = ()) -> Computation:
    """All that the roots reach without passing `ends`, breadth first. A delay gets its inputs on the way."""
    reached = list(dict.fromkeys(roots))
    seen, stops = set(reached), set(ends)
    for node in reached:
        if node in stops:
            continue
        if node.op.late:
            with suppress(Failed):
                yield evaluator.nodes.attach(node)
        for other in links(node):
            if other not in seen:
                seen.add(other)
                reached.append(other)
    evaluator.steps += len(reached) // rates.WALKED_NODES
    return reached


def name_uniquely(nodes: list[Node], reserved: Mapping[str, Node]) -> None:
    taken, clashes = set(reserved), Counter[str]()
    for node in nodes:
        wanted = node.name
        while node.name in taken and reserved.get(node.name) is not node:
            count = clashes[wanted] = clashes[wanted] + 1
            node.name = "_" * count + wanted if count <= _MOST_UNDERSCORES else f"_{count}_{wanted}"
        taken.add(node.name)


def _misspelt_group(member: Thunk, record: Record) -> Diagnostic | None:
    if member.name in GROUP_MEMBERS or not member.name.lower().endswith(("node", "nodes")):
        return None
    help = "did you mean `evaluationNodes`?" if member.name == "evalNodes" else suggest(member.name, GROUP_MEMBERS)
    if not help:
        return None
    message = f"`{member.name}` is an ordinary member, not one of the network's node groups"
    return replace(Site(record.place_of(member.name)).diagnostic(message, help=help), severity="warning")
