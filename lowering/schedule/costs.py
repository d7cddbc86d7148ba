"""What a plan costs in memory and in traffic, as sympy expressions in the number of rows of each axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import sympy
from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, Value, storage
from brainc.lowering.schedule.plan import Plan, Step
from brainc.lowering.sequences import axis_of


def rows_symbol(axis: Axis) -> Expr:
    name = "sequences" if axis == PER_SEQUENCE else "samples" if axis.name == "*" else f"samples({axis.name})"
    return sympy.Symbol(name)


def bytes_per_row(values: Iterable[Value]) -> Counter[Axis | None]:
    sizes: Counter[Axis | None] = Counter()
    for value in values:
        sizes[value.axis] += value.type.row_bytes
    return sizes


def _total(per_row: Counter[Axis | None]) -> Expr:
    return sympy.Add(*(n * rows_symbol(axis) if axis else n for axis, n in per_row.items()))


def _data_read(step: Step) -> list[Value]:
    if step.is_library or step.recurrence:
        return step.reads
    return [x for x in step.reads if any(x in member.reads.offsets for member in step.group.members.values())]


def traffic(step: Step) -> Expr:
    """Every buffer that the step reads or writes, once. Layout tables and partial results are left out."""
    total = _total(bytes_per_row([*_data_read(step), *step.writes]))
    if not step.loop:
        return total
    return total.subs(rows_symbol(RUNNING), rows_symbol(axis_of(step.loop.writes[0])))  # over all time steps


def least_traffic(plan: Plan) -> Expr:
    """Every input read once, and every output written once."""
    return _total(bytes_per_row({*plan.inputs.values(), *map(storage, plan.outputs.values())}))


def peak_memory(plan: Plan) -> list[Expr]:
    """The bytes held at those steps at which the peak can occur, not counting inputs and parameters."""
    live: Counter[Axis | None] = Counter()
    peaks: list[Counter[Axis | None]] = []
    for step in sorted(plan.stages, key=lambda step: not step.cached):
        live += bytes_per_row(step.writes)
        now = live - bytes_per_row(y for y in step.writes if isinstance(y.op, p.Scatter))  # it adds in place
        if not any(now <= peak for peak in peaks):
            peaks = [*(peak for peak in peaks if not peak <= now), now]
        live -= bytes_per_row(step.frees)
    return list(map(_total, peaks))


def show_peak(plan: Plan) -> str:
    peaks = [str(peak) for peak in peak_memory(plan)] or ["0"]
    return peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})"
