"""Quotients, means and square roots have the very bits that IEEE 754 asks for."""

import re

import numpy as np
import pytest
import torch
from support import DEVICE, evaluate, module, packed, plan

import brainc
from brainc.driver.splitting import additivity
from brainc.dsl.reader import parse_network
from brainc.kernels.triton.emit import emit_plan

QUOTIENTS = """
    x = Input {1}; d = Input {1}
    y = Splice ((x / d : ElementDivide (x, d) : x / 41 : 41 / d : 1 / d : x / 8 : x / 1e-39 : Floor (d / d)))"""


@pytest.mark.parametrize("precision", ["float", "double"])
def test_quotients_are_correctly_rounded(precision, backend):
    real = np.float32 if precision == "float" else np.float64
    d = np.array([*range(1, 200), 1e-40, 3e38], real)
    x = np.array([*np.random.default_rng(0).standard_normal(199) / 16, 3e-40, 1e-3], real)
    with np.errstate(over="ignore"):
        want = np.stack([x / d, x / d, x / 41, 41 / d, 1 / d, x / 8, x / real(1e-39), np.ones_like(d)], 1)
    inputs = {"x": torch.from_numpy(x).to(DEVICE), "d": torch.from_numpy(d).to(DEVICE)}
    np.testing.assert_array_equal(module(QUOTIENTS, backend, precision=precision)(**inputs)["y"].cpu(), want)


def test_a_multiple_leaves_no_remainder(backend):
    text = "x = Input {1}; y = x - 41 .* Floor (x / 41)"
    assert evaluate(text, backend, x=packed([41, 82, 42, 41 * 47])) == [[0, 0, 1, 0]]


def test_a_recurrence_divides_as_exactly(backend):
    text = "x = Input {1}; y = Floor (PastValue (1, y, defaultHiddenActivation=41 * 47 * 55) / x)"
    assert evaluate(text, backend, x=packed([47, 41, 55])) == [[41 * 55, 55, 1]]


def test_dividing_by_zero_gives_zero_and_no_gradient(backend):
    x, d = packed([3, 0, -torch.inf, 6]), packed([0, -0.0, 0, 4])
    leaves = x.values.requires_grad_(), d.values.requires_grad_()
    y = module("x = Input {1}; d = Input {1}; y = x / d + x / 0", backend)(x=x, d=d)["y"].values
    found = [y, *torch.autograd.grad(y.sum(), leaves)]
    assert [v.flatten().tolist() for v in found] == [[0, 0, 0, 1.5], [0, 0, 0, 0.25], [0, 0, 0, -0.375]]


MEANS = {
    "sample": "ReduceMean (x)",
    "sequence": "ReduceMean (x, axis='sequence')",
    "batch": "ReduceMean (x, axis='batch')",
    "window": "Pooling (x, 'average', 41, autoPadding=true)",
    "accumulated": "new ComputationNode { operation = 'EpochAccumulator'; inputs = x }",
}
AVERAGES = "x = Input {41}\n" + "".join(f"{name} = {text}\n" for name, text in MEANS.items())


def test_the_mean_of_ones_is_one(backend):
    """41 * (1 / 41) is not, in float."""
    net = module(AVERAGES, backend, outputs=list(MEANS))
    for name, mean in net(x=brainc.Packed(torch.ones(41, 41, device=DEVICE), [41])).items():
        assert (mean.values if isinstance(mean, brainc.Packed) else mean).unique().tolist() == [1], name


def test_batch_normalisation_centres_equal_values_on_zero(backend):
    net = module("x = Input {1}; y = BatchNormalizationLayer {} (x)", backend).train()
    assert net(x=torch.ones(41, 1, device=DEVICE))["y"].unique().tolist() == [0]


@pytest.mark.parametrize("precision", ["float", "double"])
def test_a_gpu_is_given_only_rounded_divisions_and_roots(precision, compiler):
    text = "x = Input {41}; y = x / ReduceMean (x) + Sqrt (x) / 41 + ReduceMean (x, axis='sequence') / 32"
    kernels = emit_plan(plan(text, "y", precision)).values()
    assembly = b"".join(next(iter(compiler(kernel, "sm_90").files.values())) for kernel in kernels).decode()
    found = set(re.findall(r"\b(?:div|rcp|r?sqrt)\.\S*f\d\d", assembly))
    assert found == {f"{name}.rn.f{32 if precision == 'float' else 64}" for name in ("div", "sqrt")}


@pytest.mark.parametrize(("y", "adds_up"), [("sum / 3", True), ("3 / sum", False), ("sum / sum", False)])
def test_only_a_dividend_may_be_summed_in_parts(y, adds_up):
    network = parse_network(f"x = Input {{1}}; sum = SumElements (x); y = {y}")
    found = additivity(network, [network.find("y")])
    assert (found.obstacle is None) == adds_up and not found.has_constant


@pytest.mark.parametrize("backend", ["triton", "native"], indirect=True)
def test_square_roots_are_correctly_rounded(backend):
    """torch's own may be a bit off on a CPU."""
    x = np.array([*range(200), *np.square(np.arange(4000, 4096)), 1e-40, 3e38], np.float32)
    found = module("x = Input {1}; y = Sqrt (x)", backend)(x=torch.from_numpy(x).to(DEVICE))["y"]
    np.testing.assert_array_equal(found.cpu().flatten(), np.sqrt(x))
