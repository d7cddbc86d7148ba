"""Modules and streams that a release pickled still load. `pickles/make.py` wrote the files."""

import copy
import gzip
import io
import pickle
import pickletools
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import brainc

FOLDER = Path(__file__).parent / "pickles"
VERSIONS = [0, 1]
CASES = ["sequences", "images", "criteria", "alias", "half", "bfloat16", "sparse gradients", "config", "loaded"]


@cache
def _cases(version):
    data = gzip.decompress((FOLDER / f"modules-{version}.pt.gz").read_bytes())
    return torch.load(io.BytesIO(data), weights_only=False)


def stored(version, name):
    return copy.deepcopy(_cases(version)[name])


@pytest.mark.parametrize("name", [*CASES, "triton"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_module_gives_its_outputs(version, name):
    if name == "triton":
        pytest.importorskip("triton")
    case = stored(version, name)
    with torch.no_grad():
        assert_close(case["module"](**case["inputs"]), case["outputs"])


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_module_keeps_its_options(version):
    bag, images = stored(version, "sparse gradients"), stored(version, "images")
    bag["module"](**bag["inputs"])["y"].values.sum().backward()
    assert [x.grad.is_sparse for x in bag["module"].parameters()] == [True]
    dropped = images["module"].train()(**images["inputs"])["turned"]
    kept = dropped != 0
    assert not kept.all()
    assert_close(dropped[kept], images["outputs"]["turned"][kept] / 0.75)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_stream_and_its_state_go_on(version):
    with gzip.open(FOLDER / f"stream-{version}.pickle.gz") as file:
        case = pickle.load(file)
    module = brainc.compile(case["text"])
    module.load_state_dict(case["parameters"])
    fresh = module.stream()
    fresh.load_state_dict(case["state"])
    for stream in (case["stream"], fresh):
        assert_close(stream(**case["inputs"]), case["outputs"])


@pytest.mark.parametrize("version", VERSIONS)
def test_errors_still_point_at_the_text(version):
    with pytest.raises(brainc.Error) as raised:
        stored(version, "sequences")["module"].stream()
    assert "(Last) needs whole sequences" in str(raised.value)
    assert "embedded = BS.Sequences.Last (EmbeddingLayer {3} (words))" in str(raised.value)
    with pytest.raises(brainc.Error, match=r"job\.cntk:7:13"):
        stored(version, "config")["module"]()


def test_new_pickles_name_only_public_classes():
    case = stored(0, "sequences")
    stream = brainc.compile("x = Input {1}; y = x + PastValue (1, y)", outputs="y").stream()
    stream(x=[[1.0]])
    named = {name for op, name, _ in pickletools.genops(pickle.dumps([case, stream], 2)) if op.name == "GLOBAL"}
    assert {name for name in named if "brainc" in name} == {"brainc Module", "brainc Packed", "brainc Stream"}


def test_members_named_like_torchs_own_survive():
    module = pickle.loads(pickle.dumps(stored(0, "sequences")["module"])).train()
    assert {"training", "type.training"} <= module.state_dict().keys()
    assert all(part.training is True for part in module.modules())


def test_an_optimizer_pickled_with_a_module_still_holds_its_parameters():
    module = brainc.compile("x = Input {2}; y = DenseLayer {2} (x)", outputs="y")
    module, optimizer = pickle.loads(pickle.dumps((module, torch.optim.SGD(module.parameters()))))
    assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, module.parameters()))


def test_a_newer_pickle_is_refused():
    state = brainc.compile("x = Input {1}; y = -x", outputs="y").__getstate__()
    state["_brainc_saved"]["version"] += 1
    with pytest.raises(brainc.Error, match="pickled by a newer brainc"):
        brainc.Module.__new__(brainc.Module).__setstate__(state)


def test_a_stored_number_that_decides_a_shape_survives():
    text = "x = Input {2}; n = ParameterTensor {1, initValue='2', learningRateMultiplier=0}\n"
    module = brainc.compile(text + "y = CosDistanceWithNegativeSamples (x, x, Constant (1), n)", outputs="y")
    assert pickle.loads(pickle.dumps(module))(x=torch.ones(4, 2))["y"].shape == (4, 3)
