"""The circular functions and their inverses, spelt out in vector instructions as those of `maths` are."""

from __future__ import annotations

import math
from collections.abc import Callable

from brainc.kernels.cpu.llvm.maths import fma, polynomial
from brainc.kernels.ir.expressions import Expression, call, cast, equal, number, where
from brainc.lowering.ir.graph import DType

LARGEST_ANGLE = 2.0**20  # up to which the series for `sin` and `cos` hold; beyond, the C library has to be asked
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)  # the first two have 33 bits
_EIGHTH_TURN = (201 / 256, 0.00024191339744830963)
_ROUNDER = 1.5 * 2**52  # a sum with it has no bits left for a fraction
_POWERS = {DType.FLOAT: 11, DType.DOUBLE: 18}  # the first that Taylor's series can do without, up to pi / 4
_ARCTANGENT = {  # Chebyshev approximations of (atan(t) - t) / t^3 in t^2, for |t| <= tan(pi / 8)
    DType.FLOAT: (-0.333333318, 0.199995402, -0.142639464, 0.107436316, -0.0645159726),
    DType.DOUBLE: (
        -0.3333333333333333, 0.19999999999999804, -0.14285714285659748, 0.11111111105147764, -0.09090908753118594,
        0.07692296363979952, -0.066664246872465, 0.05878926715756726, -0.052304374642516874, 0.045515165635903104,
        -0.0345685906686069, 0.01628357235648259,
    ),
}  # fmt: skip


def _sine(x: Expression, quarter_turns: int) -> Expression:
    """Of x and so many more quarter turns. Whole ones are taken off in double, since what is left may be tiny."""
    rest = cast(x, DType.DOUBLE)
    taken = fma(rest, 2 / math.pi, _ROUNDER) - _ROUNDER
    for part in _QUARTER_TURN:
        rest = fma(taken, -part, rest)
    quadrant, r = cast(taken, DType.SMALL_INDEX) + quarter_turns, cast(rest, x.dtype)
    terms, square = [(-1) ** (n // 2) / math.factorial(n) for n in range(_POWERS[x.dtype])], r * r
    y = where(equal(quadrant & 1, 0), r * polynomial(square, terms[1::2]), polynomial(square, terms[::2]))
    return where(equal(quadrant & 2, 0), y, -y)


def _angle(y: Expression, x: Expression, *, behind: Expression | None = None) -> Expression:
    """Of the point (x, y), neither of which is negative; or of (-x, y) where that is `behind`."""
    slope, zero = math.tan(math.pi / 8), number(0, y.dtype)
    is_steep, is_flat = y * slope > x, y < x * slope
    t = where(is_steep, -x, where(is_flat, y, y - x)) / where(is_steep, y, where(is_flat, x, y + x))
    eighths, square = where(is_steep, 2, where(is_flat, zero, 1)), t * t
    if behind is not None:
        eighths, t = where(behind, 4 - eighths, eighths), where(behind, -t, t)
    small = fma(t * square, polynomial(square, _ARCTANGENT[y.dtype]), eighths * _EIGHTH_TURN[1])
    return fma(eighths, _EIGHTH_TURN[0], t + small)


def _other_side(x: Expression) -> Expression:
    """Of a right triangle whose longest side is 1."""
    return call("sqrt", (1 - x) * (1 + x))


SPELT_OUT: dict[str, Callable[..., Expression]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "asin": lambda x: call("copysign", _angle(call("abs", x), _other_side(x)), x),
    "acos": lambda x: _angle(_other_side(x), call("abs", x), behind=x < 0),
    "atan": lambda x: call("copysign", _angle(call("abs", x), number(1, x.dtype)), x),
}
