"""Models that CNTK wrote give CNTK's outputs: as they are, and after each conversion."""

from pathlib import Path

import numpy as np
import pytest
from support import DATA, cli, needs_data

from brainc.formats.models.opening import read_model

with np.load(Path(__file__).parent / "legacy.npz") as archive:
    LEGACY = dict(archive)
MADE = sorted({key.partition("/")[0] for key in LEGACY})
SHIPPED = [
    "LR_reg.dnn",
    "01_OneHidden.dnn",
    "cifar10.pretrained.cmf",
    "ResNet20_CIFAR10_DataAug.dnn",
    "slu.forward.cmf",
]


def prepared(name, folder):
    """A model's file, its input's, and the expected outputs."""
    if name in SHIPPED:
        model = DATA / "models" / name
        return model, f"{model}.input.npz", dict(np.load(f"{model}.expected.npz"))
    (folder / "model").write_bytes(LEGACY[f"{name}/model"].tobytes())
    np.savez(folder / "in.npz", **{"x": LEGACY[f"{name}/x"], "x.lengths": LEGACY[f"{name}/lengths"]})
    return folder / "model", folder / "in.npz", {"y": LEGACY[f"{name}/y"]}


def check(net, data, expected, folder, *flags):
    cli("run", net, "--input", data, "-o", folder / "out.npz", *flags)
    got = np.load(folder / "out.npz")
    for name, want in expected.items():
        tolerance = (1e-12 if got[name].dtype == want.dtype == np.float64 else 1e-5) * max(1, np.abs(want).max())
        np.testing.assert_allclose(got[name].ravel(), want.ravel(), rtol=0, atol=tolerance, err_msg=name)


BINARY = [*MADE, *(pytest.param(name, marks=needs_data) for name in SHIPPED)]


@pytest.mark.parametrize("name", BINARY)
def test_outputs_are_cntks(name, backend, tmp_path):
    check(*prepared(name, tmp_path), tmp_path, "--backend", backend)


@pytest.mark.parametrize("name", BINARY)
def test_through_brainscript_and_the_own_format(name, tmp_path):
    model, data, expected = prepared(name, tmp_path)
    cli("convert", model, "-o", tmp_path / "own.model")
    check(tmp_path / "own.model", data, expected, tmp_path, "--backend", "torch")
    cli("convert", model, "-o", tmp_path / "net.bs")
    flags = ("--params", tmp_path / "net.params.safetensors", "--precision", read_model(model).precision)
    check(tmp_path / "net.bs", data, expected, tmp_path, "--backend", "torch", *flags)


@pytest.mark.parametrize("name", [name for name in MADE if name != "ends"])  # which has a `Where`
def test_through_onnx(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, data, expected = prepared(name, tmp_path)
    cli("convert", model, "-o", tmp_path / "net.onnx")
    session, given = onnxruntime.InferenceSession(tmp_path / "net.onnx"), np.load(data)
    feeds = {"x": given["x"].astype(np.float32), "x.lengths": given["x.lengths"]}  # ONNX files compute in float
    (y,) = session.run(["y"], {x.name: feeds[x.name] for x in session.get_inputs()})
    np.testing.assert_allclose(y.ravel(), expected["y"], rtol=1e-5, atol=1e-5)
