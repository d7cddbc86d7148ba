"""Reductions within a sample, over rows, and over pairs."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Gradients, Placement, Primitive, Read, Type, Value
from brainc.lowering.ir.indices import Index
from brainc.lowering.ir.primitives.base import broadcasts_to, elementwise, require, shared_axis
from brainc.lowering.ir.primitives.maps import cast, div, eq, gt, mul, share, sub, where
from brainc.lowering.ir.primitives.pairs import Side, axis_of_side, is_on_pairs, paired, pairs_of
from brainc.lowering.ir.primitives.sources import iota
from brainc.lowering.ir.primitives.views import broadcast, filled, reshape, spread

__all__ = ["NEUTRAL", "Reduce", "ReducePairs", "ReduceRows", "Reduction", "is_sum"]

# `expsum` is the sum of exp(x - max(x)), which one pass can find beside the maximum.
# `argmax` takes a second input, the positions, and gives the least one at which x is largest.
# `weighted` takes a second input, the scores, and sums x with their softmax as its weights.
Reduction = Literal["sum", "prod", "max", "min", "logsum", "expsum", "argmax", "weighted"]
NEUTRAL = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}  # what a reduction of nothing gives


@dataclass(frozen=True)
class _Reducing(Primitive, abstract=True):
    """The rules that do not depend on which elements are reduced together."""

    reduction: Reduction

    placement = Placement.ANCHOR

    @abstractmethod
    def _alike(self, reduction: Reduction, x: Value, y: Value) -> Value:
        """Another reduction of x, over the same elements as y."""

    @abstractmethod
    def _back(self, result: Value, y: Value) -> Value:
        """A value of y's type, in a form that broadcasts against y's operand."""

    def _dtype(self, y: Value) -> DType:
        """Also checks the second input."""
        x, *second = self.data_inputs(y)
        require(bool(second) == (self.reduction in ("argmax", "weighted")), "it has the wrong number of operands")
        dtype = DType.INDEX if self.reduction == "argmax" else x.dtype
        for other in second:
            fits = broadcasts_to(other.shape, x.shape) and shared_axis(y.inputs) == x.axis
            require(fits and other.dtype is dtype, "the second operand must have a number for each of the first's")
        return dtype

    def domain(self, y: Value) -> Type:
        return y.inputs[0].type

    def reads(self, y: Value, index: Index) -> list[Read]:
        return elementwise(self.data_inputs(y), index)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        x, dy = y.inputs[0], self._back(dy, y)
        match self.reduction:
            case "sum":
                return (broadcast(dy, x.shape),)
            case "max" | "min":
                return (where(eq(x, self._back(y, y)), dy, 0),)
            case "logsum":
                return (mul(dy, share(x, self._back(y, y))),)
            case "prod":  # dividing y by x fails at a zero, so zeros are counted and left out of the product
                zero = eq(x, 0)
                others = where(zero, 1, x)
                zeros = self._back(self._alike("sum", cast(zero, x.dtype), y), y)
                product = self._back(self._alike("prod", others, y), y)
                return (where(gt(sub(zeros, cast(zero, x.dtype)), 0), 0, mul(dy, div(product, others))),)
        raise AssertionError(f"{self.reduction} must be given a stated gradient")


@dataclass(frozen=True)
class Reduce(_Reducing):
    """Reduces static dimensions, and drops them."""

    dims: tuple[int, ...]

    def expected_type(self, y: Value) -> Type:
        x = y.inputs[0]
        require(list(self.dims) == [d for d in range(len(x.shape)) if d in self.dims], "`dims` must be x's, in order")
        return Type(tuple(size for d, size in enumerate(x.shape) if d not in self.dims), self._dtype(y), x.axis)

    def keeps_to_its_row(self, y: Value) -> bool:
        return True

    def _alike(self, reduction: Reduction, x: Value, y: Value) -> Value:
        return reduce(reduction, x, self.dims)

    def _back(self, result: Value, y: Value) -> Value:
        return reshape(result, tuple(1 if d in self.dims else size for d, size in enumerate(y.inputs[0].shape)))


def reduce(reduction: Reduction, x: Value, dims: Sequence[int] | None = None, *, keep: bool = False) -> Value:
    dims = range(len(x.shape)) if dims is None else dims
    kept = tuple(1 if d in dims else size for d, size in enumerate(x.shape))
    dropped = tuple(size for d, size in enumerate(x.shape) if d not in dims)
    if math.prod(dropped) == x.type.size:
        result = filled(0, replace(x.type, dtype=DType.INDEX)) if reduction == "argmax" else x
    elif reduction == "argmax":
        positions = iota(tuple(size if d in dims else 1 for d, size in enumerate(x.shape)))
        result = Value(Reduce(reduction, tuple(sorted(dims))), (x, positions), Type(dropped, DType.INDEX, x.axis))
    else:
        result = Value(Reduce(reduction, tuple(sorted(dims))), (x,), replace(x.type, shape=dropped))
    return reshape(result, kept if keep else dropped)


@dataclass(frozen=True)
class ReduceRows(_Reducing):
    """Reduces the rows of each sequence, or all rows if the result has no axis."""

    def expected_type(self, y: Value) -> Type:
        x = y.inputs[0]
        require(x.axis and x.axis != y.axis, "there must be rows to reduce")
        assert x.axis is not None
        sequences = x.axis.parent if x.axis.entries else PER_SEQUENCE
        return Type(x.shape, self._dtype(y), sequences if y.axis else None)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False

    def _alike(self, reduction: Reduction, x: Value, y: Value) -> Value:
        return reduce_rows(reduction, x, y.axis)

    def _back(self, result: Value, y: Value) -> Value:
        return spread(result, y.inputs[0].axis)


def is_sum(value: Value) -> bool:
    """Within a sample."""
    return isinstance(value.op, Reduce) and value.op.reduction == "sum"


def reduce_rows(reduction: Reduction, x: Value, to: Axis | None, positions: Value | None = None) -> Value:
    """Reduces each sequence (`to` is PER_SEQUENCE), or the whole minibatch (`to` is None)."""
    if is_on_pairs(x) and x.axis != to:
        x = reduce_pairs(reduction, x)
    if x.axis == to:
        return filled(0, replace(x.type, dtype=DType.INDEX)) if reduction == "argmax" else x
    if positions is not None:
        return Value(ReduceRows(reduction), (x, positions), Type(x.shape, DType.INDEX, to))
    return Value(ReduceRows(reduction), (x,), replace(x.type, axis=to))


@dataclass(frozen=True)
class ReducePairs(_Reducing):
    """(x, [positions], pairs) -> for each query the reduction of its pairs, or for each key that of its own."""

    side: Side
    is_peak: bool = False  # a maximum that only keeps exponentials in range, and which no gradient passes

    def expected_type(self, y: Value) -> Type:
        return Type(y.inputs[0].shape, self._dtype(y), axis_of_side(y.inputs[-1], self.side))

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[:-1]

    def differentiable_inputs(self, y: Value) -> Sequence[Value]:
        return () if self.is_peak else y.inputs

    def keeps_to_its_row(self, y: Value) -> bool:
        return self.side == "query"

    def _alike(self, reduction: Reduction, x: Value, y: Value) -> Value:
        return reduce_pairs(reduction, x, self.side)

    def _back(self, result: Value, y: Value) -> Value:
        assert y.inputs[0].axis is not None
        return paired(spread(result, y.axis), y.inputs[0].axis, self.side)


def reduce_pairs(
    reduction: Reduction, x: Value, side: Side = "query", positions: Value | None = None, *, is_peak: bool = False
) -> Value:
    assert x.axis is not None
    inputs = (x, *([positions] if positions else []), pairs_of(x.axis))
    dtype = DType.INDEX if positions else x.dtype
    return Value(ReducePairs(reduction, side, is_peak), inputs, Type(x.shape, dtype, axis_of_side(x, side)))
