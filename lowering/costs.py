"""What a plan costs in memory and in traffic, as sympy expressions in the number of rows of each axis."""

from __future__ import annotations

from collections.abc import Iterable

import sympy
from sympy import Expr

from brainc.lowering import primitives as p
from brainc.lowering.anchors import storage
from brainc.lowering.plan import Plan, Step
from brainc.lowering.sequences import axis_of
from brainc.lowering.values import PER_SEQUENCE, RUNNING, Axis, Value


def rows_symbol(axis: Axis) -> Expr:
    name = "sequences" if axis == PER_SEQUENCE else "samples" if axis.name == "*" else f"samples({axis.name})"
    return sympy.Symbol(name)


def _bytes(values: Iterable[Value]) -> Expr:
    per_row: dict[Axis | None, int] = {}
    for value in values:
        per_row[value.axis] = per_row.get(value.axis, 0) + value.type.row_bytes
    return sympy.Add(*(n * rows_symbol(axis) if axis else n for axis, n in per_row.items()))


def _data_read(step: Step) -> list[Value]:
    if step.is_library or step.recurrence:
        return step.reads
    return [x for x in step.reads if any(x in member.reads.offsets for member in step.group.members.values())]


def traffic(step: Step) -> Expr:
    """Every buffer that the step reads or writes, once. Layout tables and partial results are left out."""
    total = _bytes([*_data_read(step), *step.writes])
    if not step.loop:
        return total
    return total.subs(rows_symbol(RUNNING), rows_symbol(axis_of(step.loop.writes[0])))  # over all time steps


def least_traffic(plan: Plan) -> Expr:
    """Every input read once, and every output written once."""
    return _bytes({*plan.inputs.values(), *map(storage, plan.outputs.values())})


def peak_memory(plan: Plan) -> list[Expr]:
    """The bytes held at those steps at which the peak can occur, not counting inputs and parameters."""
    live: dict[Axis | None, int] = {}
    peaks: list[dict[Axis | None, int]] = []

    def covers(a: dict[Axis | None, int], b: dict[Axis | None, int]) -> bool:
        return all(a.get(axis, 0) >= n for axis, n in b.items())

    for step in sorted(plan.stages, key=lambda step: not step.cached):
        for value in step.writes:
            live[value.axis] = live.get(value.axis, 0) + value.type.row_bytes
        now = dict(live)
        for value in step.writes:
            if isinstance(value.op, p.Scatter):  # it takes over the buffer that it adds to
                now[value.axis] -= value.type.row_bytes
        if not any(covers(peak, now) for peak in peaks):
            peaks = [*(peak for peak in peaks if not covers(now, peak)), now]
        for value in step.frees:
            live[value.axis] -= value.type.row_bytes
    return [sympy.Add(*(n * rows_symbol(axis) if axis else n for axis, n in peak.items())) for peak in peaks]


def show_peak(plan: Plan) -> str:
    peaks = [str(peak) for peak in peak_memory(plan)] or ["0"]
    return peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})"
