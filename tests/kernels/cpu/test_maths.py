"""The functions and conversions that are spelt out in vector instructions."""

import math
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from mpmath import mp

from brainc.kernels.cpu.machine import Machine
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Type, Value
from brainc.runtime.backends import Backend
from brainc.runtime.dtypes import DTYPES
from brainc.runtime.layout import Layouts

EXACT = {
    "exp": lambda x: mp.exp(min(max(x, -1000), 1000)),
    "log": lambda x: mp.log(x) if x >= 0 else mp.nan,
    "tanh": lambda x: mp.tanh(min(max(x, -1000), 1000)),
    "sigmoid": lambda x: 1 / (1 + EXACT["exp"](-x)),
    "expm1": lambda x: mp.expm1(min(max(x, -1000), 1000)),
    "log1p": lambda x: mp.log1p(x) if x >= -1 else mp.nan,
    "erf": lambda x: mp.erf(min(max(x, -30), 30)),
    "erfc": lambda x: mp.erfc(min(max(x, -30), 30)),
    "sin": mp.sin,
    "cos": mp.cos,
    "asin": lambda x: mp.asin(x) if abs(x) <= 1 else mp.nan,
    "acos": lambda x: mp.acos(x) if abs(x) <= 1 else mp.nan,
    "atan": mp.atan,
    "sinh": lambda x: mp.sinh(min(max(x, -1000), 1000)),
    "cosh": lambda x: mp.cosh(min(max(x, -1000), 1000)),
    "asinh": mp.asinh,
    "atanh": lambda x: mp.atanh(x) if abs(x) <= 1 else mp.nan,
}


def computed(function, *arrays):
    """`function` takes and gives values of the primitives' graph, which has none of BrainScript's guards."""
    tensors = {f"x{i}": torch.as_tensor(x) for i, x in enumerate(arrays)}
    operands = [Value(p.Input(name), (), Type(tuple(x.shape), DTYPES[x.dtype])) for name, x in tensors.items()]
    return Backend("native", torch.device("cpu")).function({"y": function(*operands)})(tensors, Layouts({}, 0))["y"]


def whole_range(real):
    """Every magnitude, and more closely where series are reduced, where results are near 0, and where they overflow."""
    info, random = np.finfo(real), np.random.default_rng(0)
    sizes = 2.0 ** random.uniform(info.minexp - info.nmant, info.maxexp, 300)
    edges = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    near = [random.uniform(0, top, 200) for top in (1, 2, 25, 1.1 * edges[0])]
    near += [abs(x) + random.uniform(-1, 1, 40) for x in edges] + [1 + np.arange(-9, 9) * info.eps]
    near += [np.pi / 2 * np.round(2.0 ** random.uniform(0, 21, 60))]  # zeros of sin and cos
    x = np.concatenate([sizes, *near, [0, info.smallest_subnormal, info.tiny, info.max, math.inf]]).astype(real)
    return np.concatenate([x, -x])


def assert_within(ulps, got, exact, *operands, size=None):
    """Of the exact value, or of `size` if that is given."""
    with np.errstate(all="ignore"), mp.workprec(120):
        want = np.array([float(x) for x in exact]).astype(got.dtype)
        ordinary = np.isfinite(want) & np.isfinite(got)
        np.testing.assert_array_equal(got[~ordinary], want[~ordinary])
        unit = np.spacing(np.minimum(abs(want if size is None else size), np.finfo(got.dtype).max / 2))
        errors = [
            abs(x - float(y)) / float(u) if ok else 0 for x, y, u, ok in zip(exact, got, unit, ordinary, strict=True)
        ]
    worst = np.argmax(errors)
    assert errors[worst] <= ulps, ([x[worst] for x in operands], got[worst], want[worst])


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_functions_are_within_a_few_ulp(name, real):
    x = whole_range(real)
    got = computed(lambda x: b.apply(name, x), np.append(x, real("nan"))).numpy()
    assert np.isnan(got[-1])
    with mp.workprec(120):
        exact = [EXACT[name](mp.mpf(float(number))) for number in x]
    if name == "sigmoid":  # which may give 0 for a subnormal number, as torch's does
        exact = [0 if y == 0 and want < np.finfo(real).tiny else want for want, y in zip(exact, got, strict=False)]
    assert_within(4 if name == "erfc" else 3, got[:-1], exact, x)
    if name in ("tanh", "expm1", "erf", "sin", "asin", "atan", "sinh", "asinh", "atanh"):
        np.testing.assert_array_equal(np.signbit(got[:-1][abs(x) < 1]), np.signbit(x[abs(x) < 1]))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_angle_does_not_change_its_neighbours(name):
    x = np.random.default_rng(0).normal(0, 30, 200).astype(np.float32)
    alone, beside = (computed(lambda x: b.apply(name, x), np.where(x > 20, fill, x)) for fill in (x, np.float32(1e30)))
    assert torch.equal(alone[x <= 20], beside[x <= 20])


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_logaddexp_is_within_a_few_ulp(real):
    x = whole_range(real)[::3]
    x = x[np.isfinite(x)]
    pairs = [(x, x), (x, 0 * x), (x, np.random.default_rng(0).permutation(x))]
    special = np.meshgrid(*[np.array([math.inf, -math.inf, math.nan, 1], real)] * 2)
    x, y = (np.concatenate([*side, ends.ravel()]) for side, ends in zip(zip(*pairs, strict=True), special, strict=True))
    got = computed(lambda x, y: b.apply("logaddexp", x, y), x, y).numpy()
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got[-16:], np.logaddexp(x, y)[-16:], rtol=2 * np.finfo(real).eps)
    x, y, got = x[:-16], y[:-16], got[:-16]
    with mp.workprec(120):
        ordered = [sorted([mp.mpf(float(u)), mp.mpf(float(v))]) for u, v in zip(x, y, strict=True)]
        exact = [high + mp.log1p(EXACT["exp"](low - high)) for low, high in ordered]
    # The larger operand and the correction may cancel, so the error is measured against the larger of the two.
    assert_within(4, got, exact, x, y, size=np.maximum(abs(got), abs(np.maximum(x, y))))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_powers_are_those_of_the_c_library(real):
    special = np.array([0, 0.5, 1, 2, 3, 2**23 + 1, 1e30, np.finfo(real).smallest_subnormal, math.inf, math.nan], real)
    bases, exponents = (x.ravel() for x in np.meshgrid(*[np.concatenate([special, -special])] * 2))
    x = whole_range(real)
    x, y = np.append(bases, x), np.append(exponents, np.random.default_rng(0).normal(0, 5, len(x)).astype(real))
    got = computed(lambda x, y: b.apply("pow", x, y), x, y).numpy()
    with np.errstate(all="ignore"):
        want = np.power(x.astype(np.float64), y.astype(np.float64)).astype(real)
    np.testing.assert_allclose(got, want, rtol=2 * np.finfo(real).eps, atol=np.finfo(real).smallest_subnormal)
    np.testing.assert_array_equal(*(np.signbit(z[~np.isnan(want)]) for z in (got, want)))


def test_remainders_of_floats_are_exact():
    special = np.array([0, 0.1, 1, 3, 49, 3e38, 1e-45, 4e-45, math.inf, math.nan], np.float32)
    pairs, x = np.meshgrid(*[np.concatenate([special, -special])] * 2), whole_range(np.float32)
    x, y = np.append(pairs[0], [x, x]), np.append(pairs[1], [x / 7, np.random.default_rng(0).permutation(x)])
    with np.errstate(invalid="ignore"):
        assert_same_numbers(computed(lambda x, y: b.apply("fmod", x, y), x, y), torch.from_numpy(np.fmod(x, y)))


def assert_same_numbers(got, want):
    assert torch.equal(got.isnan(), want.isnan())
    assert torch.equal(*(x[~want.isnan()].view(torch.uint8) for x in (got, want)))


@pytest.mark.parametrize(
    ("half", "by_hardware"), [(torch.float16, True), (torch.float16, False), (torch.bfloat16, False)]
)
def test_every_half_converts_as_in_torch(half, by_hardware):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(half)
    bits = every.float().view(torch.int32)
    ties = ((every.double() + every.roll(1).double()) / 2).float().view(torch.int32)
    beyond = torch.tensor([65519.99, 65520, 65536, 1e30, 3.4e38, 1e-45]).view(torch.int32)
    floats = torch.cat([bits, bits + 1, ties - 1, ties, ties + 1, beyond]).view(torch.float32)
    with nullcontext() if by_hardware else mock.patch.object(Machine, "converts_halves", property(lambda _: False)):
        assert_same_numbers(computed(lambda x: b.cast(x, DType.FLOAT), every), every.float())
        assert_same_numbers(computed(lambda x: b.cast(x, DTYPES[half]), floats), floats.to(half))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_the_exponential_in_a_softmax_has_the_bits_of_any_other(real):
    x = -abs(whole_range(real))
    shorter = computed(lambda x: b.exp(b.sub(x, b.reduce("max", x, keep=True))), x)
    assert torch.equal(shorter, computed(b.exp, x))
