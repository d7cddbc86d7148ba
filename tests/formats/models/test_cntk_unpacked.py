"""Models that unpack sequences or have free dimensions. `cntk_protobuf/make_unpacked.py` made them, with CNTK."""

import copy
import pickle
from random import Random

import numpy as np
import pytest
import torch
from support import DEVICE, ROOT, cli, samples_of

import brainc
from brainc.formats.models.cntk_protobuf.reader import read_protobuf_model
from brainc.formats.models.cntk_protobuf.schema import dictionary_class
from brainc.formats.models.opening import read_model
from brainc.formats.models.request import Request

from ..exporting import run_onnx, session
from ..reading import values_in
from .test_cntk_protobuf import assert_close, damaged

with np.load(ROOT / "tests" / "formats" / "models" / "cntk_protobuf" / "unpacked.npz") as archive:
    STORED = dict(archive)
CASES = [key.removesuffix("/model") for key in STORED if key.endswith("/model") and "partly" not in key]


def arrays(case, part):
    return {key.split("/")[2]: x for key, x in STORED.items() if key.startswith(f"{case}/{part}/")}


def saved(case, folder):
    (folder / "model").write_bytes(STORED[f"{case}/model"].tobytes())
    return folder / "model"


def opened(case, folder):
    shapes = {name: x.shape[1:] for name, x in arrays(case, "in").items() if "." not in name}
    return read_model(saved(case, folder), Request(shapes=shapes))


def assert_gives_cntks(case, backend, folder):
    given = arrays(case, "in")
    rows = {name: torch.tensor(x, device=DEVICE, requires_grad=True) for name, x in given.items() if "." not in name}
    net = brainc.load(saved(case, folder), backend=backend, device=DEVICE)
    results = net(**{name: brainc.Packed(x, given[f"{name}.lengths"].tolist()) for name, x in rows.items()})
    for name, want in arrays(case, "out").items():
        assert_close(samples_of(results[name]).detach().cpu().numpy(), want, name)
    (samples_of(results["y0"]).square().sum() / 2).backward()
    for name, want in arrays(case, "grad").items():
        assert_close(rows[name].grad.cpu().numpy(), want, f"the gradient of {name}")


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_cntks(case, tmp_path):
    assert_gives_cntks(case, "torch", tmp_path)


@pytest.mark.parametrize("backend", ["native", "triton"], indirect=True)
@pytest.mark.parametrize("case", ["default_attention", "keras"])
def test_in_generated_kernels(case, backend, tmp_path):
    assert_gives_cntks(case, backend, tmp_path)


@pytest.mark.parametrize("case", CASES)
def test_onnx_gives_cntks_outputs(case, tmp_path):
    network, expected = opened(case, tmp_path), arrays(case, "out")
    assert not network.warnings
    results = run_onnx(tmp_path, network, expected, arrays(case, "in"))
    for name, want in expected.items():
        assert_close(results[name], want, name)


def test_attention_is_over_pairs_and_keras_needs_no_lengths(tmp_path):
    assert opened("default_attention", tmp_path).named("Across")
    assert [x.name for x in session(tmp_path, opened("keras", tmp_path), ["y0"]).get_inputs()] == ["x"]


def test_a_state_with_the_constants_that_to_sequence_once_needed_still_loads(tmp_path):
    (tmp_path / "m").write_bytes(STORED["masked_pooling/model"].tobytes())
    both = torch.nn.Sequential(brainc.load(tmp_path / "m", backend="torch"))
    old = {f"0.ToSequence1.LearnableParameter{ending}": torch.ones(1) for ending in ("", "_2")}
    assert not both.load_state_dict(both.state_dict() | old).unexpected_keys
    with pytest.raises(RuntimeError, match="Unexpected"):
        both.load_state_dict(both.state_dict() | {"0.ToSequence1.W": torch.ones(1)})


def test_a_model_that_reads_its_padding_draws_a_warning(tmp_path):
    message = dictionary_class().FromString(STORED["masked_pooling/model"].tobytes())
    for value in [value for key, value in values_in(message) if key == b"sequenceUnpackPaddingValue"]:
        value.double = 1
    (tmp_path / "m").write_bytes(b"\x08\x01" + message.SerializeToString())  # the schema drops the version
    (warning,) = read_protobuf_model(str(tmp_path / "m")).warnings
    assert "may also read the padding of `sequence.unpack`" in warning.message
    (tmp_path / "a.cntk").write_text(f"BrainScriptNetworkBuilder = (BS.Network.Load ('{tmp_path / 'm'}'))")
    (tmp_path / "a.mel").write_text(f'm = LoadModel("{tmp_path / "m"}")')
    for name in "a.cntk", "a.mel":
        assert cli("check", tmp_path / name).stderr.count(warning.message) == 1


def test_one_module_takes_any_sizes_and_keeps_its_parameters(tmp_path):
    net = brainc.load(saved("images_of_any_size", tmp_path), backend="torch")
    parameters = dict(net.named_parameters())
    with torch.no_grad():
        parameters["Convolution1.W"].zero_()
    for each in (net, copy.deepcopy(net)):
        for size in ((5, 7), (1, 1), (5, 7)):
            found = each(torch.ones(4, 2, *size))
            assert found["y1"].shape == (4, 1, *size, 3)
            torch.testing.assert_close(found["y0"][0], parameters["Convolution1.b"])
    assert dict(net.named_parameters()) == parameters
    assert pickle.loads(pickle.dumps(net))(torch.ones(1, 2, 5, 7))["y1"].shape == (1, 1, 5, 7, 3)
    with pytest.raises(brainc.Error, match=r"has samples of the shape \(3, 5, 7\), and needs \(2, free, free\)"):
        net(torch.ones(4, 3, 5, 7))


def test_sizes_come_from_the_data_or_an_option(tmp_path):
    model, x = saved("keras_of_any_length", tmp_path), arrays("keras_of_any_length", "in")["x"]
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "x.ctf").write_text("".join(f"|in {' '.join(map(str, sample.ravel()))}\n" for sample in x))
    assert "is shown as (32, 3)" in cli("check", model).stderr
    assert "--shape x=32,3" in cli("convert", model, "-o", tmp_path / "fixed.model", code=1).stderr
    cli("convert", model, "--shape", "x=2,3", "-o", tmp_path / "fixed.model")
    for net, *data in [(model, "x.npy"), (model, "x.ctf", "--alias", "x=in"), (tmp_path / "fixed.model", "x.npy")]:
        cli("run", net, "--input", tmp_path / data[0], *data[1:], "--backend", "torch", "-o", tmp_path / "out.npz")
        assert_close(np.load(tmp_path / "out.npz")["y0"], arrays("keras_of_any_length", "out")["y0"], "y0")


@pytest.mark.parametrize(
    ("shape", "complaint", "code"),
    [
        ("x=2,4", "has the shape (free, 3), which (2, 4) does not fit", 1),
        ("x=0,3", "which (0, 3) does not fit", 1),
        ("x=999999999999,3", "has the impossible shape", 1),
        ("y=2,3", "has no input `y` to give a shape", 1),
        ("x=2:3", "is not of the form INPUT=SIZE,SIZE", 2),
    ],
)
def test_a_wrong_shape(shape, complaint, code, tmp_path):
    assert complaint in cli("check", saved("keras_of_any_length", tmp_path), "--shape", shape, code=code).stderr


@pytest.mark.parametrize("name", ["y0", "hidden"])
def test_what_the_chosen_outputs_do_not_need_blocks_nothing(name, tmp_path):
    model, given = saved("partly_supported", tmp_path), arrays("partly_supported", "in")
    np.savez(tmp_path / "in.npz", x=given["x"])
    flags = ("--input", tmp_path / "in.npz", "--backend", "torch", "-o", tmp_path / "out.npz")
    cli("run", model, *flags, code=1)
    assert "`noise` (RandomDistribution)" in cli("run", model, *flags, "--node", "y1", code=1).stderr
    assert "only the nodes that the chosen outputs need" in cli("run", model, *flags, "--node", name).stderr
    assert_close(np.load(tmp_path / "out.npz")[name], arrays("partly_supported", "out")["y0"], name)


def test_damage_gives_an_error_or_a_network(tmp_path):
    random, refused = Random(2), 0
    for case in CASES * 4:
        (tmp_path / "m").write_bytes(damaged(STORED[f"{case}/model"].tobytes(), random))
        try:
            assert read_protobuf_model(str(tmp_path / "m"), Request(["y0"], may_guess=True)).nodes
        except brainc.Error:
            refused += 1
    assert refused
