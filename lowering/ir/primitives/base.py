"""What the families of primitives share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from brainc.lowering.ir.graph import Axis, DType, Gradients, Placement, Primitive, Read, Shape, Value
from brainc.lowering.ir.indices import Index, broadcast_from, unflatten, unknown

__all__ = ["LIBRARY_CALLS", "FromBuffers", "GradientRule", "IllTyped", "LibraryCall", "never_differentiated", "require"]

GradientRule = Callable[..., Gradients]


class IllTyped(AssertionError):
    """A value breaks the type rule of its primitive: a fault in brainc, never in the user's network."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise IllTyped(rule)


def common_shape(*shapes: Shape) -> Shape:
    return tuple(max(sizes) for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1))[::-1]


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def shared_axis(values: Iterable[Value]) -> Axis | None:
    """The one axis of those values that have any."""
    axes = {x.axis for x in values if x.axis}
    require(len(axes) <= 1, "the operands must not be on different axes")
    return next(iter(axes), None)


def shared_dtype(values: Iterable[Value]) -> DType:
    dtypes = {x.dtype for x in values}
    require(len(dtypes) == 1, "the operands must have one element type")
    return dtypes.pop()


def require_indices(values: Iterable[Value]) -> None:
    require(all(x.dtype is DType.INDEX for x in values), "indices must be integers")


def elementwise(inputs: Sequence[Value], index: Index) -> list[Read]:
    """The element of each input that is broadcast to `index`."""
    return [Read(x, broadcast_from(index, x.shape)) for x in inputs]


def never_differentiated(op: Primitive, dy: Value, y: Value) -> Gradients:
    """For a primitive that gives integers, is made after differentiation, or is only used under `Stated`."""
    raise AssertionError(f"{op} must be given a stated gradient")


class FromBuffers(Primitive, abstract=True):
    """A primitive that runs by itself, and may read any element of its operands."""

    placement = Placement.ALONE

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(x, unflatten(unknown(x.type.size), x.shape), own_row=False) for x in self.data_inputs(y)]


class LibraryCall(FromBuffers, abstract=True):
    """A primitive that every back end leaves to torch."""


LIBRARY_CALLS = (LibraryCall,)
