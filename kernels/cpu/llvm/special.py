"""The error functions, the power and the remainder, spelt out in vector instructions as those of `maths` are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from brainc.kernels.cpu.llvm.maths import at_most, exp, exp_of_negative, fma, leading_half, log, polynomial
from brainc.kernels.ir.expressions import Expression, call, cast, equal, where
from brainc.lowering.ir.graph import DType


class _Fits(NamedTuple):
    """Chebyshev approximations that reach a type's precision."""

    centre: float  # of erfc(x) * exp(x^2) * (1 + 2x) - 1, in (x - centre) / (x + centre), for x from 0 to `end`
    end: float  # where erfc is 0 in this type
    tail: Sequence[float]
    middle: Sequence[float]  # of erf(x) / x - 1 in x^2, for |x| <= 1


_FITS = {
    DType.FLOAT: _Fits(
        2, 10.1,
        (0.276978391, -0.0927639169, -0.166031297, 0.164053647, -0.0542057217, -0.00804796596, 0.00863949147,
         0.0012824425, -0.00125137481, -0.000373059068, 2.16677893e-05),
        (0.128379166, -0.376126267, 0.112835947, -0.026854212, 0.00518908742, -0.000801686429, 7.87587506e-05),
    ),
    DType.DOUBLE: _Fits(
        4, 27.3,
        (0.2329951186255525, -0.13962111684056286, 0.015379652102621091, 0.0680970542547336, -0.10103906603637362,
         0.09373283499690535, -0.0663303658110103, 0.03716751556105671, -0.016197734065502876, 0.005031969765051122,
         -0.0007577732963739462, -0.00019925553476007838, 0.0001506220523230599, -2.4403160497192634e-05,
         -1.1224293594679385e-05, 5.718067004785881e-06, 3.006053020270926e-07, -8.356886054802244e-07,
         6.326381936013846e-08, 1.1597564919712835e-07, -7.796210935750394e-09, -1.3952812123042382e-08,
         -1.907388627007971e-09),
        (0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777, 0.0052239776071164225,
         -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
         -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10),
    ),
}  # fmt: skip


def _tail(x: Expression) -> Expression:
    """erfc(|x|). The exponential would magnify the rounding of x^2, so what that lost is made up for."""
    fits = _FITS[x.dtype]
    size = at_most(call("abs", x), fits.end)
    square, head = size * size, leading_half(size)
    lost = fma(size - head, size + head, head * head - square)
    excess = polynomial((size - fits.centre) / (size + fits.centre), fits.tail)
    return exp_of_negative(-square) * ((1 + (excess - fma(excess, lost, lost))) / fma(size, 2, 1))


def erfc(x: Expression) -> Expression:
    tail = _tail(x)
    return where(x < 0, 2 - tail, tail)


def erf(x: Expression) -> Expression:
    size = call("abs", x)
    middle = fma(size, polynomial(size * size, _FITS[x.dtype].middle), size)
    return call("copysign", where(size < 1, middle, 1 - _tail(x)), x)


def _is_whole(x: Expression) -> Expression:
    return equal(call("floor", x), x)


def power(x: Expression, y: Expression) -> Expression:
    """C's `powf`. The exponential magnifies its operand's error, so that is found in double."""
    size = call("abs", x)
    exponent = cast(y, DType.DOUBLE) * log(cast(size, DType.DOUBLE))
    result = where(equal(size, 1) | equal(y, 0), 1, cast(exp(exponent), x.dtype))
    signed = where(_is_whole(y * 0.5), result, call("copysign", result, x))
    return where(_is_whole(y), signed, where((x < 0) & (x > -math.inf), math.nan, result))


def remainder(x: Expression, y: Expression) -> Expression:
    """C's `fmodf`, by long division. A digit of 28 bits times a float is exact in double, and ten reach any ratio."""
    rest, divisor = (cast(call("abs", z), DType.DOUBLE) for z in (x, y))
    inverse = 1 / divisor
    for place in range(9 * 28, -1, -28):
        digit = call("floor", fma(rest, inverse * 2.0**-place, 0.5))
        rest = fma(digit, divisor * -(2.0**place), rest)
    result = call("copysign", cast(where(rest < 0, rest + divisor, rest), x.dtype), x)
    return where(call("abs", x) < call("abs", y), x, result)


SPELT_OUT: dict[str, Callable[..., Expression]] = {"erf": erf, "erfc": erfc}
FOR_FLOATS = {"pow": power, "fmod": remainder}  # they compute in double, so for a double they are the C library's
