"""Puts tasks into kernels, greedily, by the bytes that sharing a kernel saves.

Groups are kept in launch order, and a task joins only a group that runs no earlier than its inputs, so no
choice can make a cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.schedule.groups import OTHER_FORM, Form, Group, Member, Refusal, form_of
from brainc.lowering.schedule.tasks import Task

LOOK_BACK = 6  # groups tried for each buffer that a task reads, which keeps scheduling linear
_ALONE = (Form.LIBRARY, Form.PRODUCT, Form.SUMMED, Form.WHERE, Form.SCAN, Form.LOOP, Form.PAIRS, Form.ALGORITHM)
_TOO_FEW_PROGRAMS = "too few programs would share the work"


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
        candidates = {at for at in candidates if earliest <= at < len(groups)}
        refused = {
            at: _obstacle(groups[at].tasks[0], task, cached) if enabled else "fusion is off" for at in candidates
        }
        savings = {at: _saved_bytes(groups[at], task) for at in candidates if not refused[at]}
        for at in sorted(savings, key=lambda at: (-savings[at], at)):
            joined = _join(groups[at], task, savings[at])
            if isinstance(joined, Group):
                groups[at] = joined
                break
            refused[at] = joined
        else:
            # The kernel to tell the user about is the one that would have saved most, or else that of the last input.
            nearest = max(candidates, key=lambda at: (savings.get(at, 0), -at), default=None)
            refusal = None if nearest is None else Refusal(groups[nearest].tasks[0].value, refused[nearest])
            at = len(groups)
            groups.append(_alone(task, element_bytes, refusal))
        position[task.value] = at
        for x in reads.offsets:
            readers[x].append(at)
    return groups


def _alone(task: Task, element_bytes: int, refusal: Refusal | None) -> Group:
    group = Group(form_of(task), task.domain.axis, task.split, element_bytes, task.target, refusal)
    member = group.fit(task)
    assert isinstance(member, Member)
    group.add(task, member)
    return group


def _obstacle(first: Task, task: Task, cached: set[Value]) -> str:
    """Why `task` cannot join the kernel that `first` began, whatever their shapes; empty if it may."""
    for each in (task, first):
        if form_of(each) in _ALONE:
            return f"a {type(each.value.op).__name__} runs by itself"
    if isinstance(first.value.op, p.Search) != isinstance(task.value.op, p.Search):
        return "a search is a chain of dependent loads, which would hold up every wide load beside it"
    if (first.value in cached) != (task.value in cached):
        return "only one of the two depends on nothing but parameters, and is kept from run to run"
    return ""


def _saved_bytes(group: Group, task: Task) -> int:
    """Per row: the task's reads that this kernel has on chip already."""
    shared = [x for x in task.reads.offsets if x in group.members or (x in group.buffers and x.axis == group.axis)]
    return sum(min(x.type.size, task.domain.size) * x.dtype.bytes for x in shared)


def _join(group: Group, task: Task, saved: int) -> Group | str:
    """The group with the task in it, or the reason why there is none.

    Without a saving in bytes there is still a launch to save, but only between tasks of one shape.
    """
    form = form_of(task)
    alike = group.split == task.split and group.axis == task.domain.axis and group.form == form
    if Form.CELL in (form, group.form):  # its products have loops of their own, so only the units must agree
        alike = group.split.columns == task.split.columns and group.axis == task.domain.axis
    if not saved and not alike:
        return "it would save no bytes there, and the two differ in shape"
    reason = ""
    # The first reduction brings the split that the group needs.
    if form in (Form.TILES, group.form) and (group.split.local > 1 or not isinstance(task.value.op, p.Reduce)):
        member = group.fit(task)
        if isinstance(member, Member) and _parallel(group, member):
            group.add(task, member)
            return group
        reason = member if isinstance(member, str) else _TOO_FEW_PROGRAMS
    if task.domain.axis != group.axis:
        return "the two run over the rows of different axes"
    if form is not Form.TILES and group.form not in (Form.TILES, form):
        return OTHER_FORM
    form = group.form if form is Form.TILES else form
    for split in dict.fromkeys((group.split, task.split) if group.split.local > 1 else (task.split, group.split)):
        if (form, split) == (group.form, group.split):
            continue
        new = group.rebuilt(form, split, [*group.tasks, task])
        if isinstance(new, Group) and all(_parallel(new, member) for member in new.members.values()):
            return new
        reason = reason or (new if isinstance(new, str) else _TOO_FEW_PROGRAMS)
    return reason or "the kernel has no split that suits a reduction"


def _parallel(group: Group, member: Member) -> bool:
    """With no rows to share out, a wide task must not be confined to the few programs of a narrow one."""
    return group.axis is not None or group.form is Form.LONG or group.on_chip(member.local)
