"""Fitting a stored array to the shape and the element type that a network expects."""

from __future__ import annotations

import math

import numpy as np

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.lowering.ir.graph import Shape


def fits(found: Shape, expected: Shape) -> bool:
    """Whether only axes of size 1 differ, or `found` is flat. Either way the memory order is beyond doubt."""
    return _squeezed(found) in (_squeezed(expected), _squeezed((math.prod(expected),)))


def count_samples(found: Shape, sample: Shape, name: str, path: str) -> int:
    """How many samples of shape `sample` an array of shape `found` holds."""
    if found and (fits(found[1:], sample) or found == (0,)):
        return found[0]
    if len(found) <= max(len(sample), 1) and fits(found, sample):
        return 1
    expected = f"(samples, {', '.join(map(str, sample or (1,)))})"
    size = math.prod(sample)
    if math.prod(found[1:]) == size:
        advice = _order_advice(sample, expected)
    elif len(found) > 2 and fits(found[2:], sample):
        advice = f"put the sequences end to end along the first axis, and give their lengths as `{name}.lengths`"
    elif len(found) == 2 and found[0] == size:
        advice = "samples go along the first axis: transpose the array"
    else:
        advice = f"a sample of this input has dimension {size}; correct the array or the input's shape"
    raise error(f"`{name}` has shape {found}, but {expected} is expected", Span(path), help=advice)


def check_shape(found: Shape, expected: Shape, name: str, path: str) -> None:
    if not fits(found, expected):
        advice = f"it has {math.prod(found)} values, and the network needs {math.prod(expected)}"
        if math.prod(found) == math.prod(expected):
            advice = _order_advice(expected, str(expected))
        raise error(f"`{name}` has shape {found}, but {expected} is expected", Span(path), help=advice)


def narrow(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A C-contiguous copy, in which what is too large for `dtype` has become infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype, order="C")


def convert(values: np.ndarray, dtype: np.dtype, name: str, path: str) -> np.ndarray:
    """As `narrow`, but a value that is too large is an error."""
    result = narrow(values, dtype)
    if values.itemsize > result.itemsize and (lost := np.isinf(result) & ~np.isinf(values)).any():
        message = f"`{name}` holds {values[lost][0]}, which is too large for {result.dtype}"
        raise error(message, Span(path), help=range_advice(result.dtype))
    return result


def to_integers(values: np.ndarray, name: str, path: str) -> np.ndarray:
    """Counts or indices as int64. They may be stored as floats, as NumPy's defaults often leave them."""
    result = narrow(values, np.dtype(np.int64))
    if (bad := (result != values) | (result < 0)).any():
        raise _not_natural(values[bad][0], name, path)
    return result


def range_advice(dtype: np.dtype) -> str:
    return "scale the data down" + (", or use `--precision double`" if dtype.itemsize < 8 else "")


def _not_natural(value: object, name: str, path: str) -> Error:
    return error(f"`{name}` holds {value}", Span(path), help="it must hold whole numbers that are not negative")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _order_advice(shape: Shape, expected: str) -> str:
    written = ":".join(map(str, reversed(shape)))
    return (
        f"arrays hold BrainScript's axes in reverse order, so ({written}) is stored as {expected}; "
        "transpose the array into that order"
    )
