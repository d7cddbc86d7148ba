"""Activations and functions of pairs against torch's own, and at the ends of their range."""

import math

import pytest
import torch
from support import DEVICE, evaluate, module
from torch.nn import functional

from .comparing import assert_computes, randn, tensor

FUNCTIONS = {
    "Softplus (x)": lambda x, z: functional.softplus(x, threshold=100),
    "SiLU (x)": lambda x, z: functional.silu(x),
    "GELU (x)": lambda x, z: functional.gelu(x),
    "GELU (x, approximate=true)": lambda x, z: functional.gelu(x, approximate="tanh"),
    "Erf (x) + Erfc (z)": lambda x, z: x.erf() + z.erfc(),
    "Expm1 (-Abs (x)) + Log1p (Abs (z))": lambda x, z: (-x.abs()).expm1() + z.abs().log1p(),
    "ElementMax (x, z)": torch.maximum,
    "ElementMin (x, z)": torch.minimum,
    "x % (z + 0.25) + ElementMod (z, 0.75)": lambda x, z: x.fmod(z + 0.25) + z.fmod(0.75),
    "Abs (x) ** Abs (z)": lambda x, z: x.abs() ** z.abs(),
    "x ** 2 + x ** 3 + Pow (x, 5) + x ** 0 + 2 ** z": lambda x, z: x**2 + x**3 + x**5 + x**0 + 2**z,
    **{f"(Abs (x) + 1) ** {n}": lambda x, z, n=n: (x.abs() + 1) ** n for n in (-1, 0.5, -0.5)},
}


def test_values_and_gradients_with_ties_and_zeros(backend):
    edges = tensor([[0, 0, 1, -2, 40, 0, -3, 2], [0, 1, 1, -2, 0, 2, 3, 0]])
    x, z = torch.cat([3 * randn(2, 3, 8), edges[:, None]], 1)

    def reference(x, z):
        return torch.stack([function(x, z) for function in FUNCTIONS.values()], 1)

    assert_computes(f"Splice (({' : '.join(FUNCTIONS)}), axis=2)", reference, backend, inputs={"x": x, "z": z})


def test_activations_keep_their_limits_and_their_tails(backend):
    calls = "Softplus (at (0)) : SiLU (at (1)) : GELU (at (2)) : GELU (at (3), approximate=true)"
    net = module(f"x = Input {{4}}; at (i) = Slice (i, i + 1, x); y = Splice (({calls}))", backend)
    far = torch.tensor([-math.inf, -3e38, -1e4, 1e4, 3e38, math.inf], device=DEVICE)
    x = far[:, None].repeat(1, 4).requires_grad_()
    y = net(x=x)["y"]
    assert torch.equal(y, x.relu())
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], (x > 0).float())
    tails = net(x=torch.tensor([[-60.0, -60, -10, -8], [math.nan] * 4], device=DEVICE))["y"]
    argument = 2 * math.sqrt(2 / math.pi) * (-8 - 0.044715 * 512)
    want = [math.exp(-60), -60 * math.exp(-60), -5 * math.erfc(10 / math.sqrt(2)), -8 * math.exp(argument)]
    assert tails[0].tolist() == pytest.approx(want, rel=2e-5, abs=0) and tails[1].isnan().all()


def test_powers_and_remainders_of_nodes_are_those_of_numbers(backend):
    pairs = [(-8, 0.5), (-2, 3), (0, -1), (0, 0), (7.5, -2), (-7.5, 2), (3, 0), (2**100, 3)]
    x, z = torch.tensor(pairs, dtype=torch.float64, device=DEVICE).T[:, None]
    numbers = " : ".join(f"({a}) {symbol} ({b})" for symbol in ("**", "%") for a, b in pairs)
    text = f"x = Input {{8}}; z = Input {{8}}; y = Splice ((x ** z : x % z)); plain = Splice (({numbers}))"
    got = module(text, backend, outputs=["y", "plain"], precision="double")(x=x, z=z)
    torch.testing.assert_close(got["y"][0], got["plain"], equal_nan=True)


def test_a_users_own_definitions_win_and_leave_the_librarys_alone():
    text = "Pow (a, b) = a; ElementMax = 5; Erfc (a) = a; SiLU (a) = a + 1; x = Input {1}; y = GELU (SiLU (x) ** 2)"
    assert evaluate(text, "torch", x=torch.full((1, 1), 3.0, device=DEVICE)) == [16]
