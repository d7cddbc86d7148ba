"""CTC and the edit distance in saved models. `make_transcripts.py` made them, and CNTK computed the results."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DEVICE, cli

import brainc

with np.load(Path(__file__).parent / "transcripts.npz") as archive:
    STORED = dict(archive)


@pytest.mark.parametrize("form", ["protobuf", "binary"])
def test_they_give_cntks_results_in_every_form(form, tmp_path):
    """CNTK's Python counts the second operand's tokens, and the program that reads the binary format the first's."""
    (tmp_path / "model").write_bytes(STORED[form].tobytes())
    cli("convert", tmp_path / "model", "-o", tmp_path / "own.model")
    first, second = STORED["tokens"]
    wanted = [STORED["ctc"], STORED["errors"] * (second / first if form == "binary" else 1)]
    inputs = {
        name: brainc.Packed(torch.tensor(STORED[name], device=DEVICE), STORED["lengths"]) for name in ("x", "labels")
    }
    nets = [brainc.load(tmp_path / name, outputs=["ctc", "errors"], device=DEVICE) for name in ("model", "own.model")]
    assert first != second
    for net in [*nets, pickle.loads(pickle.dumps(nets[0]))]:
        results = net(**inputs)
        np.testing.assert_allclose([y.item() for y in results.values()], wanted, rtol=1e-5)
        results["ctc"].backward()
        np.testing.assert_allclose(net.W.grad.cpu(), STORED["gradient"], atol=1e-5)


@pytest.mark.parametrize("node", ["ctc", "errors"])
def test_onnx_is_refused_by_name(node, tmp_path):
    (tmp_path / "model").write_bytes(STORED["protobuf"].tobytes())
    result = cli("convert", tmp_path / "model", "-o", tmp_path / "net.onnx", "--node", node, code=1)
    assert f"`{node}` cannot be exported" in result.stderr and not (tmp_path / "net.onnx").exists()
