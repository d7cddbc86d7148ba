"""Sparse values. A product with one reads only the table rows that its entries name."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from brainc.lowering import build as b
from brainc.lowering import primitives as p
from brainc.lowering.gradients import differentiate
from brainc.lowering.sequences import Runs, axis_of
from brainc.lowering.values import Axis, DType, Shape, Type, Value, depending_on, in_order

Linear = Callable[[Value], Value]
# Moves rows about. A move that brings in dense samples of its own passes them through the linear map first.
Move = Callable[[Value, Linear], Value]


def entries_axis(name: str, axis: Axis) -> Axis:
    return Axis(f"entries of {name}", axis, entries=True)


class Entries(NamedTuple):
    """The sample, position and value of each entry. With `holes`, an entry that is in no sample has the row -1."""

    row: Value
    slot: Value
    weights: Value
    holes: bool


@dataclass(frozen=True)
class Sparse:
    """A sparse input's entries, and the gathers, scatters and shifts that have been asked of it since.

    Those only move and add whole samples, so they commute with a product by weights, and wait for one.
    """

    indices: Value
    weights: Value
    shape: Shape
    axis: Axis | None
    moves: tuple[Move, ...] = ()

    @classmethod
    def input(cls, name: str, type: Type, real: DType) -> Sparse:
        assert type.axis is not None
        entries = entries_axis(name, type.axis)
        indices = Value(p.Input(f"{name}.indices"), (), Type((), DType.INDEX, entries))
        weights = Value(p.Input(f"{name}.values"), (), Type((), type.dtype, entries))
        return cls(indices, b.cast(weights, real), type.shape, type.axis)

    def moved(self, move: Move, axis: Axis | None) -> Sparse:
        return replace(self, axis=axis, moves=(*self.moves, move))

    @property
    def _samples(self) -> Runs:
        entries = axis_of(self.indices)
        return Runs(b.table("sequence", entries), b.table("start", entries), b.table("end", entries))

    def _finish(self, value: Value, linear: Linear) -> Value:
        for move in self.moves:
            value = move(value, linear)
        return value

    def dense(self) -> Value:
        flat = Type((math.prod(self.shape),), self.weights.dtype, axis_of(self.indices).parent)
        value = b.scatter(self.weights, flat, self._samples.index, self.indices)
        return self._finish(b.reshape(value, self.shape), lambda sample: sample)

    def entries(self) -> Entries | None:
        """None unless the moves only drop and reorder samples: if they may repeat or add any, or bring dense ones."""
        row = self._samples.index
        if not self.moves:
            return Entries(row, self.indices, self.weights, False)
        source = Value(p.Input("samples"), (), Type((), DType.DOUBLE, self._samples.low.axis))
        foreign = Value(p.Input("dense samples"), (), Type((), DType.DOUBLE))
        moved = self._finish(source, lambda _: foreign)
        if any(v is foreign or isinstance(v.op, p.RangeSum | p.Scatter) for v in _carrying(moved, source, foreign)):
            return None
        # The gradient of the moves takes each row's number back to the sample that it came from.
        numbers = b.cast(b.add(b.rows(axis_of(moved)), 1), DType.DOUBLE)
        back = differentiate([(moved, numbers)], {"": source})[""]
        if back is None or not all(v is numbers or isinstance(v.op, p.Gather) for v in _carrying(back, numbers)):
            return None
        return Entries(b.sub(b.cast(b.gather(back, row), DType.INDEX), 1), self.indices, self.weights, True)

    def argmax(self) -> Value:
        """Where each sample has its largest entry, or 0 if none is positive. It needs `entries` to exist."""
        samples = self._samples.low.axis
        position = b.reduce_rows("argmax", self.weights, samples, self.indices)
        position = b.where(b.gt(b.reduce_rows("max", self.weights, samples), 0), position, 0)
        return self._finish(position, lambda sample: sample)

    def times(self, table: Value, dense_product: Linear) -> Value:
        """Each sample, as an (n, k) matrix, times the (k, m) `table`; `dense_product` does so for a dense sample."""
        if table.axis and self.moves:
            return dense_product(self.dense())
        k, m = table.shape
        n = math.prod(self.shape) // k
        samples = self._samples
        slot = self.indices if n == 1 else b.apply("remainder", self.indices, k)
        terms = b.mul(self.weights, b.gather(table, samples.index if table.axis else None, slot))
        if n == 1:
            product = b.reshape(samples.sum(terms), (1, m))
        else:
            into = Type((n, m), terms.dtype, samples.low.axis)
            product = b.scatter(terms, into, samples.index, b.apply("quotient", self.indices, k))
        return self._finish(product, dense_product)


def _carrying(result: Value, *sources: Value) -> set[Value]:
    """The values through which the sources reach `result`."""
    return depending_on(in_order([result]), sources.__contains__)
