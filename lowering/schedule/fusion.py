"""Puts tasks into kernels, greedily, by the bytes that sharing a kernel saves.

Groups are kept in launch order, and a task joins only a group that runs no earlier than its inputs, so no
choice can make a cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.schedule.groups import Form, Group, Member, form_of
from brainc.lowering.schedule.tasks import Task

LOOK_BACK = 6  # groups tried for each buffer that a task reads, which keeps scheduling linear


def fuse(tasks: Sequence[Task], cached: set[Value], *, enabled: bool = True) -> list[Group]:
    """`cached` values, which depend only on parameters, get kernels of their own."""
    element_bytes = max([4, *(task.domain.dtype.bytes for task in tasks if task.domain.dtype.is_real)])
    groups: list[Group] = []
    position: dict[Value, int] = {}
    readers: dict[Value, list[int]] = defaultdict(list)
    for task in tasks:
        if isinstance(task.value.op, p.Result):
            position[task.value] = position[task.value.inputs[0]]
            continue
        reads = task.reads
        earliest = max((position[x] for x in (*reads.offsets, *reads.after) if x in position), default=0)
        candidates = {earliest, *range(len(groups))[-LOOK_BACK:]}.union(
            *(readers[x][-LOOK_BACK:] for x in reads.offsets)
        )
        options = [
            (_saved_bytes(groups[at], task), at)
            for at in candidates
            if enabled and earliest <= at < len(groups) and _may_share(groups[at].tasks[0], task, cached)
        ]
        for saved, at in sorted(options, key=lambda option: (-option[0], option[1])):
            if joined := _join(groups[at], task, saved):
                groups[at] = joined
                break
        else:
            at = len(groups)
            groups.append(_alone(task, element_bytes))
        position[task.value] = at
        for x in reads.offsets:
            readers[x].append(at)
    return groups


def _alone(task: Task, element_bytes: int) -> Group:
    group = Group(form_of(task), task.domain.axis, task.split, element_bytes, task.target)
    member = group.fit(task)
    assert isinstance(member, Member)
    group.add(task, member)
    return group


def _may_share(first: Task, task: Task, cached: set[Value]) -> bool:
    if any(form_of(t) in (Form.LIBRARY, Form.PRODUCT, Form.WHERE, Form.SCAN, Form.LOOP) for t in (first, task)):
        return False
    # A search is a chain of dependent loads, which would hold up every wide load beside it.
    same_kind = isinstance(first.value.op, p.Search) == isinstance(task.value.op, p.Search)
    return same_kind and (first.value in cached) == (task.value in cached)


def _saved_bytes(group: Group, task: Task) -> int:
    """Per row: the task's reads that this kernel has on chip already."""
    shared = [x for x in task.reads.offsets if x in group.members or (x in group.buffers and x.axis == group.axis)]
    return sum(min(x.type.size, task.domain.size) * x.dtype.bytes for x in shared)


def _join(group: Group, task: Task, saved: int) -> Group | None:
    """Without a saving in bytes there is still a launch to save, but only between tasks of one shape."""
    form = form_of(task)
    alike = group.split == task.split and group.axis == task.domain.axis and group.form == form
    if not saved and not alike:
        return None
    # The first reduction brings the split that the group needs.
    as_it_is = form in (Form.TILES, group.form) and (group.split.local > 1 or not isinstance(task.value.op, p.Reduce))
    if as_it_is and (member := group.fit(task)) and _parallel(group, member):
        group.add(task, member)
        return group
    if task.domain.axis != group.axis or (form is not Form.TILES and group.form not in (Form.TILES, form)):
        return None
    form = group.form if form is Form.TILES else form
    for split in dict.fromkeys((group.split, task.split) if group.split.local > 1 else (task.split, group.split)):
        changes = (form, split) != (group.form, group.split)
        new = group.rebuilt(form, split, [*group.tasks, task]) if changes else None
        if new and all(_parallel(new, member) for member in new.members.values()):
            return new
    return None


def _parallel(group: Group, member: Member) -> bool:
    """With no rows to share out, a wide task must not be confined to the few programs of a narrow one."""
    return group.axis is not None or group.form is Form.LONG or group.on_chip(member.local)
