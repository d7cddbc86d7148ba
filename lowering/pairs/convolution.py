"""A convolution of a pair's sample, as views, products and sums. The library could only take stored pairs."""

from __future__ import annotations

from brainc.lowering.gradients import differentiate
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Type, Value
from brainc.lowering.windows import stretch


def spelt_out(convolution: Value) -> Value:
    op, real = convolution.op, convolution.dtype.computed_in
    assert isinstance(op, p.Convolution) and op.role != "w" and op.groups == 1
    first, second = (b.cast(x, real) for x in convolution.inputs)
    if op.role == "y":
        return b.cast(_convolved(op, first, second, convolution.shape), convolution.dtype)
    image = Value(p.Input("image"), (), Type(convolution.shape, real, convolution.axis))
    transposed = differentiate([(_convolved(op, image, first, second.shape), second)], {"image": image})["image"]
    assert transposed is not None
    return b.cast(transposed, convolution.dtype)


def _convolved(op: p.Convolution, x: Value, weights: Value, shape: Shape) -> Value:
    (images, maps, *windows), (_, channels, *kernel) = shape, weights.shape
    for number, geometry in enumerate(zip(windows, kernel, op.stride, op.padding, op.dilation, strict=True)):
        x = _cells(x, 2 + 2 * number, *geometry)
    weights = b.reshape(weights, (maps, channels, *(size for cells in kernel for size in (1, cells))))
    terms = b.mul(b.reshape(x, (images, 1, *x.shape[1:])), weights)
    return b.reshape(b.reduce("sum", terms, range(2, len(terms.shape), 2)), shape)


def _cells(x: Value, dim: int, windows: int, cells: int, stride: int, padding: int, dilation: int) -> Value:
    """Splits a dimension in two: the windows, and the cells of one."""
    pieces = []
    for begin in range(-padding, cells * dilation - padding, dilation):
        strides = stretch(x, dim, begin, begin + windows * stride)
        pieces.append(
            b.narrow(b.reshape(strides, (*x.shape[:dim], windows, stride, *x.shape[dim + 1 :])), dim + 1, 0, 1)
        )
    return b.concat(pieces, dim + 1)
