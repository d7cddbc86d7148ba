"""Lets an update take over the buffer of the input that it replaces, so that a learner moves fewer bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step


def overwrite_inputs(steps: Sequence[Step], inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
    """An output may replace the input of its name, if its step is the last to read that, and only where it writes."""
    replaced = {storage(outputs[name]): inputs[name] for name in outputs if name in inputs}
    last_reader = {value: step for step in steps for value in step.reads}
    for step in steps:
        members = step.group.members
        if step.group.form is not Form.TILES or any(member.local > 1 for member in members.values()):
            continue
        for new in step.writes:
            old = replaced.get(new)
            if old is None or last_reader.get(old) is not step or isinstance(new.op, p.Scatter):
                continue
            offsets = set().union(*(member.reads.offsets.get(old, ()) for member in members.values()))
            is_alike = (old.type.size, old.dtype, old.axis) == (new.type.size, new.dtype, new.axis)
            if is_alike and offsets == {members[new].offset}:
                step.overwrites[new] = old
