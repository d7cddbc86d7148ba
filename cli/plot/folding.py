"""Cuts a graph that is too large to draw into runs of consecutive nodes, which can each be one box."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from brainc.dsl.network.graph import Node

Part = list[Node]  # a node, or the nodes of a cycle


def crossings(parts: Sequence[Part]) -> int:
    """How many rows of boxes the edges pass, all together. Graphviz's time grows with this."""
    row: dict[Node, int] = {}
    total = 0
    for node in (node for part in parts for node in part if node.inputs):
        row[node] = 1 + max(row.get(x, 0) for x in node.inputs)
        for x in node.inputs:
            if not x.inputs:
                row.setdefault(x, row[node] - 1)  # it is drawn just above the first node that reads it
            total += abs(row[node] - row.get(x, 0))
    return total


def runs(parts: Sequence[Part], count: int, alone: Collection[Node]) -> list[list[Part]]:
    """About `count` runs of `parts`, which has inputs first. Each part with a node of `alone` is a further run.

    A run ends where the fewest values are still needed, which in a deep network is between two of its blocks.
    """
    parts = _sources_beside_readers(parts)
    place = {node: number for number, part in enumerate(parts) for node in part}
    last_read = {x: place[node] for part in parts for node in part for x in node.inputs if x in place}
    changes = [0] * (len(parts) + 1)
    for x, last in last_read.items():
        changes[place[x] + 1] += 1
        changes[last + 1] -= 1
    needed = list(accumulate(changes))  # before each part

    size = -(-len(parts) // count)
    cuts = [0]
    for even in range(size, len(parts) - size // 2, size):  # each near its own place, so that short runs do not add up
        near = range(max(even - size // 2, cuts[-1] + (size + 1) // 2), even + size // 2 + 1)
        cuts.append(min(near, key=lambda at: (needed[at], not parts[at - 1][0].inputs, abs(at - even))))
    cuts += [place[node] + side for node in alone if node.inputs for side in (0, 1)]
    sources = [[[node]] for node in alone if not node.inputs]  # these read nothing, so they can leave a run's middle
    found = (parts[begin:end] for begin, end in pairwise(sorted({*cuts, len(parts)})))
    return sources + [rest for run in found if (rest := [part for part in run if [part] not in sources])]


def _sources_beside_readers(parts: Sequence[Part]) -> list[Part]:
    """Each input and parameter moves to just before the first part that reads it."""
    waiting = {part[0]: part for part in parts if not part[0].inputs}
    ordered = []
    for part in parts:
        if part[0].inputs:
            ordered += [*(waiting.pop(x) for node in part for x in node.inputs if x in waiting), part]
    return [*waiting.values(), *ordered]
