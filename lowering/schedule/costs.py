"""What a plan costs in memory, as sympy expressions in the number of rows of each axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import sympy
from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.lowering.schedule.steps import Plan


def rows_symbol(axis: Axis) -> Expr:
    name = "sequences" if axis == PER_SEQUENCE else "samples" if axis.name == "*" else f"samples({axis.name})"
    return sympy.Symbol(name)


def bytes_per_row(values: Iterable[Value]) -> Counter[Axis | None]:
    sizes: Counter[Axis | None] = Counter()
    for value in values:
        sizes[value.axis] += value.type.row_bytes
    return sizes


def total_bytes(per_row: Counter[Axis | None]) -> Expr:
    return sympy.Add(*(n * rows_symbol(axis) if axis else n for axis, n in per_row.items()))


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
    return list(map(total_bytes, peaks))


def show_peak(plan: Plan) -> str:
    peaks = [str(peak) for peak in peak_memory(plan)] or ["0"]
    return peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})"
