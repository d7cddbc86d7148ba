"""NDL's statements, macros and names, and how a config finds them."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli

import brainc
from brainc.formats.models.opening import open_networks
from brainc.older.builders import builders

MACROS = """\
Linear(x, rows, cols)
{
    W = Parameter(rows, cols)
    z = times(w, X)
}
Layer(x, rows, cols) = [ linear = Linear(x, rows, cols); Layer = Tanh(linear); unused = Exp(linear) ]
Twice(x) = Plus(x, x)
"""


def networks(*arguments):
    return open_networks(arguments[0], arguments[1:], builders=builders())


@pytest.fixture
def network(files):
    def network(text):
        files(a_ndl=text)
        return networks("a.ndl").first

    return network


def names(nodes):
    return [node.name for node in nodes]


def test_a_block_of_the_config_runs(files):
    net = "x = Input(2, tag=feature); W = Parameter(1, 2, init=fixedValue, value=$w$); z = Times(W, x, tag=output)"
    reader = "reader = [ file = d.ctf; input = [ x = [ dim = 2; format = dense ] ] ]"
    command = f"go = [ action = write; outputPath = -; NDLNetworkBuilder = [ run = net; net = [ {net} ] ] ]"
    files(c_cntk=f"w = 3\n{command}\n{reader}", d_ctf="|x 1 2\n")
    result = cli("exec", "c.cntk", "[command=go]", "--backend", "torch")
    assert result.stdout.split() == ["9.000000"] and "warning" not in result.stderr


def test_macros_name_their_nodes_and_give_their_values(network):
    found = network(f"{MACROS}x = Input(3)\nh = Layer(x, 4, 3, tag=Output)\ny = Twice(Times(H.linear.w, x))")
    expected = "x h.linear.W h.linear.z h.Layer h.unused unnamed1 y.unnamed1"
    assert names(found.nodes) == expected.split()
    assert names(found.groups["output"]) == ["h.Layer"]
    assert names(found.by_name["unnamed1"].inputs) == ["h.linear.W", "x"]


def test_a_body_reaches_through_its_parameter_and_to_the_top_level(network):
    found = network(f"{MACROS}Tied(other) = Times(other.W, x)\nx = Input(3)\na = Linear(x, 2, 3)\nb = Tied(a)")
    assert names(found.by_name["b.unnamed1"].inputs) == ["a.W", "x"]


def test_a_later_name_renames(network):
    found = network(f"{MACROS}x = Input(3)\ny = Tanh(x)\nz = y\nh = Linear(y, 2, 3)\nOutputNodes = h\nFeatureNodes = x")
    assert names(found.nodes) == ["x", "z", "OutputNodes.W", "OutputNodes.z"]
    assert names(found.groups["output"]) == ["OutputNodes.z"]


def test_groups_come_from_tags_and_from_variables(network):
    text = "a = Input(1); b = Input(1, tag=label); c = SE(a, b, tag=Criteria); d = SE(b, a, tag=EvalNode); e = Abs(a)"
    found = network(f"{text}\nFeatureNodes = (a); EvalNodes = (c:d); outputNodes = {{e,\n a}}")
    groups = {group: set(names(nodes)) for group, nodes in found.groups.items()}
    assert groups == {
        "feature": {"a"},
        "label": {"b"},
        "criterion": {"c"},
        "evaluation": {"c", "d"},
        "output": {"e", "a"},
    }


def test_a_loop_uses_a_node_before_its_statement(files):
    files(a_ndl="x = Input(1)\nold = Delay(1, y, delayTime=2, defaultHiddenActivity=10)\ny = Plus(x, old, tag=output)")
    net = brainc.compile("a.ndl", backend="torch")
    assert net(x=[torch.tensor([[1.0], [2.0], [3.0], [4.0]])])["y"][0].flatten().tolist() == [11, 12, 14, 16]


def test_seeds_follow_the_statements_and_go_on_in_the_next_command(files):
    text = "z = Linear(x, 2, 3); x = Input(3); own = Parameter(1, randomSeed=7); k = Const(1); a = Parameter(1)"
    first = "one = [ NDLNetworkBuilder = [ networkDescription = a.ndl ] ]"
    second = "two = [ NDLNetworkBuilder = [ networkDescription = a.ndl; randomSeedOffset = 100 ] ]"
    files(a_ndl=text, m_ndl=MACROS, c_cntk=f"command = one:two; ndlMacros = m.ndl\n{first}\n{second}")
    one, two = (entry.network for entry in networks("c.cntk").entries)
    assert [one.by_name[name].attrs["seed"] for name in ("z.W", "own", "a")] == [1, 7, 2]
    assert [two.by_name[name].attrs["seed"] for name in ("z.W", "own", "a")] == [103, 107, 104]


def test_a_parameter_within_a_call_stays_zero(files):
    files(a_ndl=f"{MACROS}x = Input(1)\ny = Plus(Linear(x, 1, 1), Plus(Parameter(1), Const(2)), tag=output)")
    with pytest.warns(UserWarning, match="starts as zeros"):
        net = brainc.compile("a.ndl", backend="torch")
    assert net(x=torch.ones(1, 1))["y"].item() == 2


def test_a_file_lists_its_blocks_and_the_config_outranks_it(files):
    text = "load = shared; run = small\nshared = [ n = $dim$ ]\nsmall = [ x = Input(n) ]\nlarge = [ x = Input(n, n) ]"
    builder = "NDLNetworkBuilder = [ networkDescription = a.ndl; dim = 2 ]"
    files(a_ndl=text, c_cntk=f"dim = 5; train = [ {builder} ]")
    assert networks("c.cntk").first.find("x").type.shape == (2,)
    findings = networks("c.cntk", "run=large")
    assert findings.first.find("x").type.shape == (2, 2) and not findings.warnings


def test_the_builders_block_may_be_the_script(files):
    files(c_cntk=f"train = [ run = NDLNetworkBuilder; NDLNetworkBuilder = [\n{MACROS}x = Input(3); y = Twice(x) ] ]")
    findings = networks("c.cntk")
    assert names(findings.first.nodes) == ["x", "y.unnamed1"] and not findings.warnings


def test_several_files_of_macros_keep_no_variables(files):
    files(m_ndl=f"{MACROS}x = Input(9)", n_ndl="Four(x) = Twice(Twice(x))", a_ndl="x = Input(3); y = Four(x)")
    assert networks("a.ndl", "ndlMacros=m.ndl+n.ndl").first.find("x").type.shape == (3,)


def test_a_config_names_nodes_in_any_case(files):
    builder = "NDLNetworkBuilder = [ networkDescription = a.ndl ]"
    files(
        a_ndl="x = Input(3); logY = Log(x)",
        c_cntk=f"command = w; w = [ action = write; outputNodeNames = LOGY; {builder} ]",
    )
    findings = networks("c.cntk")
    assert names(findings.first.groups["output"]) == ["logY"] and not findings.warnings


def test_the_description_need_not_exist_if_training_starts_from_a_model(files):
    make = "make = [ action = edit; editPath = a.mel; new = model.0 ]"
    train = "train = [ modelPath = model; NDLNetworkBuilder = [ networkDescription = absent.ndl ] ]"
    files(a_mel="m = [ x = Input(3) ]; SaveModel(m, $new$)", c_cntk=f"command = make:train\n{make}\n{train}")
    assert [x["passed_over"] for x in json.loads(cli("check", "c.cntk", "--json").stdout)["commands"]] == [False, True]
    assert "cannot find the file `absent.ndl`" in cli("check", "c.cntk", "command=train", code=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_reads_the_same(network, encoding):
    text = f"{MACROS}größe = Input(3) # in cm\nh = Layer(größe,\n\t4, 3) "
    expected = names(network(text).nodes)
    Path("a.ndl").write_bytes(text.replace("\n", " \r\n").encode(encoding))
    assert names(networks("a.ndl").first.nodes) == expected


def test_a_module_is_copied_and_pickled(files):
    files(a_ndl=f"{MACROS}x = Input(2); h = Layer(x, 3, 2, tag=output)")
    net, x = brainc.compile("a.ndl", backend="torch"), torch.ones(1, 2)
    for other in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert torch.equal(other(x=x)["h.Layer"], net(x=x)["h.Layer"])


def test_a_check_imports_nothing_heavy(files):
    files(a_mel="m = [ x = Input(2) ]; y = Tanh(x); SaveModel(m, out)")
    code = "import sys; from brainc.cli.main import main; main(['check', 'a.mel'], standalone_mode=False)\n"
    code += "assert not {'torch', 'numpy', 'sympy', 'triton', 'llvmlite'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_other_commands_take_it(files):
    files(a_ndl=f"{MACROS}x = Input(2); h = Linear(x, 1, 2, tag=output)")
    np.savez("x.npz", x=np.ones((1, 2), np.float32))
    np.savez("w.npz", **{"h.W": np.array([[2.0], [5.0]], np.float32)})
    assert "7" in cli("run", "a.ndl", "--input", "x.npz", "--params", "w.npz", "--backend", "torch").stdout
    assert "h.z=Times(h.W,x)" in cli("dump", "a.ndl").stdout
    cli("plot", "a.ndl", "-o", "a.dot")
    assert "h.z" in Path("a.dot").read_text()
