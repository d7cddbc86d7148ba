"""`precision = bfloat16` and `allowTF32`."""

import numpy as np
import pytest
import torch

from brainc.formats.models.opening import read_model
from brainc.training import execute

from .jobs import TAGGER, assert_same, numbers, run, tagged, trained, values

LINEAR = """
    x = Input {3}; y = Input {2}; W = ParameterTensor {(2:3), initValueScale=9}
    b = ParameterTensor {2, initValue=1.001}; z = W * x + b; se = SquareError (y, z); criterionNodes = (se)
"""
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(4, 3)).round(4), "y": RANDOM.normal(size=(4, 2)).round(4)}


def test_only_products_are_rounded_and_small_steps_are_kept(backend, tmp_path):
    """Against torch's autocast. Triton's interpreter rounds towards zero, so it may be a bit off."""
    sgd = "maxEpochs = 1; learningRatesPerSample = 1e-4; momentumPerMB = 0"
    found, _ = trained(tmp_path, LINEAR, DATA, sgd, "precision=bfloat16", backend=backend)
    start = {name: torch.tensor(x, requires_grad=True) for name, x in values(tmp_path / "out/model.0").items()}
    x, y = (torch.tensor(array, dtype=torch.float32) for array in DATA.values())
    with torch.autocast("cpu", torch.bfloat16):
        z = x @ start["W"].view(3, 2) + start["b"]
    (y - z).square().sum().backward()
    assert read_model(tmp_path / "out/model").precision == "float"
    for name, w in start.items():
        tolerance = 3e-5 if backend == "triton" else 1.2e-7
        np.testing.assert_allclose(found[name], (w - 1e-4 * w.grad).detach(), rtol=0, atol=tolerance, err_msg=name)
    exact, _ = trained(tmp_path / "float", LINEAR, DATA, sgd, "precision=float", backend="torch")
    assert abs(found["W"] - exact["W"]).max() > 3e-7


def test_every_action_runs_in_bfloat16_and_keeps_near_float(tmp_path, thorough):
    network = TAGGER.replace("Dropout (h)", "BatchNormalizationLayer {} (h)") + "outputNodes = (z)"
    top = """write = { action = write; outputPath = "$modelPath$.out" }; stat = { action = bnstat; itersPerNode = 1 }
             edit = { action = edit; outputModelPath = "$modelPath$.edited"
                      BrainScriptNetworkBuilder = (BS.Network.Load ("$modelPath$")) }"""
    sgd = "maxEpochs = 2; minibatchSize = 9; learningRatesPerSample = 0.02"
    job = network, tagged(), sgd, "command=train:test:write:stat:edit"
    ways = {"bfloat16": "native" if thorough else "torch", "float": "torch"}
    logs = [run(tmp_path / name, *job, f"precision={name}", top=top, backend=way) for name, way in ways.items()]
    np.testing.assert_allclose(*(numbers(log, "ce", "Fin") for log in logs), rtol=0.02)
    mixed, plain = tmp_path / "bfloat16/out", tmp_path / "float/out"
    for name in ("model.PBN", "model.edited"):
        assert read_model(mixed / name).precision == "float"
        assert_same(values(mixed / name), values(plain / name), 0.03)
    np.testing.assert_allclose(np.loadtxt(mixed / "model.out.z"), np.loadtxt(plain / "model.out.z"), atol=0.1)


@pytest.mark.parametrize(("arguments", "expected"), [((), False), (("allowTF32=true",), True)])
def test_tf32_is_allowed_only_if_asked_for_and_only_meanwhile(arguments, expected, tmp_path, monkeypatch):
    products, seen = torch.backends.cuda.matmul, []
    before = products.fp32_precision
    monkeypatch.setitem(execute._ON_DATA, "train", lambda _: seen.append(products.fp32_precision == "tf32"))
    run(tmp_path, LINEAR, DATA, "maxEpochs = 1", *arguments)
    assert seen == [expected] and products.fp32_precision == before
