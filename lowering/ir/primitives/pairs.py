"""Primitives that bring values onto a pair axis. `ReducePairs`, among the reductions, brings them back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from brainc.lowering.ir.graph import Axis, DType, Gradients, Pairing, Placement, Primitive, Read, Type, Value
from brainc.lowering.ir.indices import Index, View
from brainc.lowering.ir.primitives.base import never_differentiated, require, require_indices

__all__ = ["Keys", "Paired", "Pairs", "Side", "is_on_pairs", "pairing_of"]

Side = Literal["query", "key"]


def is_on_pairs(value: Value) -> bool:
    return value.axis is not None and value.axis.pairing is not None


def pairing_of(value: Value) -> Pairing:
    assert value.axis is not None and value.axis.pairing is not None, f"{value} is not on a pair axis"
    return value.axis.pairing


def axis_of_side(pairs: Value, side: Side) -> Axis:
    return pairing_of(pairs).queries if side == "query" else pairing_of(pairs).keys


@dataclass(frozen=True)
class Pairs(Primitive):
    """(low, high) -> each pair's query row and key row. A query is paired with the keys' rows from low up to high."""

    placement = Placement.WHERE_USED
    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        require_indices(y.inputs)
        require(all(x.axis == axis_of_side(y, "query") and not x.shape for x in y.inputs), "each query needs bounds")
        return Type((2,), DType.INDEX, y.axis)

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(x, (), own_row=False) for x in y.inputs]

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


def pairs_of(axis: Axis) -> Value:
    assert axis.pairing is not None
    return Value(Pairs(), (axis.pairing.low, axis.pairing.high), Type((2,), DType.INDEX, axis))


@dataclass(frozen=True)
class Keys(View):
    """(x) -> x. A loop reads all rows of this operand at each step, even if it also takes x row by row."""

    same_memory = True

    def expected_type(self, y: Value) -> Type:
        return y.inputs[0].type

    def source_index(self, y: Value, index: Index) -> Index:
        return index

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (dy,)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Paired(Primitive):
    """(x, pairs) -> for each pair, x's sample at the pair's query, or at its key."""

    side: Side

    placement = Placement.FREE
    shares_across_rows = True

    def expected_type(self, y: Value) -> Type:
        x, pairs = y.inputs
        require(x.axis == axis_of_side(pairs, self.side), "x must be on the axis of that side of the pairs")
        return replace(x.type, axis=pairs.axis)

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(y.inputs[0], index, own_row=False)]

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[:1]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (dy,)

    def keeps_to_its_row(self, y: Value) -> bool:
        return self.side == "query"


def paired(x: Value, axis: Axis, side: Side) -> Value:
    x = Value(Keys(), (x,), x.type) if side == "key" else x
    return Value(Paired(side), (x, pairs_of(axis)), replace(x.type, axis=axis))
