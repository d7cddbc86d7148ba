"""Finds the parts of a loop's step that never meet, such as the heads of a cell with block-diagonal weights.

In each value, and in each phase's columns, the heads lie side by side, perhaps in several *rounds*: once for each
gate, say. Element i of n is then that of head `i // (n // (rounds * heads)) % heads`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, depending_on, in_order
from brainc.lowering.schedule.groups import Group
from brainc.lowering.schedule.steps import Heads, Plan
from brainc.lowering.states.dimensions import Unsuited, matching_dims

LEAST_TERMS = 1024  # of one head's largest sum, for it to be worth a program


def heads_of(plan: Plan) -> Heads | None:
    """They are a dimension that the step's largest sum keeps."""
    stored = {x for step in plan.steps for y in step.writes for x in (y, *y.inputs[: isinstance(y.op, p.Scatter)])}
    computed = stored.union(*(step.group.members for step in plan.steps))
    values = in_order(plan.outputs.values())
    own = depending_on(values, computed.__contains__)
    sums = [value for value in values if value in own and isinstance(value.op, p.Reduce)]
    if not (total := max(sums, key=lambda value: value.inputs[0].type.size, default=None)):
        return None
    for dim, count in sorted(enumerate(total.shape), key=lambda pair: -pair[1]):
        if 1 < count <= total.inputs[0].type.size // LEAST_TERMS:
            with suppress(Unsuited):
                rounds = _rounds(own, count, total, math.prod(total.shape[:dim]))
                return Heads(count, tuple(_column_rounds(step.group, count, rounds) for step in plan.steps))
    return None


def _rounds(own: set[Value], count: int, first: Value, its_rounds: int) -> dict[Value, int]:
    """Of all that a head would compute for itself."""
    links: dict[Value, list[tuple[Value, dict[int, int] | None]]] = defaultdict(list)
    for value in own:
        for x in own.intersection(value.inputs):
            kept = _kept_dims(value, x)
            links[x].append((value, kept))
            links[value].append((x, kept and {ours: theirs for theirs, ours in kept.items()}))
    found, stack = {first: its_rounds}, [first]
    while stack:
        value = stack.pop()
        for other, kept in links[value]:
            rounds = found[value]
            if kept is not None:
                dim, within = _holder(value.shape, count, rounds)
                if dim not in kept:
                    raise Unsuited
                rounds = math.prod(other.shape[: kept[dim]]) * within
            if other not in found:
                stack.append(other)
            if found.setdefault(other, rounds) != rounds:
                raise Unsuited
    if len(found) < len(own):
        raise Unsuited
    return found


def _kept_dims(value: Value, x: Value) -> dict[int, int] | None:
    """The value's dimension for each of x's that it leaves as it is. None if every element keeps its place."""
    op = value.op
    moves_rows = isinstance(op, p.Gather | p.Scatter) and not op.by_slot
    if (op.same_memory or moves_rows or isinstance(op, p.Map | p.Copy)) and x.type.size == value.type.size:
        return None
    if not isinstance(op, p.Map | p.Broadcast | p.Transpose | p.Reduce | p.Slice | p.Concat):
        raise Unsuited
    return {theirs: ours for theirs, ours in matching_dims(value, x).items() if x.shape[theirs] == value.shape[ours]}


def _holder(sizes: tuple[int, ...], count: int, rounds: int) -> tuple[int, int]:
    """The dimension in which the heads lie, and their rounds within that."""
    for dim, size in enumerate(sizes):
        within, rest = divmod(rounds, math.prod(sizes[:dim]))
        if not rest and not size % (within * count):
            return dim, within
    raise Unsuited


def _column_rounds(group: Group, count: int, rounds: Mapping[Value, int]) -> int:
    """All tasks of a phase must agree in them."""
    found = set()
    for task in group.tasks:
        value, split = task.value, group.split
        is_as_split = task.domain.size == split.columns * split.local and not isinstance(value.op, p.Reduce)
        runs = split.runs if is_as_split else ((split.columns, False),)
        run, within = _holder(tuple(size for size, _ in runs), count, rounds[value])
        if runs[run][1]:
            raise Unsuited
        found.add(math.prod(size for size, is_local in runs[:run] if not is_local) * within)
    if len(found) > 1:
        raise Unsuited
    return found.pop()
