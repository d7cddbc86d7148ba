"""Dense matrix products and convolutions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from brainc.lowering.ir.graph import Gradients, Shape, Type, Value
from brainc.lowering.ir.primitives.base import (
    FromBuffers,
    LibraryCall,
    never_differentiated,
    require,
    shared_axis,
    shared_dtype,
)
from brainc.lowering.ir.primitives.views import spread, transpose

__all__ = ["Convolution", "MatMul", "SummedProduct", "TiledProduct"]

Role = Literal["x", "w", "y"]
_ROLES: tuple[Role, ...] = ("x", "w", "y")


def _as_used(matrix: Value, transposed: bool) -> Shape:
    return matrix.shape[::-1] if transposed else matrix.shape


@dataclass(frozen=True)
class MatMul(LibraryCall):
    """(a, b) -> the product of two matrices, row by row; summed over the rows if the result has no axis."""

    transpose_a: bool
    transpose_b: bool

    def expected_type(self, y: Value) -> Type:
        a, b = y.inputs
        require(len(a.shape) == len(b.shape) == 2, "both operands must be matrices")
        (n, k), (inner, m) = _as_used(a, self.transpose_a), _as_used(b, self.transpose_b)
        require(k == inner, "the inner sizes must be equal")
        axis = shared_axis(y.inputs)
        if axis and not y.axis:
            require(self == MatMul(True, False) and a.axis == b.axis, "only a^T b can be summed over the rows")
            axis = None
        return Type((n, m), shared_dtype(y.inputs), axis)

    def gradient(self, dy: Value, y: Value) -> Gradients:
        a, b = y.inputs
        if self.transpose_a:
            da = matmul(b, dy, self.transpose_b, True, summed=not a.axis)
        else:
            da = matmul(dy, b, False, not self.transpose_b, summed=not a.axis)
        if self.transpose_b:
            db = matmul(dy, a, True, self.transpose_a, summed=not b.axis)
        else:
            db = matmul(a, dy, not self.transpose_a, False, summed=not b.axis)
        return da, db

    def keeps_to_its_row(self, y: Value) -> bool:
        return y.axis is not None


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False, *, summed: bool = False) -> Value:
    """`summed` adds up the rows' products; the library does that in one call only as a^T b."""
    shape = (_as_used(a, transpose_a)[0], _as_used(b, transpose_b)[1])
    axis = a.axis or b.axis
    if summed and axis:
        a, b = (a if transpose_a else transpose(a, (1, 0))), (transpose(b, (1, 0)) if transpose_b else b)
        return Value(MatMul(True, False), (spread(a, axis), spread(b, axis)), Type(shape, a.dtype))
    return Value(MatMul(transpose_a, transpose_b), (a, b), Type(shape, a.dtype, axis))


@dataclass(frozen=True)
class TiledProduct(FromBuffers):
    """(x, weights) -> each row's (n, k) matrix times weights that are (k, m), or (m, k) if `transposed`.

    It is generated code for a CPU, which works in panels of columns.
    """

    transposed: bool
    panel_columns: int

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        x, weights = y.inputs
        (n, k), (depth, columns) = x.shape, weights.shape[::-1] if self.transposed else weights.shape
        require(k == depth and x.axis and not weights.axis, "each row's matrix must fit weights that all rows share")
        return Type((n, columns), shared_dtype(y.inputs), x.axis)

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


@dataclass(frozen=True)
class SummedProduct(FromBuffers):
    """(a, b) -> the sum over all rows of a^T b, as generated code for a CPU."""

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        a, b = y.inputs
        require(a.axis and a.axis == b.axis and a.shape[0] == b.shape[0], "the operands must have the same rows")
        return Type((a.shape[1], b.shape[1]), shared_dtype(y.inputs))

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Convolution(LibraryCall):
    """One of y = x (*) w, given the other two in the order x, w, y; x and w are then the sums that gradients are.

    A sample of x is (images, channels, *space), of y (images, maps, *space), and w, which has no axis, is
    (maps, channels / groups, *space).
    """

    role: Role
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # on both sides
    dilation: tuple[int, ...]
    groups: int = 1

    def _by_role(self, own: Value, operands: tuple[Value, ...]) -> dict[Role, Value]:
        others = [role for role in _ROLES if role != self.role]
        return {self.role: own, **dict(zip(others, operands, strict=True))}

    def expected_type(self, y: Value) -> Type:
        known = self._by_role(y, y.inputs)
        (images, channels, *space), (maps, channels_of_group, *kernel) = known["x"].shape, known["w"].shape
        require(channels == channels_of_group * self.groups, "w must have x's channels")
        require(known["w"].axis is None, "w must be the same for all rows")
        windows = [
            (size + 2 * padding - dilation * (window - 1) - 1) // stride + 1
            for size, window, stride, padding, dilation in zip(
                space, kernel, self.stride, self.padding, self.dilation, strict=True
            )
        ]
        require(known["y"].shape == (images, maps, *windows), "y must have a cell for each window of x")
        return Type(y.shape, shared_dtype(y.inputs), None if self.role == "w" else shared_axis(y.inputs))

    def gradient(self, dy: Value, y: Value) -> Gradients:
        """The form is trilinear, so each gradient is another of its three roles."""
        known = self._by_role(dy, y.inputs)

        def in_role(role: Role) -> Value:
            first, second = (known[other] for other in _ROLES if other != role)
            return convolution(replace(self, role=role), first, second, known[role].shape)

        return [in_role(role) for role in _ROLES if role != self.role]

    def keeps_to_its_row(self, y: Value) -> bool:
        return y.axis is not None


def convolution(op: Convolution, first: Value, second: Value, shape: Shape) -> Value:
    return Value(op, (first, second), Type(shape, first.dtype, None if op.role == "w" else first.axis or second.axis))
