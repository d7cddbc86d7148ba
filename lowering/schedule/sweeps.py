"""Joins kernels that keep within sequences into one sweep, for a CPU.

A sweep runs all its kernels on a few sequences before it goes on to the next few. So what they share comes from memory
once, and what only passes between them never leaves the cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, Value, depending_on
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step

MOST_PHASES = 12
MOST_WEIGHT_BYTES = 64 * 1024  # of a product, which reads them all for each few sequences
MOST_BATCH_BYTES = 16 * 1024  # of a reduction over the batch, which has a state for each few sequences


def sweeps(steps: Sequence[Step], results: set[Value]) -> list[Step]:
    """`results` are the values that the plan gives."""
    runs = list(_runs(steps))
    last_run = {value: number for number, run in enumerate(runs) for step in run for value in step.reads}
    joined = []
    for number, run in enumerate(runs):
        written = [value for step in run for value in step.writes]
        kept = [x for x in written if x in results or last_run.get(x, number) > number or x.axis is None]
        joined.append(_joined(run, kept) if len(run) > 1 else run[0])
    return joined


def _runs(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """A step that cannot join the open run, and needs nothing from it, goes before it."""
    run: list[Step] = []
    for step in steps:
        written = {value for phase in run for value in phase.writes}
        if run and _may_join(step, run, written):
            run.append(step)
        elif run and not _keeps_within_sequences(step) and written.isdisjoint(step.reads):
            yield [step]
        else:
            if run:
                yield run
            run = [step] if _keeps_within_sequences(step) else []
            if not run:
                yield [step]
    if run:
        yield run


def _has_sequences(axis: Axis | None) -> bool:
    return axis is not None and axis != RUNNING and not axis.entries and not axis.repeat


def _keeps_within_sequences(step: Step) -> bool:
    group = step.group
    if group.form not in (Form.TILES, Form.SEQUENCES, Form.SCAN, Form.PRODUCT, Form.BATCH):
        return False
    if group.form is Form.PRODUCT:
        is_small = step.writes[0].inputs[1].type.row_bytes <= MOST_WEIGHT_BYTES
    else:
        state_bytes = sum(member.value.type.row_bytes for member in group.members.values() if member.merged)
        is_small = group.form is not Form.BATCH or state_bytes <= MOST_BATCH_BYTES
    return is_small and _has_sequences(group.axis) and not any(isinstance(x.op, p.Scatter) for x in group.members)


def _may_join(step: Step, run: list[Step], written: set[Value]) -> bool:
    if len(run) == MOST_PHASES or not _keeps_within_sequences(step):
        return False
    shared = {x for phase in run for x in (*phase.reads, *phase.writes) if x.axis}.intersection(step.reads)
    if not shared or any(x.axis is None for x in written.intersection(step.reads)):
        return False
    from_run = depending_on([*written, *step.values], written.__contains__)
    return not any(_leaves_its_sequence(x) and x.inputs[0] in from_run for x in step.values)


def _leaves_its_sequence(value: Value) -> bool:
    op = value.op
    return isinstance(op, p.Gather) and not op.within_sequence and not op.keeps_to_its_row(value)


def _joined(phases: list[Step], writes: list[Value]) -> Step:
    groups = [phase.group for phase in phases]
    group = replace(
        groups[0],
        form=Form.SWEEP,
        axis=next((group.axis for group in groups if group.axis != PER_SEQUENCE), PER_SEQUENCE),
        tasks=[task for group in groups for task in group.tasks],
        members={value: member for group in groups for value, member in group.members.items()},
    )
    reads = dict.fromkeys(x for phase in phases for x in phase.reads if x not in group.members)
    values = dict.fromkeys(x for phase in phases for x in phase.values)
    return Step(group, list(reads), writes, list(values), cached=False, phases=phases)
