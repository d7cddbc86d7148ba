"""Primitives that read no other value's numbers."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, DType, Placement, Primitive, Read, Shape, Type, Value
from brainc.lowering.ir.indices import Index
from brainc.lowering.ir.primitives.base import never_differentiated, require

__all__ = ["Column", "Constant", "Input", "Iota", "Rows", "Table"]

Column = Literal["sequence", "start", "end", "count", "order", "time"]


class _Leaf(Primitive, abstract=True):
    """A value that follows from its type and its layout alone, or is supplied."""

    placement = Placement.WHERE_USED
    gradient = never_differentiated

    def reads(self, y: Value, index: Index) -> list[Read]:
        return []

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return ()

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Input(_Leaf):
    """A buffer that the caller supplies."""

    name: str
    parameter: bool = False

    placement = Placement.ANCHOR

    def expected_type(self, y: Value) -> Type:
        require(not y.inputs, "an input has no operands")
        return y.type

    def keeps_to_its_row(self, y: Value) -> bool:
        return y.axis is not None


@dataclass(frozen=True)
class Constant(_Leaf):
    """One number, at every element."""

    value: float

    def expected_type(self, y: Value) -> Type:
        return Type(y.shape, y.dtype)


def as_float32(value: float) -> float:
    return struct.unpack("<f", struct.pack("<f", value))[0]


def constant(value: float, dtype: DType, shape: Shape = ()) -> Value:
    if dtype is DType.FLOAT and math.isfinite(value):
        try:
            value = as_float32(value)
        except OverflowError:
            value = math.copysign(math.inf, value)
    return Value(Constant(float(value) if dtype.is_real else int(value)), (), Type(shape, dtype))


@dataclass(frozen=True)
class Iota(_Leaf):
    """Each element's position in memory order."""

    def expected_type(self, y: Value) -> Type:
        return Type(y.shape, DType.INDEX)


def iota(shape: Shape) -> Value:
    return Value(Iota(), (), Type(shape, DType.INDEX))


@dataclass(frozen=True)
class Rows(_Leaf):
    """Each row's number. Its input, if any, is the `Compact` that decides how many rows there are."""

    is_layout = True

    def expected_type(self, y: Value) -> Type:
        require(y.axis, "rows belong to an axis")
        return Type((), DType.INDEX, y.axis)


def rows(axis: Axis) -> Value:
    return Value(Rows(), (axis.made_by,) if axis.made_by else (), Type((), DType.INDEX, axis))


@dataclass(frozen=True)
class Table(_Leaf):
    """(rows) -> part of an axis's layout: each row's sequence, each sequence's bounds, or the number of rows.

    Inside a loop, also each running sequence's number (`order`), and the number of the step (`time`).
    """

    column: Column

    is_layout = True

    def expected_type(self, y: Value) -> Type:
        (of,) = y.inputs
        require(of.op.is_layout and of.axis, "a table is that of the rows of an axis")
        assert of.axis is not None
        return _table_type(self.column, of.axis)


def _table_type(column: Column, axis: Axis) -> Type:
    sequences = axis.parent if axis.entries else PER_SEQUENCE
    on = {"sequence": axis, "start": sequences, "end": sequences, "count": None, "order": RUNNING, "time": RUNNING}
    return Type((), DType.INDEX, on[column])


def table(column: Column, axis: Axis) -> Value:
    return Value(Table(column), (rows(axis),), _table_type(column, axis))
