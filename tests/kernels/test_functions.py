"""Scalar functions over the whole range of their type."""

import math

import pytest
import torch
from support import DEVICE, module

REFERENCES = {
    **{name: getattr(torch, name.lower()) for name in ("Sin", "Tanh", "Sigmoid", "Sinh", "Cosh", "Asinh", "Exp")},
    **{name: getattr(torch, name.lower()) for name in ("Asin", "Acos", "Atan", "Atanh", "Floor", "Ceil", "Abs")},
    **{name: getattr(torch, name.lower()) for name in ("Erf", "Erfc", "Expm1", "Log1p")},
    "Cosine": torch.cos,
    "ReLU": torch.relu,
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize("name", REFERENCES)
def test_relative_accuracy(name, dtype, tolerance, backend):
    magnitudes = torch.cat(
        [torch.logspace(-30, 38, 4000), torch.arange(200) * math.pi / 2, torch.tensor([math.inf, math.nan])]
    )
    magnitudes = magnitudes[(magnitudes < 88) | ~(magnitudes < 90)]  # torch's own sinh overflows a little early
    x = torch.cat([magnitudes, -magnitudes]).to(DEVICE, dtype)
    y = module(f"x = Input {{{len(x)}}}; y = {name} (x)", backend).to(dtype)(x=x[None])["y"][0]
    torch.testing.assert_close(y, REFERENCES[name](x.double()).to(dtype), rtol=tolerance, atol=1e-37, equal_nan=True)


def test_log_plus_at_infinities(backend):
    special = torch.tensor([-math.inf, -100, 0, 1e-3, 100, math.inf, math.nan], device=DEVICE)
    y = module("x = Input {7}; y = LogPlus (x, Transpose (x))", backend)(x=special[None])["y"][0]
    torch.testing.assert_close(y, torch.logaddexp(special, special[:, None]), equal_nan=True)


def test_constants_keep_double_precision(backend):
    net = module(
        "x = Input {3}; y = BS.Boolean.If (x > 0.1, 0.1, 1e-300) + Clip (0.3, 0.7, x) .* 1e-200 .* 1e200",
        backend,
        precision="double",
    )
    x = torch.tensor([[0.1, 0.1 + 1e-12, 1]], dtype=torch.float64, device=DEVICE)
    assert net(x=x)["y"][0].tolist() == pytest.approx([0.3, 0.4, 0.8], rel=1e-15)
