"""What decides a new module: variables, seeds, and how it shows itself."""

import pickle
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.testing import assert_close

import brainc
from brainc.cli.main import main

TEXT = """
hidden = 2
how = 'uniform'
f = Tanh
x = Input {3}
W = ParameterTensor {(hidden:3), init=how}
y = f (W * x)
outputNodes = (y)
"""
LAYERS = """
x = Input {30}
table = ConstantFromString ('1 2')
y = BatchNormalizationLayer {} (DenseLayer {30, init='heNormal'} (DenseLayer {30, init='heNormal'} (x)))
outputNodes = (y)
"""


def test_variables_replace_names_and_define_those_that_are_read():
    assert brainc.compile(TEXT, variables={"hidden": np.int64(5), "how": "zero"}).W.tolist() == [[0] * 5] * 3
    text = "x = Input {shape}; y = if flip then scale .* x else x"
    net = brainc.compile(text, outputs="y", variables={"shape": (2, 1), "flip": True, "scale": -2.5e-7})
    assert_close(net(x=torch.ones(1, 1, 2))["y"], torch.full((1, 1, 2), -2.5e-7), rtol=1e-6, atol=0)
    assert brainc.compile("y = ParameterTensor {n}", outputs="y", variables={"n": 3}).y.shape == (3,)


def test_a_string_stays_a_string():
    text = "x = Input {1}; y = if name == 'a\"; b = 1' then x else -x"
    assert brainc.compile(text, outputs="y", variables={"name": 'a"; b = 1'})(x=[[1.0]])["y"] == 1


def test_variables_set_a_configs_keys(files):
    builder = "x = Input {$shape$}; y = ParameterTensor {$shape$, init='$how$'} + x; outputNodes = (y)"
    files(job_cntk=f"shape = 1\nBrainScriptNetworkBuilder = {{\n{builder}\n}}")
    (parameter,) = brainc.compile("job.cntk", variables={"shape": [2, 3], "how": "zero"}).parameters()
    assert parameter.tolist() == [[0, 0]] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": {"hiden": 1}}, "(?s)neither defines nor reads `hiden`.*did you mean `hidden`"),
        ({"variables": {"a b": 1}}, "cannot be the name"),
        ({"variables": {"hidden": None}}, "`hidden` cannot be None"),
        ({"variables": {"hidden": float("nan")}}, "finite"),
        ({"variables": {"how": "'\""}}, "both kinds of quotes"),
        ({"variables": ["hidden=1"]}, "pass a dict"),
        ({"seed": 0.5}, "must be a whole number"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(brainc.Error, match=message):
        brainc.compile(TEXT, **options)


def test_the_command_line_sets_a_files_names(files):
    files(net_bs=TEXT, x_csv="1,2,3\n")
    arguments = ["run", "net.bs", "hidden=4", "how=zero", "f=Sigmoid", "--input", "x=x.csv", "--output", "y.npz"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert np.load("y.npz")["y"].tolist() == [[0.5] * 4]
    misspelt = CliRunner().invoke(main, ["check", "net.bs", "hiden=4"])
    assert misspelt.exit_code == 1 and "did you mean `hidden`" in misspelt.stderr


def matrices(net):
    return [x.detach().clone() for x in net.parameters() if x.shape == (30, 30)]


def test_each_seed_gives_each_parameter_values_of_its_own():
    drawn = [x for seed in (None, 0, 1, 2, -1) for x in matrices(brainc.compile(LAYERS, seed=seed))]
    assert len({x[0, 0].item() for x in drawn}) == 10
    assert all(x.std().item() == pytest.approx((2 / 30) ** 0.5, rel=0.1) for x in drawn)
    assert_close(matrices(brainc.compile(LAYERS, seed=1)), drawn[4:6], rtol=0, atol=0)


@pytest.mark.parametrize("duplicate", [lambda net: net, lambda net: pickle.loads(pickle.dumps(net))])
def test_resetting_draws_from_torchs_generator(duplicate):
    net, fresh = duplicate(brainc.compile(LAYERS)), brainc.compile(LAYERS).state_dict()
    held, drawn = list(net.parameters()), []
    for seed in (1, 2, 1):
        for name, tensor in net.state_dict().items():
            tensor.add_(name != "table")
        torch.manual_seed(seed)
        net.reset_parameters()
        drawn.append(matrices(net))
    assert_close(drawn[0], drawn[2], rtol=0, atol=0)
    assert len({x[0, 0].item() for x in drawn[0] + drawn[1]}) == 4
    assert all(x.std().item() == pytest.approx((2 / 30) ** 0.5, rel=0.1) for x in drawn[0])
    assert all(x.equal(fresh[name]) for name, x in net.state_dict().items() if x.shape != (30, 30))
    assert list(map(id, held)) == list(map(id, net.parameters()))


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_notebook_is_given_the_graph():
    texts = {text.strip() for text in ElementTree.fromstring(brainc.compile(TEXT)._repr_svg_()).itertext()}
    assert {"x -> y", "x", "W", "y", "Tanh"} <= texts


def test_without_graphviz_a_notebook_shows_the_text(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert brainc.compile(TEXT)._repr_svg_() is None
