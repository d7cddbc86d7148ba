"""Sparse values. A product with one reads only the table rows that its entries name."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.lowering.gradients import differentiate
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Shape, Type, Value, between
from brainc.lowering.sequences import Runs, axis_of, where

Linear = Callable[[Value], Value]
# Moves rows about. A move that brings in dense samples of its own passes them through the linear map first. They
# must be whole, and not left to broadcast: a reshape may follow, so the map knows only the order of their values.
Move = Callable[[Value, Linear], Value]


@lru_cache  # as `plain_axis` is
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

    Those only move and add whole samples, so they commute with a product by weights, and wait for one. The indices of
    a sample's entries ascend.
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

    @classmethod
    def one_hot(cls, name: str, type: Type, real: DType) -> Sparse:
        """An input that is given as an index for each sample. Its entries are its samples, and weigh 1."""
        indices = Value(p.Input(f"{name}.indices"), (), Type((), DType.INDEX, type.axis))
        return cls(indices, b.filled(1, Type((), real, type.axis)), type.shape, type.axis)

    @property
    def _is_one_hot(self) -> bool:
        return not axis_of(self.indices).entries

    def moved(self, move: Move, axis: Axis | None) -> Sparse:
        return replace(self, axis=axis, moves=(*self.moves, move))

    @property
    def _samples(self) -> Runs:
        entries = axis_of(self.indices)
        if self._is_one_hot:
            return Runs(b.rows(entries), b.rows(entries), b.add(b.rows(entries), 1), single=True)
        return Runs(b.table("sequence", entries), b.table("start", entries), b.table("end", entries))

    def _finish(self, value: Value, linear: Linear) -> Value:
        for move in self.moves:
            value = move(value, linear)
        return value

    def dense(self) -> Value:
        flat = Type((math.prod(self.shape),), self.weights.dtype, self._samples.low.axis)
        value = b.scatter(self.weights, flat, self._samples.index, self.indices)
        return self._finish(b.reshape(value, self.shape), lambda sample: b.reshape(sample, self.shape))

    def _traced(self) -> tuple[Value, Value, set[Value]] | None:
        """A stand-in for the samples, the same after the moves, and the steps between; None if dense samples join."""
        source = Value(p.Input("samples"), (), Type((), DType.DOUBLE, self._samples.low.axis))
        foreign = Value(p.Input("dense samples"), (), Type((), DType.DOUBLE))
        moved = self._finish(source, lambda _: foreign)
        return None if between([foreign], [moved]) else (source, moved, between([source], [moved]))

    def entries(self, name: str) -> Entries | None:
        """None if the moves bring dense samples, or both repeat samples and add them up. `name` is for a new axis."""
        row = self._samples.index
        if not self.moves:
            return Entries(row, self.indices, self.weights, False)
        if (traced := self._traced()) is None:
            return None
        # The gradient of the moves takes each row's number back to the sample that it came from.
        source, moved, steps = traced
        numbers = _row_numbers(axis_of(moved))
        back = differentiate([(moved, numbers)], {"": source})[""]
        if back is not None and not _adds(between([numbers], [back])):
            return Entries(b.sub(b.cast(b.gather(back, row), DType.INDEX), 1), self.indices, self.weights, True)
        return None if _adds(steps) else self._listed_again(name)

    def _listed_again(self, name: str) -> Entries:
        """For moves that repeat samples: a `Where` gives each row as many entries as its sample has."""
        samples = self._samples
        numbers = self._finish(_row_numbers(axis_of(samples.low)), lambda sample: sample)
        source = b.sub(b.cast(numbers, DType.INDEX), 1)
        first, end = (b.gather(bound, source, holes=True) for bound in (samples.low, samples.high))
        runs = where(b.cast(b.sub(end, first), DType.DOUBLE), name, Diagnostic(f"there are too many {name}"))
        entry = b.add(b.gather(b.sub(first, runs.low), runs.index), b.rows(axis_of(runs.index)))
        return Entries(runs.index, b.gather(self.indices, entry), b.gather(self.weights, entry), False)

    def argmax(self) -> Value | None:
        """Where each sample has its first largest value; None if the moves may add samples up."""
        if (traced := self._traced()) is None or _adds(traced[2]):
            return None
        if self._is_one_hot:
            return self._finish(self.indices, lambda sample: sample)
        samples = self._samples.low.axis
        position = b.reduce_rows("argmax", self.weights, samples, self.indices)
        largest = b.reduce_rows("max", self.weights, samples)
        # A sample's indices ascend, so the entries before its first gap are those that stand at their own index.
        number = b.sub(b.rows(axis_of(self.indices)), b.gather(self._samples.low, self._samples.index))
        in_place = b.cast(b.eq(self.indices, number), DType.DOUBLE)
        gap = b.cast(b.reduce_rows("sum", in_place, samples), DType.INDEX)
        gap_wins = b.where(b.lt(gap, position), b.le(largest, 0), b.lt(largest, 0))
        position = b.where(b.both(gap_wins, b.lt(gap, math.prod(self.shape))), gap, position)
        return self._finish(position, lambda sample: sample)

    def largest_entry(self) -> Value | None:
        """Of each sample, and not above 0 if it has none; None if the moves may add samples up."""
        if (traced := self._traced()) is None or _adds(traced[2]):
            return None
        largest = self.weights if self._is_one_hot else b.reduce_rows("max", self.weights, self._samples.low.axis)
        return self._finish(largest, lambda sample: sample)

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
            product = b.reshape(terms if self._is_one_hot else samples.sum(terms), (1, m))
        else:
            into = Type((n, m), terms.dtype, samples.low.axis)
            product = b.scatter(terms, into, samples.index, b.apply("quotient", self.indices, k))
        return self._finish(product, dense_product)


def _adds(steps: set[Value]) -> bool:
    return any(isinstance(value.op, p.RangeSum | p.Scatter | p.ReduceRows) for value in steps)


def _row_numbers(axis: Axis) -> Value:
    """From 1, since a move fills in zeros."""
    return b.cast(b.add(b.rows(axis), 1), DType.DOUBLE)
