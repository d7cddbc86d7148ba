"""Primitives that use or make positions which are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.lowering.ir.graph import Axis, DType, Gradients, Placement, Primitive, Read, Type, Value
from brainc.lowering.ir.indices import Index, unknown
from brainc.lowering.ir.primitives.base import (
    LibraryCall,
    broadcasts_to,
    elementwise,
    never_differentiated,
    require,
    require_indices,
    shared_axis,
)
from brainc.lowering.ir.primitives.sources import Rows
from brainc.lowering.ir.primitives.views import filled, spread

__all__ = [
    "COMPACT_CEILING",
    "COMPACT_SLACK",
    "Compact",
    "Gather",
    "Order",
    "RangeSum",
    "Scatter",
    "Search",
    "Sort",
    "index_pair",
]

COMPACT_CEILING = 2**40  # `Compact` stops counting here, far past what the host accepts
COMPACT_SLACK = 0.25  # the most that it takes off a sum for its weights' rounding, so that whole ones count for ever


def index_pair(indices: Sequence[Value], by_row: bool) -> tuple[Value | None, Value | None]:
    """The row and slot among the index inputs of a gather or scatter."""
    if not by_row:
        return None, indices[0]
    return indices[0], indices[1] if len(indices) > 1 else None


def _picked_type(op: Gather | Scatter, source: Value, indices: Sequence[Value]) -> Type:
    """The type of source[row, slot]."""
    require(op.by_row or op.by_slot, "it must index by row or by slot")
    require(len(indices) == (2 if op.by_row and op.by_slot else 1), "it has the wrong number of indices")
    require_indices(indices)
    row, slot = index_pair(indices, op.by_row)
    require(op.by_row == (source.axis is not None), "a value is indexed by row if, and only if, it has rows")
    require(row is None or row.shape == (), "a row is one number")
    shared_axis(indices)
    return Type(slot.shape + source.shape[1:] if slot else source.shape, source.dtype, indices[0].axis)


@dataclass(frozen=True)
class Gather(Primitive):
    """(x, [row], [slot]) -> x[row, slot]. `slot` indexes x's first static dimension, and may have any shape."""

    by_row: bool
    by_slot: bool
    holes: bool = False  # an index may be negative, which gives zeros
    within_sequence: bool = False  # each row is known to be taken from its own sequence

    placement = Placement.WHERE_USED

    def indices(self, y: Value) -> Sequence[Value]:
        return y.inputs[1:]

    def expected_type(self, y: Value) -> Type:
        return _picked_type(self, y.inputs[0], self.indices(y))

    def reads(self, y: Value, index: Index) -> list[Read]:
        x, indices = y.inputs[0], self.indices(y)
        within_piece = index[len(indices[-1].shape) :]
        at = (unknown(x.shape[0]), *within_piece) if self.by_slot else within_piece
        source = Read(x, at, own_row=not self.by_row and y.axis is None)
        return [source, *(Read(i, index[: len(i.shape)]) for i in indices)]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (scatter(dy, y.inputs[0].type, *index_pair(self.indices(y), self.by_row), holes=self.holes),)

    def keeps_to_its_row(self, y: Value) -> bool:
        return not self.by_row or isinstance(self.indices(y)[0].op, Rows)


def gather(
    x: Value, row: Value | None = None, slot: Value | None = None, *, holes: bool = False, within_sequence: bool = False
) -> Value:
    indices = [index for index in (row, slot) if index is not None]
    shape = x.shape if slot is None else slot.shape + x.shape[1:]
    op = Gather(row is not None, slot is not None, holes, within_sequence)
    return Value(op, (x, *indices), Type(shape, x.dtype, indices[0].axis))


@dataclass(frozen=True)
class Scatter(Primitive):
    """(base, x, [row], [slot]) -> base, with x added at [row, slot]: the transpose of `Gather`."""

    by_row: bool
    by_slot: bool
    holes: bool = False
    overwrites: bool = False  # a loop's step or a learner storing its results, in the base's own buffer

    placement = Placement.ANCHOR

    def indices(self, y: Value) -> Sequence[Value]:
        return y.inputs[2:]

    def expected_type(self, y: Value) -> Type:
        base, x = y.inputs[:2]
        require(x.type == _picked_type(self, base, self.indices(y)), "x must have the type of base[row, slot]")
        return base.type

    def domain(self, y: Value) -> Type:
        return y.inputs[1].type

    def reads(self, y: Value, index: Index) -> list[Read]:
        """The base is not among them: the kernel adds to its buffer."""
        return [Read(x, index[: len(x.shape)]) for x in y.inputs[1:]]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return dy, gather(dy, *index_pair(self.indices(y), self.by_row), holes=self.holes)

    def keeps_to_its_row(self, y: Value) -> bool:
        return not self.by_row or isinstance(self.indices(y)[0].op, Rows)


def scatter(x: Value, into: Type, row: Value | None = None, slot: Value | None = None, *, holes: bool = False) -> Value:
    indices = [index for index in (row, slot) if index is not None]
    return Value(Scatter(row is not None, slot is not None, holes), (filled(0, into), x, *indices), into)


@dataclass(frozen=True)
class RangeSum(Primitive):
    """(x, low, high) -> the sum of x's rows from low up to high. The ranges follow each other without gaps."""

    placement = Placement.WHERE_USED
    has_inner_loop = True
    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        x, low, high = y.inputs
        require_indices([low, high])
        require(x.axis and low.type == high.type, "it needs rows, and an end for each start")
        return Type(low.shape + x.shape, x.dtype, low.axis)

    def reads(self, y: Value, index: Index) -> list[Read]:
        x, low, high = y.inputs
        which_range, within_row = index[: len(low.shape)], index[len(low.shape) :]
        return [Read(x, within_row, own_row=False), Read(low, which_range), Read(high, which_range)]

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


def range_sum(x: Value, low: Value, high: Value) -> Value:
    return Value(RangeSum(), (x, low, high), Type(low.shape + x.shape, x.dtype, low.axis))


@dataclass(frozen=True)
class Search(Primitive):
    """(sorted, low, high, key) -> the first row from low up to high at which `sorted` exceeds key, or high."""

    of_counts: bool = False  # it finds, for each step that a `Where` emits, its row in the counts of the `Compact`

    placement = Placement.ANCHOR
    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        ordered, low, high, key = y.inputs
        require_indices(y.inputs)
        require(ordered.axis and ordered.shape == (), "it searches one number a row")
        require(all(broadcasts_to(x.shape, key.shape) for x in (low, high)), "each key needs its bounds")
        return Type(key.shape, DType.INDEX, shared_axis([low, high, key]))

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(y.inputs[0], (), own_row=False), *elementwise(y.inputs[1:], index)]

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


def search(ordered: Value, low: Value, high: Value, key: Value, *, of_counts: bool = False) -> Value:
    return Value(Search(of_counts), (ordered, spread(low, key.axis), spread(high, key.axis), key), key.type)


@dataclass(frozen=True)
class Compact(Primitive):
    """(weights) -> how many samples `Where` has emitted up to each row of a sequence. Gives `axis` its lengths."""

    axis: Axis
    epsilon: float = field(repr=False)
    complaint: Diagnostic = field(repr=False)  # if there would be too many

    placement = Placement.ANCHOR
    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        (weights,) = y.inputs
        require(weights.axis and weights.shape == () and weights.dtype.is_real, "it takes one real weight a row")
        return Type((), DType.INDEX, weights.axis)

    def domain(self, y: Value) -> Type:
        return y.inputs[0].type

    def reads(self, y: Value, index: Index) -> list[Read]:
        return elementwise(y.inputs, index)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Sort(LibraryCall):
    """(keys) -> the row numbers in a stable order of the keys."""

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        (keys,) = y.inputs
        require(keys.axis and keys.shape == (), "it takes one key a row")
        return Type((), DType.INDEX, keys.axis)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Order(LibraryCall):
    """(keys) -> the positions along `dim` of each sample, in a stable order of the keys. NaN is the largest."""

    dim: int
    descending: bool

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        (keys,) = y.inputs
        require(0 <= self.dim < len(keys.shape), "`dim` must be one of the keys'")
        return replace(keys.type, dtype=DType.INDEX)

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


def order(keys: Value, dim: int, descending: bool) -> Value:
    return Value(Order(dim, descending), (keys,), replace(keys.type, dtype=DType.INDEX))
