"""The values of a pass whose products are those of tiles."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from brainc.kernels.body.places import Addresses, Position, mask_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Lanes
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value


class BodyWithMatrices(Body):
    """Gives operands in the form in which tensor cores take them. If `in_half`, all products are of a half type."""

    def __init__(self, addresses: Addresses, loaded: Collection[Value], *, in_half: bool) -> None:
        super().__init__(addresses, loaded)
        self._in_half = in_half
        self._narrowed: dict[tuple[Value, DType], Value] = {}

    def compute(self, value: Value, position: Position) -> Expression:
        if self._in_half and value.op == p.Map("exp") and p.is_on_pairs(value):  # they take as long as the products
            return self.define(value, e.call("quick_exp", self.operand(value.inputs[0], position)))
        return super().compute(value, position)

    def matrix(self, x: Value, dtype: DType, position: Position, lanes: Lanes) -> Expression:
        """Zero wherever it is masked."""
        x = self._in_type(x, dtype)
        matrix, mask = self.value(x, position), mask_at(self.addresses.at(position))
        if mask is not None and not self.is_only_loaded(x):
            matrix = self.code.define("operand", e.where(mask, matrix, 0), temporary=True)
        return e.broadcast(matrix, lanes)

    def _in_type(self, x: Value, dtype: DType) -> Value:
        """What is stored in that type is not widened first."""
        if x.dtype is dtype:
            return x
        if (x, dtype) not in self._narrowed:
            if x in self._loaded or not (p.is_cast(x) or isinstance(x.op, p.StaticView | p.Keys)):
                narrow = b.cast(x, dtype)
            elif p.is_cast(x):
                narrow = self._in_type(x.inputs[0], dtype)
            else:
                narrow = Value(x.op, (self._in_type(x.inputs[0], dtype),), replace(x.type, dtype=dtype), x.origin)
            self._narrowed[x, dtype] = narrow
        return self._narrowed[x, dtype]
