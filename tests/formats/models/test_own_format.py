import json
import random
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch
from support import cli

import brainc
from brainc.dsl.reader import parse_network, read_network
from brainc.formats.models.opening import read_model, write_model

HERE = Path(__file__).parent
MODEL, INPUT = HERE / "format1.model", HERE / "format1.input.npz"
LINEAR = "x = Input {2}; W = ParameterTensor {(3:2), learningRateMultiplier=0.5}; y = W * x; outputNodes = (y)"


def saved(folder, text, **values):
    write_model(folder / "m.model", parse_network(text), values)
    return folder / "m.model"


def test_a_file_of_format_1_gives_its_outputs(tmp_path, backend):
    nodes = [flag for name in ("p", "kept", "ce", "errs", "z") for flag in ("--node", name)]
    cli("run", MODEL, "--input", INPUT, "-o", tmp_path / "out.npz", "--backend", backend, *nodes)
    got, expected = np.load(tmp_path / "out.npz"), np.load(HERE / "format1.expected.npz")
    assert got.files == expected.files
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-5, atol=1e-6, err_msg=name)


def test_it_keeps_groups_aliases_axes_and_rates():
    network, text = read_model(MODEL), read_network(HERE / "format1.bs")
    for group, nodes in text.groups.items():
        assert [node.name for node in network.groups[group]] == [node.name for node in nodes]
    assert network.find("scores") is network.find("z")
    assert (network.find("words").type.axis.name, network.find("words").type.sparse) == ("t", True)
    assert network.find("E").attrs["learningRateMultiplier"] == 0.25
    assert network.find("mean").attrs["values"].shape == (60,)
    assert [node.attrs["normalizationTimeConstant"] for node in network.nodes if "epsilon" in node.attrs] == [np.inf]


def test_the_precision_is_kept_and_can_be_overridden(tmp_path):
    weights = np.arange(6).reshape(2, 3) / 7
    path = saved(tmp_path, LINEAR, W=weights)
    assert brainc.load(path).state_dict()["W"].tolist() == weights.tolist()
    assert brainc.load(str(path), precision="float").state_dict()["W"].dtype == torch.float32
    cli("convert", path, "-o", tmp_path / "again.model")
    assert read_model(tmp_path / "again.model").precision == "double"


def test_a_constant_is_stored_as_a_tensor_only_once_it_has_changed(tmp_path):
    text = "x = Input {2}; a = ConstantTensor (0.1, 2); b = ConstantTensor (0.1, 2); y = a + b + x"
    path = saved(tmp_path, text, a=np.float32([0.1, 0.1]), b=np.float32([0.1, 3]))
    assert list(safetensors.numpy.load_file(path)) == ["b"]
    y = brainc.load(path, outputs="y")(x=torch.zeros(1, 2))["y"]
    torch.testing.assert_close(y, torch.tensor([[0.2, 3.1]]))


def test_a_model_serves_as_a_parameter_file(tmp_path):
    write_model(tmp_path / "m.safetensors", parse_network(LINEAR), {"W": np.ones((2, 3), np.float32)})
    assert brainc.compile(LINEAR, params=tmp_path / "m.safetensors").state_dict()["W"].sum() == 6


def test_a_loaded_model_is_in_evaluation_mode():
    assert not brainc.load(MODEL).training


def test_every_command_takes_a_model(tmp_path):
    path = saved(tmp_path, LINEAR)
    assert json.loads(cli("check", path, "--json").stdout)["parameters"] == 6
    assert "Times" in cli("dump", path).stdout
    cli("plot", path, "-o", tmp_path / "graph.dot")
    assert "Times" in (tmp_path / "graph.dot").read_text()
    cli("compile", path, "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out" / "plan.json").read_text())["steps"][0]["nodes"] == ["y"]
    assert "k0_y" in cli("bench", path).stdout
    assert "`a=1` cannot be applied to a saved model" in cli("check", path, "a=1", code=1).stderr


def test_a_config_finds_its_model(tmp_path):
    config = tmp_path / "a=b.cntk"
    config.write_text(
        f'command = t; precision = double; t = {{ action = write; modelPath = "{saved(tmp_path, LINEAR)}" }}'
    )
    assert brainc.compile(str(config)).state_dict()["W"].dtype == torch.float64
    assert brainc.compile(config, precision="float").state_dict()["W"].dtype == torch.float32


@pytest.mark.parametrize("treatment", ["constant", "learnable"])
def test_fine_tuning(tmp_path, treatment):
    base = "x = Input {2}; m = Mean (x); W = ParameterTensor {(3:2)}; h = Tanh (W * (x - m)); y = LinearLayer {5} (h)"
    mean, weights = np.float32([1, 2]), np.float32([[1, 0, -1], [0.5, 0.25, 0]])
    net = brainc.compile(
        f"""
        old = BS.Network.Load ('{saved(tmp_path, base, m=mean, W=weights)}')
        x = Input {{2}}
        h = BS.Network.CloneFunction (old.x, old.h, parameters='{treatment}') (x)
        y = ParameterTensor {{(1:old.h.dim)}} * h
        """,
        outputs=["h", "y"],
    )
    x = torch.tensor([[2.0, 1], [0, 3]])
    before = net(x=x)
    torch.testing.assert_close(before["h"], torch.tanh((x - torch.tensor(mean)) @ torch.tensor(weights)))
    before["y"].square().sum().backward()
    torch.optim.SGD(net.parameters(), lr=1).step()
    after = net(x=x)
    assert not torch.equal(after["y"], before["y"])
    assert torch.equal(after["h"], before["h"]) == (treatment == "constant")


def test_checking_a_text_imports_no_numpy():
    code = "import sys, brainc.cli.main as cli; cli.main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "check", HERE / "format1.bs"], capture_output=True, check=True)
    assert b"brainc.formats.models.opening" in done.stdout.split()
    assert b"numpy" not in done.stdout.split()


def rewritten(folder, old, new, version="1"):
    """The model of LINEAR with a change to its graph, and with a checksum that is right again."""
    path = saved(folder, LINEAR)
    with safetensors.safe_open(path, "numpy") as file:
        graph, weights = file.metadata()["brainc.graph"], file.get_tensor("W")
    assert old in graph
    graph = graph.replace(old, new)
    checksum = f"{zlib.crc32(graph.encode() + weights.tobytes()):08x}"
    metadata = {"brainc.format": version, "brainc.graph": graph, "brainc.crc32": checksum}
    safetensors.numpy.save_file({"W": weights}, path, metadata)
    return path


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Times"', '"Teleport"', "`y` has the operation `Teleport`, which is not supported"),
        ('"outputRank":1', '"outputRank":"one"', r"`y` \(Times\) needs a whole number"),
        ('"outputRank":1', '"outputRank":' + "9" * 400, "too large a number"),
        ('"outputRank":1', '"speed":1', "unknown option `speed`"),
        ('"learningRateMultiplier"', '"initFromFilePath":"secret","learningRateMultiplier"', "unknown option"),
        ("[3,2]", "[3000000,2]", "has 6 values for the shape"),
        ('"name":"W"', '"name":"V"', "`V` .* has no values"),
        ('"name":"y"', '"name":"x"', "two nodes named `x`"),
        ('["W","x"]', '["W","y"]', "depends on itself"),
        ('["W","x"]', '["W",7]', "malformed"),
        ('"output":["y"]', '"output":["q"]', "`outputNodes` refers to a node `q`"),
        ('"aliases"', '"others"', "lacks the member 'aliases'"),
        ('"float"', "[" * 10**5, "malformed"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_graph(tmp_path, old, new, message):
    with pytest.raises(brainc.Error, match=message):
        read_model(rewritten(tmp_path, old, new))


def test_files_that_are_newer_or_no_models(tmp_path):
    with pytest.raises(brainc.Error, match=r"has model format 2, and this brainc reads formats up to 1(.|\n)*upgrade"):
        brainc.load(rewritten(tmp_path, "nodes", "things", version="2"))
    safetensors.numpy.save_file({"W": np.ones(2)}, tmp_path / "plain")
    (tmp_path / "empty").touch()
    for path, message in [
        (tmp_path / "plain", "it has no graph"),
        (tmp_path / "empty", "it is empty"),
        (tmp_path / "absent", "no such file"),
        (tmp_path, "it is a folder"),
        (HERE / "format1.bs", "is not a saved model"),
    ]:
        with pytest.raises(brainc.Error, match=message):
            brainc.load(path)


def test_any_cut_or_changed_value_is_noticed(tmp_path):
    good, generator = MODEL.read_bytes(), random.Random(0)
    values = 8 + int.from_bytes(good[:8], "little")
    cuts = [good[: generator.randrange(9, len(good))] for _ in range(30)]
    flips = [(good[:at], good[at] ^ 1, good[at + 1 :]) for at in generator.sample(range(values, len(good)), 30)]
    for data in [*cuts, *(a + bytes([b]) + c for a, b, c in flips), good.replace(b"Tanh", b"Sinh")]:
        (tmp_path / "m").write_bytes(data)
        with pytest.raises(brainc.Error, match="cut off or damaged"):
            read_model(tmp_path / "m")
