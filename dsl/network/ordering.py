"""Puts nodes in an order in which they can be computed, with the nodes of each cycle together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from brainc.dsl.network.graph import Node


def components(roots: Iterable[Node]) -> list[list[Node]]:
    """The strongly connected components that `roots` reach, each after those that it reads.

    Within a component inputs come before their users, except for the inputs of delays. This is Tarjan's algorithm.
    """
    number: dict[Node, int] = {}
    lowest: dict[Node, int] = {}  # holds exactly the nodes in `unplaced`
    unplaced: list[Node] = []
    path: list[tuple[Node, Iterator[Node]]] = []
    found = []

    def visit(node: Node) -> None:
        number[node] = lowest[node] = len(number)
        unplaced.append(node)
        path.append((node, iter(node.inputs)))

    for root in roots:
        if root not in number:
            visit(root)
        while path:
            node, inputs = path[-1]
            if (other := next(inputs, None)) is not None:
                if other not in number:
                    visit(other)
                elif other in lowest:
                    lowest[node] = min(lowest[node], number[other])
                continue
            path.pop()
            if lowest[node] < number[node]:
                user = path[-1][0]
                lowest[user] = min(lowest[user], lowest[node])
                continue
            component = []
            while node in lowest:
                component.append(unplaced.pop())
                del lowest[component[-1]]
            found.append(_inputs_first(component[::-1]) if len(component) > 1 else component)
    return found


def is_cycle(component: list[Node]) -> bool:
    return len(component) > 1 or component[0] in component[0].inputs


def depending_on_itself(nodes: Iterable[Node]) -> Node | None:
    """A node of a cycle that passes through no delay. Evaluation makes none, but an edit or a model's file can."""
    try:
        TopologicalSorter({node: () if node.op.late else node.inputs for node in nodes}).prepare()
    except CycleError as cycle:
        first: Node = cycle.args[1][0]
        return first
    return None


def _inputs_first(cycle: list[Node]) -> list[Node]:
    # Evaluation is lazy but for delays, so with their inputs cut no cycle remains.
    ordered = [node for node in cycle if node.op.late]
    unvisited = set(cycle).difference(ordered)
    pending = [(node, False) for node in reversed(cycle)]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            ordered.append(node)
        elif node in unvisited:
            unvisited.remove(node)
            pending.append((node, True))
            pending += ((other, False) for other in reversed(node.inputs))
    return ordered
