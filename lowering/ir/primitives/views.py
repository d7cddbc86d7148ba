"""Primitives that pass numbers on unchanged: to other places, onto other rows, or with a note attached."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.lowering.ir.graph import (
    PER_SEQUENCE,
    Axis,
    DType,
    Gradients,
    Placement,
    Primitive,
    Read,
    Shape,
    Type,
    Value,
)
from brainc.lowering.ir.indices import Index, View, broadcast_from, flatten, replaced, unflatten, unknown
from brainc.lowering.ir.primitives.base import (
    GradientRule,
    broadcasts_to,
    elementwise,
    never_differentiated,
    require,
    resized,
    shared_axis,
    shared_dtype,
)
from brainc.lowering.ir.primitives.pairs import paired
from brainc.lowering.ir.primitives.sources import constant, rows

__all__ = [
    "STATIC_VIEWS",
    "Agree",
    "Broadcast",
    "Checked",
    "Concat",
    "Copy",
    "Noted",
    "Relabel",
    "Reshape",
    "Slice",
    "Spread",
    "Stated",
    "StaticView",
    "Transpose",
]

MOST_PIECES = 16  # of one concatenation, since each piece is an argument of the kernel


class StaticView(View, abstract=True):
    """(x) -> elements of x's sample, in other places. It is never stored, and commutes with `Spread`."""

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


STATIC_VIEWS = (StaticView,)


@dataclass(frozen=True)
class Reshape(StaticView):
    """The same elements, in the same order, in the result's shape."""

    same_memory = True

    def expected_type(self, y: Value) -> Type:
        (x,) = y.inputs
        require(x.type.size == y.type.size, "a reshape keeps the number of elements")
        return replace(x.type, shape=y.shape)

    def source_index(self, y: Value, index: Index) -> Index:
        return unflatten(flatten(index, y.shape), y.inputs[0].shape)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (reshape(dy, y.inputs[0].shape),)


def reshape(x: Value, shape: Shape) -> Value:
    assert math.prod(shape) == x.type.size, f"{x} as {shape}"
    return x if x.shape == shape else Value(Reshape(), (x,), replace(x.type, shape=shape))


@dataclass(frozen=True)
class Broadcast(StaticView):
    """Repeats x along leading dimensions, and along those of size 1, to the result's shape."""

    def expected_type(self, y: Value) -> Type:
        (x,) = y.inputs
        require(broadcasts_to(x.shape, y.shape), "only a dimension of size 1 can be stretched")
        return replace(x.type, shape=y.shape)

    def source_index(self, y: Value, index: Index) -> Index:
        return broadcast_from(index, y.inputs[0].shape)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (dy,)


def broadcast(x: Value, shape: Shape) -> Value:
    if x.type.size == math.prod(shape):
        return reshape(x, shape)
    return Value(Broadcast(), (x,), replace(x.type, shape=shape))


@dataclass(frozen=True)
class Transpose(StaticView):
    """Dimension d of the result is dimension `order[d]` of x."""

    order: tuple[int, ...]

    @property
    def _inverse(self) -> list[int]:
        return [self.order.index(d) for d in range(len(self.order))]

    def expected_type(self, y: Value) -> Type:
        (x,) = y.inputs
        require(sorted(self.order) == list(range(len(x.shape))), "the order must name each dimension once")
        return replace(x.type, shape=tuple(x.shape[d] for d in self.order))

    def source_index(self, y: Value, index: Index) -> Index:
        return tuple(index[d] for d in self._inverse)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (transpose(dy, self._inverse),)


def transpose(x: Value, order: Sequence[int]) -> Value:
    shape = tuple(x.shape[d] for d in order)
    moved = [d for d in order if x.shape[d] > 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return Value(Transpose(tuple(order)), (x,), replace(x.type, shape=shape))


@dataclass(frozen=True)
class Slice(StaticView):
    """The elements from `begin` on along `dim`, as many as the result has."""

    dim: int
    begin: int

    def expected_type(self, y: Value) -> Type:
        (x,) = y.inputs
        require(0 <= self.begin <= x.shape[self.dim] - y.shape[self.dim], "a slice must lie within its source")
        return replace(x.type, shape=resized(x.shape, self.dim, y.shape[self.dim]))

    def source_index(self, y: Value, index: Index) -> Index:
        return replaced(index, self.dim, index[self.dim] + self.begin)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        end = self.begin + y.shape[self.dim]
        return (pad(dy, self.dim, self.begin, y.inputs[0].shape[self.dim] - end),)


def narrow(x: Value, dim: int, begin: int, end: int) -> Value:
    if end - begin == x.shape[dim]:
        return x
    return Value(Slice(dim, begin), (x,), replace(x.type, shape=resized(x.shape, dim, end - begin)))


@dataclass(frozen=True)
class Concat(Primitive):
    """(*pieces) -> the pieces, one after another along `dim`. Some may lack the result's axis."""

    dim: int

    placement = Placement.WHERE_USED
    shares_across_rows = True

    def expected_type(self, y: Value) -> Type:
        others = {resized(x.shape, self.dim, 0) for x in y.inputs}
        require(len(others) == 1, "the pieces must agree in all other dimensions")
        shape = resized(others.pop(), self.dim, sum(x.shape[self.dim] for x in y.inputs))
        return Type(shape, shared_dtype(y.inputs), shared_axis(y.inputs))

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(x, replaced(index, self.dim, unknown(x.shape[self.dim]))) for x in y.inputs]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        sizes = [piece.shape[self.dim] for piece in y.inputs]
        return [narrow(dy, self.dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


def concat(pieces: Sequence[Value], dim: int) -> Value:
    pieces = [piece for piece in pieces if piece.shape[dim]]
    while len(pieces) > MOST_PIECES:
        pieces = [concat(pieces[i : i + MOST_PIECES], dim) for i in range(0, len(pieces), MOST_PIECES)]
    if len(pieces) == 1:
        return pieces[0]
    shape = resized(pieces[0].shape, dim, sum(piece.shape[dim] for piece in pieces))
    axis = next((piece.axis for piece in pieces if piece.axis), None)
    return Value(Concat(dim), tuple(pieces), Type(shape, pieces[0].dtype, axis))


def pad(x: Value, dim: int, before: int, after: int) -> Value:
    low, high = (constant(0, x.dtype, resized(x.shape, dim, size)) for size in (before, after))
    return concat([low, x, high], dim)


def _on_rows(y: Value) -> Type:
    """The type of y's first input, on the axis of its second."""
    x, onto = y.inputs
    require(onto.op.is_layout and onto.axis, "the second operand must be the rows of an axis")
    return replace(x.type, axis=onto.axis)


@dataclass(frozen=True)
class Spread(Primitive):
    """(x, rows) -> x, which has no axis or one row a sequence, at each of the rows."""

    placement = Placement.FREE
    shares_across_rows = True

    def expected_type(self, y: Value) -> Type:
        require(y.inputs[0].axis in (None, PER_SEQUENCE), "only what a sequence or a minibatch shares can be spread")
        return _on_rows(y)

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(y.inputs[0], index, own_row=False)]

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[:1]

    def layout_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[1:]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (dy,)

    def keeps_to_its_row(self, y: Value) -> bool:
        return y.inputs[0].axis in (None, PER_SEQUENCE)


def spread(x: Value, axis: Axis | None) -> Value:
    if x.axis == axis:
        return x
    if axis and axis.pairing:
        return paired(spread(x, axis.pairing.queries), axis, "query")
    assert axis is not None and x.axis in (None, PER_SEQUENCE), f"{x} along {axis}"
    return Value(Spread(), (x, rows(axis)), replace(x.type, axis=axis))


def filled(value: float, type: Type) -> Value:
    return spread(constant(value, type.dtype, type.shape), type.axis)


class _InPlace(View, abstract=True):
    """A view that leaves each element where it is."""

    def source_index(self, y: Value, index: Index) -> Index:
        return broadcast_from(index, y.inputs[0].shape)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Relabel(_InPlace):
    """(x, rows) -> x on another axis, with the same lengths."""

    def expected_type(self, y: Value) -> Type:
        require(y.inputs[0].axis, "only a value on an axis can move to another")
        return _on_rows(y)

    def layout_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[1:]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        axis = y.inputs[0].axis
        assert axis is not None
        return (relabel(dy, rows(axis)),)


def relabel(x: Value, rows: Value) -> Value:
    return Value(Relabel(), (x, rows), replace(x.type, axis=rows.axis))


@dataclass(frozen=True)
class Agree(_InPlace):
    """(rows, other rows) -> rows, once the host has seen that the two axes have equal lengths."""

    complaint: Diagnostic = field(repr=False)
    or_single: bool = False  # the other axis may instead have one row in every sequence that is not empty

    is_layout = True
    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        ours, theirs = y.inputs
        require(ours.op.is_layout and theirs.op.is_layout, "both operands must be the rows of an axis")
        return ours.type


@dataclass(frozen=True, eq=False)
class Copy(_InPlace):
    """A value in a buffer of its own, which is never shared or cached."""

    placement = Placement.ANCHOR
    cacheable = False

    def expected_type(self, y: Value) -> Type:
        (x,) = y.inputs
        return x.type

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (dy,)


def copy(x: Value) -> Value:
    return Value(Copy(), (x,), x.type, x.origin)


@dataclass(frozen=True)
class Checked(Primitive):
    """(x, ok) -> x. Raises a flag on the device wherever `ok` is false."""

    complaint: Diagnostic = field(repr=False)

    placement = Placement.ANCHOR
    cacheable = False

    def expected_type(self, y: Value) -> Type:
        x, ok = y.inputs
        require(ok.dtype is DType.BOOL and broadcasts_to(ok.shape, x.shape), "each element needs a condition")
        return replace(x.type, axis=shared_axis(y.inputs))

    def reads(self, y: Value, index: Index) -> list[Read]:
        return elementwise(y.inputs, index)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (dy,)

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


@dataclass(frozen=True)
class Noted(Checked):
    """(x, count) -> x. Its complaint is a warning about so many sequences, and its flag holds that count."""

    def expected_type(self, y: Value) -> Type:
        require(all(x.shape == () and x.axis is None for x in y.inputs), "both operands are one number")
        return y.inputs[0].type


def noted(x: Value, count: Value, notice: Diagnostic) -> Value:
    """The notice's message goes on from "3 sequences"."""
    return Value(Noted(notice), (x, count), x.type)


@dataclass(frozen=True)
class Stated(Primitive):
    """(y, *xs) -> y, with `rule(dy, y, *xs)` as the gradients of the xs in place of y's own gradient.

    A rule that is not `binding` only computes the same gradient more cheaply; the torch back end ignores it,
    and so checks it.
    """

    rule: GradientRule = field(repr=False)
    binding: bool = True

    placement = Placement.FREE
    same_memory = True

    def expected_type(self, y: Value) -> Type:
        return y.inputs[0].type

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(y.inputs[0], index)]

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[:1]

    def differentiable_inputs(self, y: Value) -> Sequence[Value]:
        return y.inputs[1:]

    def gradient(self, dy: Value, y: Value) -> Gradients:
        return (None, *self.rule(dy, y, *y.inputs[1:]))

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


def stated(y: Value, rule: GradientRule, *xs: Value, binding: bool = True) -> Value:
    return Value(Stated(rule, binding), (y, *xs), y.type)


def _no_gradients(dy: Value, y: Value) -> tuple[()]:
    return ()


def stop_gradient(x: Value) -> Value:
    return stated(x, _no_gradients)
