"""The commands and `brainc.compile`, given a config."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli

import brainc

CONFIG = """
command = Train:Test:Again:Wider
precision = "double"
scale = 2
modelPath = "out/model"
BrainScriptNetworkBuilder = {
    x = Input {2}
    W = ParameterTensor {2, initValue=$scale$}
    loss = ReduceSum (W .* x)
    criterionNodes = (loss)
}
Train = { action = "train"; reader = { readerType = "DSSMReader" } }
Test = { action = "dumpNode" }
Again = { action = "test" }
Wider = { action = "write"; BrainScriptNetworkBuilder = { x = Input {5}; y = Exp (x); outputNodes = (y) } }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.cntk").write_text(CONFIG)
    Path("data.ctf").write_text("|x 1 2\n|x 3 4\n")


def test_check_lists_each_command():
    result = cli("check", "net.cntk")
    headings = [line for line in result.stdout.splitlines() if line[:1].isupper() and "(" in line]
    assert headings == [
        "Train (train):",
        "Test (dumpNode): passed over",
        "Again (test): the network of Train",
        "Wider (write):",
    ]
    assert "note: net.cntk:12:54: the reader `DSSMReader` is not supported" in result.stderr
    assert "`Test` is passed over: its model `out/model` is not there yet" in result.stderr


def test_check_json_has_the_first_network_at_its_top():
    record = json.loads(cli("check", "net.cntk", "--json", "scale=3").stdout)
    assert (record["parameters"], record["nodes"]) == (2, record["commands"][0]["nodes"])
    assert [(c["name"], c["passed_over"], len(c["nodes"])) for c in record["commands"]] == [
        ("Train", False, 4),
        ("Test", True, 0),
        ("Again", False, 4),
        ("Wider", False, 2),
    ]
    assert [(d["severity"], d["line"]) for d in record["diagnostics"]] == [("note", 12), ("note", 5)]


def test_check_json_places_an_error():
    (first,) = json.loads(cli("check", "net.cntk", "--json", "scale=big", code=1).stdout)["diagnostics"]
    assert (first["message"], first["file"], first["line"], first["column"]) == (
        "unknown name `big`",
        "net.cntk",
        8,
        39,
    )


def test_compile_writes_each_different_network():
    cli("compile", "net.cntk", "-o", "built", "--grad", "loss")
    plans = {path.parent.name: json.loads(path.read_text()) for path in Path("built").rglob("plan.json")}
    assert {name: plan["precision"] for name, plan in plans.items()} == {"built": "float64", "Wider": "float64"}
    assert "loss" in {node for step in plans["built"]["steps"] for node in step["nodes"]}
    assert [step["nodes"] for step in plans["Wider"]["steps"]] == [["y"]]


@pytest.mark.parametrize(("size", "strategy"), [(8, "persistent"), (1024, "tiled")])
def test_the_plan_says_how_a_loop_is_run(size, strategy):
    body = "x = Input {3}; y = RecurrentLSTMLayer {$size$} (x); outputNodes = (y)"
    Path("lstm.cntk").write_text(f"BrainScriptNetworkBuilder = {{ {body} }}")
    assert f"strategy {strategy}" in cli("compile", "lstm.cntk", f"size={size}", "-o", "built").stdout
    looping = [step for step in json.loads(Path("built/plan.json").read_text())["steps"] if "why" in step]
    assert {(step["strategy"], step.get("per_time_step", False)) for step in looping} == {(strategy, size > 8)}


def test_parameters_are_counted_as_in_cntks_log():
    spare = "BrainScriptNetworkBuilder=[spare=ParameterTensor{7}; other=ReduceSum(spare)]"
    assert json.loads(cli("check", "net.cntk", spare, "--json").stdout)["parameters"] == 2
    assert "2 learnable values, and 7 more that the criterion does not" in cli("check", "net.cntk", spare).stdout
    other = "Train=[SGD=[trainCriterionNodeName=other]]"
    assert json.loads(cli("check", "net.cntk", spare, other, "--json").stdout)["parameters"] == 7


def test_a_config_with_no_network_yet_compiles_to_nothing_and_cannot_run():
    assert "nothing is written" in cli("compile", "net.cntk", "command=Test", "-o", "built").stderr
    assert not Path("built").exists()
    assert "none of the config's commands has a network" in cli("run", "net.cntk", "command=Test", code=1).stderr


@pytest.mark.parametrize(("flags", "dtype"), [((), np.float64), (("--precision", "float"), np.float32)])
def test_run_takes_the_first_network_and_the_configs_precision(flags, dtype):
    Path("work").mkdir()
    cli("run", "net.cntk", "--input", "data.ctf", "SCALE=10", "currentDirectory=work", "-o", "out.npz", *flags)
    with np.load("out.npz") as results:
        assert (results["loss"].tolist(), results["loss"].dtype) == ([[30], [70]], dtype)


def test_cntks_spelling_of_the_arguments():
    Path("more.cntk").write_text("command = Wider")
    record = json.loads(cli("check", "--json", "configFile=net.cntk+more.cntk").stdout)
    assert [command["name"] for command in record["commands"]] == ["Wider"]


@pytest.mark.parametrize("before", [(), ("check",), ("check", "net.cntk")])
def test_a_blank_after_config_file(before):
    assert "`configFile=` has no value" in cli(*before, "configFile=", "net.cntk", code=1).stderr


def test_arguments_that_set_nothing():
    assert "configFile=FILE" in cli("check", "net.cntk", "more.cntk", code=2).stderr
    Path("net.bs").write_text("x = Input {2}")
    assert "neither defines nor reads `n`" in cli("check", "net.bs", "n=1", code=1).stderr


@pytest.mark.parametrize("source", ["net.cntk", CONFIG], ids=["path", "text"])
def test_the_module_is_the_first_network(source):
    net = brainc.compile(source, backend="torch", device="cpu", precision="float")
    assert net(x=torch.tensor([[1.0, 2.0]]))["loss"].tolist() == [[6]]


def test_checking_a_config_imports_nothing_slow():
    code = (
        "import sys; from brainc.cli.main import main; main(['check', 'net.cntk'], standalone_mode=False);"
        "print({'torch', 'triton', 'sympy', 'numpy', 'llvmlite'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == "set()"
