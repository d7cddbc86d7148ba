"""Overlaps the last pass over one row with the arithmetic of the next row."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Coordinate
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.members import LEAST_AHEAD, MOST_AHEAD, Members, Special
from brainc.kernels.cpu.runs import Run
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Value
from brainc.lowering.ir.indices import ZERO
from brainc.lowering.schedule.anchors import SERIES
from brainc.lowering.schedule.groups import Member
from brainc.lowering.schedule.steps import Step

_LEAST_PASSES = 3  # the second prefetches, so it must not be the one that trails


class OverlappedRows(Members):
    """The last pass of a softmax does little but store, and by itself would wait for memory.

    So it *trails*: it is made a row late, inside the loop of the pass before it, which is its *host*.
    """

    def __init__(self, builder: Builder, body: Body, step: Step) -> None:
        super().__init__(builder, body, step, list(step.group.members.values()))
        self._last = max(self._passes.values())
        self._host, self._trailing = (
            [m for m in self._members if m.local > 1 and self._passes[m.value] == number]
            for number in (self._last - 1, self._last)
        )
        read = [m for m in self._members if any(m.value in reader.reads.offsets for reader in self._trailing)]
        self._numbers = [m for m in read if m.local == 1 or isinstance(m.value.op, p.Reduce)]
        self._rows = [m for m in read if m not in (*self._numbers, *self._trailing) and m.value not in step.writes]
        self._carried: dict[Value, e.Variable] = {}  # those numbers, as the row before had them
        self._first: Expression = e.number(0)

    @property
    def pays(self) -> bool:
        """The host must have a series to compute, and no earlier pass may overwrite a row that is kept for the last."""
        if self._last + 1 < _LEAST_PASSES or not self._trailing or self.columns > 1 or self._step.overwrites:
            return False
        first, computed = self._trailing[0], (x for m in self._host for x in (m.value, *m.reads.inlined))
        return (
            any(isinstance(x.op, p.Map) and x.op.function in SERIES for x in computed)
            and self._step.group.axis not in (None, RUNNING)
            and self._builder.block is None
            and {member.local for member in self._host} == {member.local for member in self._trailing} == {first.local}
            and LEAST_AHEAD <= first.local * first.value.dtype.bytes <= MOST_AHEAD
            and not any(isinstance(member.value.op, p.Reduce | p.Scatter) for member in self._trailing)
            and all(member in self._host for member in self._rows)
        )

    def emit_rows(self, begin: Expression, stop: Expression) -> None:
        code, self._first = self._code, begin
        for member in self._rows:
            self._room_for(member)
        for value in (member.value for member in self._numbers):
            self._carried[value] = code.mutable(f"{name_of(value)}_before", e.number(0, value.dtype))
        with code.loop("row", begin, stop) as row, self.body.scope():
            self.emit(Coordinate(row))
        with code.when(stop > begin), self.body.scope():
            super()._emit_pass(self._trailing, self._row_before(stop), ZERO, None)

    def _row_before(self, row: Expression) -> Coordinate:
        """The current scope gets its numbers."""
        for value, variable in self._carried.items():
            self.body.provide(value, variable)
        return Coordinate(self._code.define("row_before", row - 1))

    def _runs(self, members: Sequence[Member], extent: int, row: Coordinate | None) -> list[Run]:
        return super()._runs([*members, *self._trailing] if members == self._host else members, extent, row)

    def _emit_pass(self, members: Sequence[Member], row: Coordinate | None, col: Expr, special: Special | None) -> None:
        if members != self._trailing:
            super()._emit_pass(members, row, col, special)
            return
        for member in self._numbers:
            number = self.body.value(member.value, self._position(member, row, col, ZERO))
            self._code.assign(self._carried[member.value], number)

    def _start_turn(self, members: Sequence[Member], row: Coordinate | None, col: Expr, k: Expr) -> None:
        if row and members == self._host:
            with self._code.when(row.index > self._first), self.body.scope():
                before = self._row_before(row.index)
                self._recall(self._trailing, before, col, k)
                for member in self._trailing:
                    self._emit_one(member, self._position(member, before, col, k), None)
        super()._start_turn(members, row, col, k)
