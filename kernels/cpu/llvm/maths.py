"""Functions that LLVM has no vector instruction for, or a slow one, spelt out in those that it has.

A lane's result depends on nothing but its operands, so a value that is computed twice has the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brainc.kernels.ir.expressions import Call, Expression, Operand, call, cast, equal, number, where
from brainc.lowering.ir.graph import DType


@dataclass(frozen=True)
class _Format:
    """A binary floating-point type, and the series that reach its precision."""

    integer: DType
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]  # a part so short that its products with exponents are exact, and the rest
    exp_series: Sequence[float]  # of (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2
    log_terms: int  # for an operand within a factor of sqrt(2) from 1
    wide_log_terms: int  # for one from 1 to 2


_FORMATS = {
    DType.FLOAT: _Format(
        DType.SMALL_INDEX, 23, 127, (0.693359375, math.log(2) - 0.693359375),
        (0.5, 0.166665574, 0.0416664059, 0.00836516722, 0.00139377163), 4, 7,  # a least-squares fit
    ),
    DType.DOUBLE: _Format(
        DType.INDEX, 52, 1023, (0.6931471803691238, 1.9082149292705877e-10),
        [1 / math.factorial(n) for n in range(2, 14)], 10, 16,
    ),
}  # fmt: skip


def fma(a: Operand, b: Operand, c: Operand) -> Expression:
    """a * b + c, with one rounding where the machine has an instruction for that."""
    return call("fma", a, b, c)


def _reinterpreted(x: Expression, dtype: DType) -> Expression:
    return Call(dtype, x.lanes, "reinterpret", (x,))


def _bits(x: Expression) -> Expression:
    return _reinterpreted(x, _FORMATS[x.dtype].integer)


def _left(x: Expression, bits: int) -> Expression:
    return call("shift_left", x, bits)


def _right(x: Expression, bits: int) -> Expression:
    return call("shift_right", x, bits)


def _is_nan(x: Expression) -> Expression:
    return call("ne", x, x)


def at_least(x: Expression, low: float) -> Expression:
    """NaN stays, as in `at_most`."""
    return where(x < low, low, x)


def at_most(x: Expression, high: float) -> Expression:
    return where(x > high, high, x)


def polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    result: Expression = number(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _reduced(x: Expression, offset: int) -> tuple[Expression, Expression]:
    """With x = n * ln(2) + r: an integer whose low bits are n + offset, and r."""
    form = _FORMATS[x.dtype]
    rounder = 1.5 * 2**form.fraction_bits + offset  # a sum with it has no bits left for a fraction
    rounded = fma(x, 1 / math.log(2), rounder)
    n = rounded - rounder
    return _bits(rounded), fma(n, -form.ln2[1], fma(n, -form.ln2[0], x))


def _power_of_two(biased: Expression, dtype: DType) -> Expression:
    return _reinterpreted(_left(biased, _FORMATS[dtype].fraction_bits), dtype)


def exp(x: Expression) -> Expression:
    """Scales in two halves, so that results near overflow and subnormal ones are right too."""
    form = _FORMATS[x.dtype]
    lowest, highest = -(form.bias + form.fraction_bits + 2) * math.log(2), (form.bias + 1.25) * math.log(2)
    exponents, r = _reduced(at_most(at_least(x, lowest), highest), 2 * form.bias)
    half = _right(exponents, 1)
    series = polynomial(r, [1, 1, *form.exp_series])
    return series * _power_of_two(half, x.dtype) * _power_of_two(exponents - half, x.dtype)


def exp_of_negative(x: Expression) -> Expression:
    """The same bits as `exp` gives, for an x that is not above 0. One half of the scale is then a constant."""
    form = _FORMATS[x.dtype]
    lowest, lift = -(form.bias + form.fraction_bits + 2) * math.log(2), 64
    exponent, r = _reduced(at_least(x, lowest), form.bias + lift)
    return polynomial(r, [c * 2.0**-lift for c in (1, 1, *form.exp_series)]) * _power_of_two(exponent, x.dtype)


def sigmoid(x: Expression) -> Expression:
    """Where one scale is not enough for the exponential, the result is 1, or less than any normal number."""
    form = _FORMATS[x.dtype]
    exponent, r = _reduced(at_most(at_least(-x, -40), (form.bias + 1) * math.log(2)), form.bias)
    return 1 / fma(polynomial(r, [1, 1, *form.exp_series]), _power_of_two(exponent, x.dtype), 1)


def _rise(x: Expression, halvings: int = 0) -> Expression:
    """(exp(x) - 1) / 2^halvings, found without a subtraction that would lose the digits of a small x."""
    form = _FORMATS[x.dtype]
    exponent, r = _reduced(x, form.bias - halvings)
    scale = _power_of_two(exponent, x.dtype)
    return fma(fma(r * r, polynomial(r, form.exp_series), r), scale, scale - 0.5**halvings)


def tanh(x: Expression) -> Expression:
    size = call("abs", x)
    rise = _rise(at_most(size + size, 40))
    return call("copysign", rise / (rise + 2), x)


def expm1(x: Expression) -> Expression:
    """Half the scale is finite wherever the result is."""
    half = _rise(at_most(at_least(x, -40), (_FORMATS[x.dtype].bias + 1.25) * math.log(2)), 1)
    return where(call("abs", x) < 2.0**-60, x, half + half)


def _quarter_rise(x: Expression) -> Expression:
    """Of |x|. It is finite wherever the hyperbolic sine and cosine are."""
    return _rise(at_most(call("abs", x), (_FORMATS[x.dtype].bias + 2.25) * math.log(2)), 2)


def sinh(x: Expression) -> Expression:
    rise = _quarter_rise(x)
    return where(call("abs", x) < 2.0**-60, x, call("copysign", fma(rise / (rise + 0.25), 0.5, rise + rise), x))


def cosh(x: Expression) -> Expression:
    quarter = _quarter_rise(x) + 0.25
    return fma(quarter, 2, 0.125 / quarter)


def _log_near_one(f: Expression, terms: int, extra: Operand = 0) -> Expression:
    """log(1 + f) + `extra`. With s = f / (2 + f), the logarithm is twice the series s + s^3 / 3 + s^5 / 5 + ..."""
    s = f / (2 + f)
    rest = s * s * polynomial(s * s, [2 / (2 * i + 3) for i in range(terms)])
    return f + fma(s, rest - f, extra)


def log(x: Expression) -> Expression:
    """x is taken as 2^n * (1 + f)."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    normal = where(subnormal, x * 2.0**form.fraction_bits, x)
    biased = _right(_bits(normal) + (_bits(number(1, x.dtype)) - _bits(number(0.5**0.5, x.dtype))), form.fraction_bits)
    f = _reinterpreted(_bits(normal) - _left(biased - form.bias, form.fraction_bits), x.dtype) - 1
    lift = where(subnormal, number(form.bias + form.fraction_bits, x.dtype), form.bias)
    n = cast(cast(biased, DType.SMALL_INDEX), x.dtype) - lift
    result = fma(n, form.ln2[0], _log_near_one(f, form.log_terms, n * form.ln2[1]))
    special = where(equal(x, 0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Expression) -> Expression:
    """Adds what rounding took from 1 + x, times the logarithm's slope there."""
    total = 1 + x
    lost = where((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return where(equal(total, 1), x, log(total) + lost)


def asinh(x: Expression) -> Expression:
    """Of a large x it is log(2x), and the square might overflow."""
    size, square = call("abs", x), x * x
    is_large = size > 2.0**28
    logarithm = log1p(where(is_large, size - 1, size + square / (1 + call("sqrt", 1 + square))))
    return call("copysign", where(is_large, logarithm + math.log(2), logarithm), x)


def atanh(x: Expression) -> Expression:
    size = call("abs", x)
    return call("copysign", 0.5 * log1p((size + size) / (1 - size)), x)


def leading_half(x: Expression) -> Expression:
    """x with so few of its bits that its square is exact."""
    dropped = _FORMATS[x.dtype].fraction_bits // 2 + 1
    return _reinterpreted(_left(_right(_bits(x), dropped), dropped), x.dtype)


def _or_nan(result: Expression, a: Expression) -> Expression:
    """A NaN with every bit set takes one instruction to put in, and no branch."""
    if not a.dtype.is_real:
        return result
    return where(_is_nan(a), _reinterpreted(number(-1, _FORMATS[a.dtype].integer), a.dtype), result)


def maximum(a: Expression, b: Expression) -> Expression:
    return _or_nan(where(a > b, a, b), a)


def minimum(a: Expression, b: Expression) -> Expression:
    return _or_nan(where(a < b, a, b), a)


def logaddexp(a: Expression, b: Expression) -> Expression:
    small = exp_of_negative(-where(equal(a, b), 0, call("abs", a - b)))  # equal infinities have no difference
    return where(a > b, a, b) + _log_near_one(small, _FORMATS[a.dtype].wide_log_terms)


SPELT_OUT: dict[str, Callable[..., Expression]] = {
    **{function.__name__: function for function in (exp, exp_of_negative, expm1, sigmoid, tanh, log, log1p, logaddexp)},
    **{function.__name__: function for function in (sinh, cosh, asinh, atanh)},
    "maximum": maximum,
    "minimum": minimum,
    "relu": lambda x: at_least(x, 0),
    "not": lambda x: call("xor", x, 1),
}


def to_bfloat16(x: Expression) -> Expression:
    """The 16 bits of the nearest value, the even one of two."""
    bits = _bits(x)
    return where(_is_nan(x), 0x7FC0, _right(bits + 0x7FFF + (_right(bits, 16) & 1), 16))


def from_bfloat16(bits: Expression) -> Expression:
    return _reinterpreted(_left(bits, 16), DType.FLOAT)


def to_half(x: Expression) -> Expression:
    """Like `to_bfloat16`, for machines that have no instruction for it."""
    size = call("abs", x)
    subnormal = _bits(size + 0.5) - _bits(number(0.5, DType.FLOAT))  # the sum's last bit is worth the least half
    normal = _right(_bits(size) - ((127 - 15) << 23) + 0xFFF + (_right(_bits(size), 13) & 1), 13)
    bits = where(size < 2.0**-14, subnormal, where(size < 65536, normal, number(0x7C00, DType.SMALL_INDEX)))
    return where(_is_nan(x), 0x7E00, bits) | (_right(_bits(x), 16) & 0x8000)


def from_half(bits: Expression) -> Expression:
    moved = _left(bits & 0x7FFF, 13)
    normal = where(moved >= 0x7C00 << 13, moved | 0x7F800000, moved + ((127 - 15) << 23))
    size = where(moved < 0x400 << 13, _bits(cast(bits & 0x3FF, DType.FLOAT) * 2.0**-24), normal)
    return _reinterpreted(size | _left(bits & 0x8000, 16), DType.FLOAT)
