"""Finds what keeps a cycle from being computed one step at a time, and shows the cycle in the user's source."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from brainc.dsl.diagnostics.errors import Diagnostic, Label, abbreviated
from brainc.dsl.network.graph import Node
from brainc.dsl.ops.base import Fault

_MOST_SHOWN = 8


def check_cycle(cycle: list[Node]) -> Diagnostic | None:
    members = set(cycle)
    delays = [node for node in cycle if node.op.late]
    for delay in delays:
        for state in members.intersection(delay.inputs[1:]):
            message = "has an initial state that depends on the recurrence itself"
            help = "compute the initial state from values outside the loop"
            return _report(delay, message, [delay, *_path(state, delay, members)], help)
    for delay in delays:
        if delay.op is not delays[0].op:
            message = f"is in one recurrence with a `{delays[0].op.name}`, so each step would wait for itself"
            path = _path(delay, delays[0], members) + _path(delays[0], delay, members)[1:]
            return _report(delay, message, path, "use two recurrences, one in each direction, and `Splice` them")
    for node in cycle:
        for operand in node.op.reads_whole(node):
            if operand in members:
                message = "needs all steps of its input at once, but is inside the recurrence that makes them"
                help = "apply it before or after the loop; a running total is `s = x + PastValue (0, s, ...)`"
                return _report(node, message, [node, *_path(operand, node, members)], help)
    return None


def _path(start: Node, goal: Node, members: set[Node]) -> list[Node]:
    """A shortest chain from `start` to `goal`, in which each node reads the next."""
    reader: dict[Node, Node] = {start: start}
    pending = [start]
    for node in pending:
        for operand in node.inputs:
            if operand in members and operand not in reader:
                reader[operand] = node
                pending.append(operand)
    path = [goal]
    while path[-1] is not start:
        path.append(reader[path[-1]])
    return path[::-1]


def _report(node: Node, message: str, path: list[Node], help: str) -> Diagnostic:
    shown = [step for step in path if step is node or step.top_level or step.op.late]
    names = [name for name, _ in groupby(f"`{step.name if step.top_level else step.title}`" for step in shown)]
    places = {step.span: step for step in shown if step.span != node.span}
    labels = [Label(span, "the cycle passes through here") for span in places][:_MOST_SHOWN]
    found = Fault(message, help=help).diagnostic(node, labels)
    return replace(found, notes=(*found.notes, "the cycle is " + " <- ".join(abbreviated(names))))
