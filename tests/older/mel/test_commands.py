"""What MEL's commands make of saved models."""

import math
from pathlib import Path

import pytest
import torch
from support import cli

import brainc
from brainc.formats.models.opening import read_model

BASE = """\
x = Input {2}
a = { W = ConstantFromString ('1 2\n3 4'); z = W * x }
b = { W = ParameterTensor {(2:2), initValue=1}; z = W * a.z }
total = { s = ReduceSum (b.z); y = Negate (s) }
outputNodes = (b.z)
criterionNodes = (total.y)
"""
START = "m = LoadModel($old$, format=cntk)\n"


@pytest.fixture
def edited(files):
    files(base_bs=BASE, m_ndl="Scaled(x, k) = [ W = Parameter(1, init=fixedValue, value=k); y = Scale(W, x) ]")
    cli("convert", "base.bs", "-o", "base.model")
    keys = "action = edit; editPath = a.mel; old = base.model"

    def edited(script, start=START, end="\nSaveDefaultModel(out/new.model)"):
        files(a_mel=start + script + end, c_cntk=f"command = go; ndlMacros = m.ndl; go = [ {keys} ]")
        assert "warning" not in cli("exec", "c.cntk").stderr
        return read_model("out/new.model")

    return edited


def value():
    """For x = (1, 1), a.z is (3, 7) and b.z (10, 10)."""
    (result,) = brainc.compile("out/new.model", backend="torch")(x=torch.ones(1, 2)).values()
    return result.flatten().tolist()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("", [10, 10]),
        ("k = 2; new = Scaled(a.z, k); SetInput(B.Z, 1, new.y)", [20, 20]),
        ("new = Scaled(a.z, 3); setnodein(m.b.z, 1, new)", [30, 30]),
        ("SetInput(*.z, 1, x); SetInputs(b.z, a.W, x)", [3, 7]),
        ("SetPropertyForSubTree(total.y, batchNormEvalMode, true)", [10, 10]),
        ("CopyInputs(a.z, b.z)", [3, 7]),
        ("Copy(a.W, b.W, copy=value)", [17, 37]),
        ("Copy(b.W, c.W); Copy(c.W, a.*W)", [4, 4]),
        ("Copy(a.*, c.*); SetInput(c.z, 1, a.z); SetInput(b.z, 1, c.z)", [54, 54]),
        ("n = LoadModel(base.model); Copy(n.b.W, m.a.W); UnloadModel(n)", [4, 4]),
        ("n = LoadModel(base.model); CopySubTree(n.a.z, m, c.); SetInput(c.a.z, 1, a.z); Remove(c.x)\n"
         "SetInput(b.z, 1, c.a.z)", [54, 54]),
        ("ReviseParameter(b.W, w.txt)", [7, 6]),
        ("SetProperty(b.z, out, false); SetProperty(a.z, Output, true); Delete(b.*, total.*)", [3, 7]),
        ("Rename(b.z, old); SetProperty(old, output, false); b.z = Negate(old, tag=output)", [-10, -10]),
        ("SetInput(total.s.r, 0, a.z); SetProperty(b.z, output, 0); SetProperty(total.y, output, 1)", [-10]),
        ("k = 5; y = Plus(x, x, tag=output); SetInput(y, 1, k); SetProperty(b.z, output, false)", [6, 6]),
    ],
)  # fmt: skip
def test_values(edited, files, script, expected):
    files(w_txt="0 1\n2 0\n")
    edited(script)
    assert value() == expected


def test_renaming_by_a_pattern(edited):
    assert {"first.W", "first.z"} <= edited("Rename(a.*, first.*)").by_name.keys()
    assert value() == [10, 10]


def test_rates_of_learning(edited):
    def rates(script):
        return [edited(script).by_name[name].attrs["learningRateMultiplier"] for name in ("a.W", "b.W")]

    assert rates("SetProperty(m, computeGradient, false)") == [0, 0]
    assert rates("SetPropertyForSubTree(a.z, learningRateMultiplier, 0.5)") == [0.5, 1]
    assert rates("SetProperty(a.W, needsGradient, true); SetProperty(b.W, freezeParameters, true)") == [1, 0]


def test_freezing_a_normalisation(edited):
    script = "k = Parameter(2, 1); c = Const(0, rows=2); v = Const(1, rows=2); n = BatchNormalization(x, k, k, c, v)"
    options = edited(f"{script}; SetProperty(n, freezeParameters, true)").by_name["n"].options
    assert options["normalizationTimeConstant"] == options["blendTimeConstant"] == math.inf


def test_shapes_are_inferred_again(edited):
    network = edited("Rename(x, old); x = Input(2, 5, tag=feature); SetInput(a.z, 1, x); Delete(old)")
    assert network.by_name["b.z"].type.shape == (2, 5) and [x.name for x in network.groups["feature"]] == ["x"]


def test_blocks_snippets_and_the_default_model(edited, files):
    files(s_ndl="other = [ q = Input(1) ]\nnet = [ x = Input(2); y = Twice(x, tag=output) ]")
    steps = "two = [ LoadNDLSnippet(n, s.ndl, section=net); SetDefaultModel(n); SaveDefaultModel(out/new.model) ]"
    edited(f"load = macros; edit = one:two\nmacros = [ Twice(x) = Plus(x, x) ]\none = [ {START} ]\n{steps}", "", "")
    assert value() == [2, 2]


def test_dumps_show_the_model_as_it_is_at_their_statement(edited):
    edited("Dump(m, all.txt); Rename(a.W, V); DumpNode(V, one.txt, includeData=true)")
    assert "a.z=Times(a.W,x)" in Path("all.txt").read_text() and " 3 4" not in Path("all.txt").read_text()
    assert "V=LearnableParameter" in Path("one.txt").read_text() and "\n 1 2\n 3 4\n" in Path("one.txt").read_text()


@pytest.mark.parametrize(
    "script",
    [
        START + "Dump(m, base.model)",
        START + "SaveModel(m, new); DumpNode(x, new)",
        "m = [ x = Input(1) ]; Dump(m, $old$)",
    ],
)
def test_a_dump_never_replaces_a_model(edited, files, script):
    files(a_mel=script)
    assert "would replace the model" in cli("exec", "a.mel", "old=base.model", code=1).stderr
    assert "b.z" in read_model("base.model").by_name


def test_revised_values_are_as_many_as_the_old(files):
    files(a_mel="m = [ b = Parameter(2) ]; ReviseParameter(b, w.txt)", w_txt="1 2\n3 4\n")
    assert "`w.txt` has 4 values, and `b` has 2" in cli("check", "a.mel", code=1).stderr


def test_nothing_is_written_by_a_check_or_by_a_faulty_script(edited, files):
    files(a_mel=START + "SaveModel(m, first.model)")
    assert "b.z" in cli("check", "a.mel", "old=base.model").stdout
    assert "passed over" in cli("check", "a.mel", "old=absent.model").stdout
    files(a_mel=START + "SaveModel(m, first.model); Remove(nothing)")
    assert "has no node `nothing`" in cli("exec", "a.mel", "old=base.model", code=1).stderr
    assert not Path("first.model").exists()


def test_training_goes_on_with_a_layer_that_a_script_has_added(files):
    layer = "Layer(x) = [ W = Parameter(2, 2, initValueScale=20); t = Times(W, x); y = Tanh(t) ]"
    net = "x = Input(2, tag=feature); L1 = Layer(x); out = Layer(L1); e = SE(x, out.t, tag=criterion)"
    script = "m = LoadModel(one); L$n$ = Layer(L1.y); SetInput(out.t, 1, L$n$.y); SetProp(L1.W, needGrad, false)\n"
    config = """command = one:add:two; ndlMacros = m.ndl
        SGD = [ maxEpochs = 2; learningRatesPerMB = 0.1 ]
        reader = [ file = d.ctf; input = [ x = [ dim = 2; format = dense ] ] ]
        one = [ modelPath = one; NDLNetworkBuilder = [ networkDescription = a.ndl ] ]
        add = [ action = edit; editPath = a.mel; n = 2 ]
        two = [ modelPath = two; NDLNetworkBuilder = [ networkDescription = a.ndl ] ]"""
    files(m_ndl=layer, a_ndl=net, a_mel=script + "SaveModel(m, two.0)", c_cntk=config, d_ctf="|x 1 0\n|x 0 1\n")
    cli("exec", "c.cntk", "--backend", "torch")
    one, start, two = (
        {n.name: list(n.attrs.get("values", ())) for n in read_model(x).nodes} for x in ("one", "two.0", "two")
    )
    assert one["L1.W"] == start["L1.W"] == two["L1.W"] and one["out.W"] == start["out.W"] != two["out.W"]
    assert (
        two["L2.W"] != start["L2.W"] != list(read_model("one.0").by_name["L1.W"].attrs["values"])
    )  # it has a seed of its own
