"""Cuts a plan into several with the same launches, so that a caller can use some results before the rest are done."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import accumulate, pairwise

from brainc.lowering.ir.graph import storage
from brainc.lowering.schedule.steps import Plan


def cut(plan: Plan, groups: Iterable[Collection[str]]) -> list[Plan]:
    """One of the plans ends as soon as the outputs of a group, and of the groups before it, are written.

    Their outputs are buffers, under names that later ones read them by. Nothing is kept from call to call.
    """
    written_at = {value: number for number, stage in enumerate(plan.stages) for value in stage.writes}
    last_read_at = {value: number for number, stage in enumerate(plan.stages) for value in stage.reads}
    names = {value: f"buffer {number}" for number, value in enumerate(written_at)}
    names |= {value: name for name, value in plan.inputs.items()}
    results = {storage(value) for value in plan.outputs.values()}
    ends = (1 + max(written_at[storage(plan.outputs[name])] for name in group) for group in groups)
    plans = []
    for begin, end in pairwise(sorted({0, *accumulate(ends, max), len(plan.stages)})):
        stages = plan.stages[begin:end]
        given = {x: None for stage in stages for x in stage.reads if written_at.get(x, -1) < begin}
        kept = [y for stage in stages for y in stage.writes if y in results or last_read_at.get(y, 0) >= end]
        stages = [replace(x, cached=False, frees=[y for y in x.frees if y not in given]) for x in stages]
        plans.append(Plan({names[x]: x for x in given}, {names[y]: y for y in kept}, stages, plan.anchors))
    return plans
