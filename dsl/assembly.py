"""Evaluates a network's record, then finds, completes and names the nodes that belong to the network."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from brainc.dsl.diagnostics import Diagnostic, suggest
from brainc.dsl.evaluator import Evaluator
from brainc.dsl.graph import GROUPS, Node
from brainc.dsl.machine import Failed, Task
from brainc.dsl.source import Site
from brainc.dsl.syntax import Binding
from brainc.dsl.values import Record, Thunk, kind_of

_GROUP_MEMBERS = {f"{group}Nodes": group for group in GROUPS}
_MOST_UNDERSCORES = 32


class Assembly(NamedTuple):
    roots: list[Node]  # in the order of the text
    groups: dict[str, list[Node]]  # as listed; tags add to them
    aliases: dict[str, Node]
    warnings: list[Diagnostic]


def assemble(evaluator: Evaluator, members: tuple[Binding, ...]) -> Assembly:
    record = Record({}, evaluator.library, None).define(members)
    groups: dict[str, list[Node]] = {group: [] for group in GROUPS}
    named: dict[str, Node] = {}
    for name, thunk in sorted(record.members.items()):  # CNTK's order, on which names and seeds depend
        with suppress(Failed):
            if name in _GROUP_MEMBERS:
                groups[_GROUP_MEMBERS[name]] = evaluator.run(_group(evaluator, thunk))
            elif isinstance(node := evaluator.run(evaluator.force(thunk)), Node):
                named[name] = node
                node.name, node.top_level = name, True
    listed = [node for nodes in groups.values() for node in nodes]
    _name_uniquely(_walk(evaluator, [*named.values(), *listed]), set(named))
    roots = [named[member.name] for member in members if member.name in named]
    aliases = {name: node for name, node in named.items() if node.name != name}
    warnings = [warning for member in members if (warning := _misspelt_group(member))]
    return Assembly([*roots, *listed], groups, aliases, warnings)


def _group(evaluator: Evaluator, thunk: Thunk) -> Task:
    leaves = yield evaluator.leaves(thunk)
    for leaf in leaves:
        if not isinstance(leaf.value, Node):
            help = "write the node's name without quotes" if isinstance(leaf.value, str) else ""
            message = f"`{thunk.name}` must hold nodes, not {kind_of(leaf.value)}"
            raise evaluator.fail(message, evaluator.origin(leaf)[1], help=help)
    return [leaf.value for leaf in leaves]


def _walk(evaluator: Evaluator, roots: list[Node]) -> list[Node]:
    """All that the roots reach, breadth first. A delay gets its inputs on the way, which may make more nodes."""
    reached = list(dict.fromkeys(roots))
    seen = set(reached)
    for node in reached:
        if node.op.late:
            with suppress(Failed):
                evaluator.run(evaluator.nodes.attach(node))
        for other in (*node.inputs, *(option for option in node.options.values() if isinstance(option, Node))):
            if other not in seen:
                seen.add(other)
                reached.append(other)
    return reached


def _name_uniquely(nodes: list[Node], taken: set[str]) -> None:
    clashes = Counter[str]()
    for node in nodes:
        wanted = node.name
        while node.name in taken and not node.top_level:
            count = clashes[wanted] = clashes[wanted] + 1
            node.name = "_" * count + wanted if count <= _MOST_UNDERSCORES else f"_{count}_{wanted}"
        taken.add(node.name)


def _misspelt_group(member: Binding) -> Diagnostic | None:
    if member.name in _GROUP_MEMBERS or not member.name.lower().endswith(("node", "nodes")):
        return None
    help = "did you mean `evaluationNodes`?" if member.name == "evalNodes" else suggest(member.name, _GROUP_MEMBERS)
    if not help:
        return None
    message = f"`{member.name}` is an ordinary member, not one of the network's node groups"
    return replace(Site(member.place).diagnostic(message, help=help), severity="warning")
