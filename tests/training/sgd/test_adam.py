"""`adam` and `adamW` against torch's optimisers."""

from itertools import product

import numpy as np
import pytest
import torch

from ..jobs import run, trained, values, write_config
from ..processes import forked, start_workers

NETWORK = """
    s = SparseInput {6}; x = Input {3}; y = Input {2}
    E = ParameterTensor {(3:6), initValueScale=9}; W = ParameterTensor {(2:3), initValueScale=9}
    b = ParameterTensor {2, initValue=0.5, learningRateMultiplier=0.5}
    se = SquareError (y, W * Tanh (E * s + x) + b); criterionNodes = (se)
"""
RANDOM = np.random.default_rng(0)
# In minibatches of 3, 3 and 1. Words come and go, and none is word 5.
DATA = {"s": np.eye(6)[[0, 1, 0, 2, 3, 2, 4]], "x": RANDOM.normal(size=(7, 3)), "y": RANDOM.normal(size=(7, 2))}
SGD = "maxEpochs = 2; minibatchSize = 3; learningRatesPerMB = 0.1:0.03; keepCheckPointFiles = true; "


def by_norm(tensors):
    for tensor in tensors:  # torch's function adds 1e-6 to the norm
        tensor.grad *= min(1, 0.25 / tensor.grad.norm())


CASES = {
    "adam": ("gradUpdateType = adam", torch.optim.Adam, {}),
    "adamW": ("gradUpdateType = adamW; numSubminibatches = 2", torch.optim.AdamW, {}),
    "all keys": (
        "gradUpdateType = adamW; adamBeta1 = 0.5; adamBeta2 = 0.75; adamEpsilon = 0.01; weightDecay = 0.5; "
        "clippingThresholdPerSample = 0.25",
        torch.optim.AdamW,
        {"betas": (0.5, 0.75), "eps": 0.01, "weight_decay": 0.5},
        lambda tensors: torch.nn.utils.clip_grad_value_(tensors, 0.25),
    ),
    "coupled": (
        "gradUpdateType = Adam; momentumPerMB = 0; weightDecay = 0.25; L2RegWeight = 0.125; "
        "clippingThresholdPerSample = 0.25; gradientClippingWithTruncation = false",
        torch.optim.Adam,
        {"betas": (0.0, 0.999), "weight_decay": 0.375},
        by_norm,
    ),
}


def assert_as_torch(folder, kind, options, clip=lambda tensors: None):
    start = {name: torch.tensor(x, requires_grad=True) for name, x in values(folder / "out/model.0").items()}
    groups = [{"params": [start["E"], start["W"]], "multiplier": 1}, {"params": [start["b"]], "multiplier": 0.5}]
    optimizer = kind(groups, **options)
    for rate in (0.1, 0.03):
        for group in optimizer.param_groups:
            group["lr"] = rate * group["multiplier"]
        for s, x, y in zip(*(torch.tensor(array).split(3) for array in DATA.values()), strict=True):
            optimizer.zero_grad()
            z = torch.tanh(s @ start["E"].view(6, 3) + x) @ start["W"].view(3, 2) + start["b"]
            (y - z).square().sum(1).mean().backward()
            clip(start.values())
            optimizer.step()
    for name, found in values(folder / "out/model").items():
        np.testing.assert_allclose(found, start[name].detach(), rtol=0, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("case", "backend"), [*product(CASES, ["native", "torch"]), ("all keys", "triton")], indirect=["backend"]
)
def test_the_steps_are_torchs(case, backend, tmp_path):
    keys, *reference = CASES[case]
    assert "warning" not in run(tmp_path, NETWORK, DATA, SGD + keys, backend=backend)
    assert_as_torch(tmp_path, *reference)


def test_a_run_goes_on_from_its_checkpoint_and_not_from_another_learners(tmp_path):
    keys, *reference = CASES["adam"]
    run(tmp_path, NETWORK, DATA, SGD + keys)
    for name in ("model", "model.ckp"):
        (tmp_path / "out" / name).unlink()
    assert "another epoch, network or learner" in run(tmp_path, NETWORK, DATA, SGD + "gradUpdateType=fsAdagrad", code=1)
    assert "Starting from checkpoint" in trained(tmp_path, NETWORK, DATA, SGD + keys)[1]
    assert_as_torch(tmp_path, *reference)


@forked
def test_workers_take_the_same_steps(tmp_path, thorough):
    if not thorough:
        pytest.skip("starts processes")
    keys, *reference = CASES["all keys"]
    start_workers(tmp_path, 2, [(write_config(tmp_path, NETWORK, DATA, SGD + keys),)])
    assert_as_torch(tmp_path, *reference)


@pytest.mark.parametrize(
    ("keys", "message", "code"),
    [
        ("adamBeta2 = 0.99", "warning: `adamBeta2` is given, but the learner is not Adam", 0),
        ("gradUpdateType = adam; adamBeta2 = 1", "must be a number of at least 0 and below 1", 1),
        ("gradUpdateType = adam; adamBeta1 = 0.8; momentumPerMB = 0.8", "cannot both be given", 1),
        ("gradUpdateType = adam; momentumAsTimeConstant = 1#INF", "Adam needs a momentum below 1", 1),
    ],
)
def test_keys_that_do_not_fit_are_named(keys, message, code, tmp_path):
    assert message in run(tmp_path, NETWORK, DATA, SGD + keys, backend="torch", code=code)
