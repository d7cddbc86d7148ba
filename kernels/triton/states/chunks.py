"""Computes a chunk of steps of one block with matrix products, and finds out whether its results can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from brainc.kernels.body.blocks import Place, define
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Barrier
from brainc.kernels.triton.states.matrices import Known, Matrices
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, in_order
from brainc.lowering.ir.primitives.blocks import LIVE, RunningProduct


class ChunkValues:
    """A gradient has more matrices than registers hold. So operands, and maps of them, are made anew for each use."""

    def __init__(self, matrices: Matrices, known: Known, loads: Mapping[Value, Callable[[], Expression]]) -> None:
        self._matrices, self._code, self._known, self._loads = matrices, matrices.tile.code, known, loads
        self._passing: set[Value] = set()  # what is not kept
        self._lasting = {LIVE}  # what is kept to the end in any case, or is small
        self._failures: dict[e.Lanes, Expression] = {}  # those of one shape share a sum, for which all threads meet

    def require(self, condition: Value) -> None:
        self._note(self._value(condition), condition, None)

    def result(self, y: Value, place: Place | None = None) -> Expression:
        """It must be finite, since a NaN spreads to earlier steps too. With a `place`, it has a row for each step."""
        result, live = self._value(y), self._known[LIVE] if place else None
        self._note(e.call("abs", result) < math.inf, y, live)
        if place:
            self._matrices.store(place, y, result, live)
        return result

    def all_is_well(self) -> Expression:
        counts = (self._matrices.summed(e.cast(x, DType.SMALL_INDEX), x.lanes) for x in self._failures.values())
        return e.equal(reduce(Expression.__add__, [self._code.define("failures", count) for count in counts]), 0)

    def _note(self, holds: Expression, like: Value, live: Expression | None) -> None:
        fails = reduce(Expression.__and__, filter(None, [self._matrices.mask(like), live]), ~holds)
        earlier = self._failures.get(fails.lanes)
        self._failures[fails.lanes] = self._code.define("fails", earlier | fails if earlier else fails)

    def _operands(self, value: Value) -> Sequence[Value]:
        return () if value in self._known else value.op.data_inputs(value)

    def _value(self, root: Value) -> Expression:
        for value in in_order([root], self._operands):
            if value in self._known:
                continue
            operands = self._operands(value)
            kept = [x for x in operands if x not in self._passing]
            is_cheap = isinstance(value.op, p.Map | p.StaticView | p.Stated) and self._lasting.issuperset(kept)
            if value in self._loads or (is_cheap and len(kept) < len(operands)):
                self._passing.add(value)
                continue
            self._known[value] = self._defined(value, self._anew(operands))
            if is_cheap or isinstance(value.op, RunningProduct) or value.type.size in value.shape:
                self._lasting.add(value)
        return self._anew([root])[0]

    def _anew(self, roots: Sequence[Value]) -> list[Expression]:
        if not self._passing.isdisjoint(roots):
            self._code.add(Barrier())  # or Triton would keep what an earlier load has given
        made = dict(self._known)
        for x in in_order(roots, self._operands):
            if x in self._loads:
                made[x] = self._loads[x]()
            elif x not in made:
                made[x] = self._defined(x, [made[y] for y in self._operands(x)])
        return [made[x] for x in roots]

    def _defined(self, value: Value, operands: Sequence[Expression]) -> Expression:
        if value.op == p.Map("div"):  # to within two units, as the products are; the exact one is a subroutine
            return define(self._code, value, e.call("fdiv", *operands))
        return self._matrices.defined(value, operands)
