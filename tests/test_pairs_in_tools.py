"""Pairs of steps through the commands, saved models, and torch's compiler and transforms."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli, module, run_files
from torch import func
from torch.testing import assert_close

import brainc

NET = """x = Input {4}; W = ParameterTensor {(4:4), init='heNormal'}
score = ReduceSum (x .* Across (W * x, x, causal=true))
y = ReduceSum (Softmax (score, axis='across') .* Across (x, x, causal=true), axis='across')
outputNodes = (y)"""
X, OTHER = torch.randn(2, 2, 3, 4, generator=torch.Generator().manual_seed(0))  # two sequences of three steps
LENGTHS = torch.tensor([3, 2])
DATA = {"x": X.flatten(0, 1), "x.lengths": [3, 0, 2, 1]}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = brainc.compile(NET, device="cpu")

    def forward(self, x, lengths=LENGTHS):
        return self.net(brainc.Padded(x, lengths)).values


class ByHand(Model):
    def forward(self, x, lengths=LENGTHS):
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        y = (x @ (x @ self.net.W).mT).masked_fill(later, -torch.inf).softmax(2) @ x
        return y * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]


def with_gradients(model, x=X, lengths=LENGTHS):
    y = model(x := x.clone().requires_grad_(), lengths)
    return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])


def exported(model):
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(model, (X, LENGTHS), dynamic_shapes=({0: free, 1: free}, {0: free}))
    torch.export.save(program, file := io.BytesIO())
    return with_gradients(torch.export.load(file).module(), torch.cat([X, OTHER], 1), torch.tensor([0, 5]))


TRANSFORMS = {
    "compile": lambda model: with_gradients(torch.compile(model, backend="aot_eager", fullgraph=True)),
    "export": exported,
    "pickle": lambda model: with_gradients(pickle.loads(pickle.dumps(model))),
    "vmap of grad": lambda model: func.vmap(func.grad(lambda x: model(x).square().sum()))(torch.stack([X, OTHER])),
    "jvp": lambda model: func.jvp(model, (X,), (OTHER,)),
    "hessian": lambda model: func.hessian(lambda x: model(x).square().sum())(X),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torchs_transforms(name, thorough):
    if not thorough:
        pytest.skip("building their kernels needs --thorough")
    assert_close(TRANSFORMS[name](Model()), TRANSFORMS[name](ByHand()), rtol=1e-4, atol=1e-4)


def test_samples_without_lengths_draw_a_warning():
    with pytest.warns(UserWarning, match="`x` has no lengths.*`Across` sees no other"):
        assert_close(module(NET, "torch")(X[0]).cpu(), X[0])


def test_a_saved_model_and_its_text_give_the_same_values(files):
    want = run_files(Path(), NET, DATA, "--backend", "torch")["y"]
    cli("convert", "net.bs", "-o", "net.model")
    cli("convert", "net.model", "-o", "back.bs")
    for source, flags in (("net.model", ()), ("back.bs", ("--params", "back.params.safetensors"))):
        cli("run", source, "--input", "input.npz", "--backend", "torch", "-o", "again.npz", *flags)
        assert np.array_equal(np.load("again.npz")["y"], want)
    assert "causal=true" in Path("back.bs").read_text()


def test_results_do_not_depend_on_how_run_splits_its_input(tmp_path):
    flags = "--backend", "torch", "--grad", "y", "--minibatch-size"
    whole, split = (run_files(tmp_path, NET, DATA, *flags, size) for size in (100, 1))
    assert_close(split, whole)


def test_the_commands_that_show_a_network(files):
    files(net_bs=NET)
    axes = {node["name"]: node["axis"] for node in json.loads(cli("check", "net.bs", "--json").stdout)["nodes"]}
    assert (axes["score"], axes["y"]) == ("Across(*, *, causal)", "*")
    assert "W" in cli("dump", "net.bs").stdout
    cli("plot", "net.bs", "-o", "net.dot")
    assert "per pair of" in Path("net.dot").read_text()
    assert "pairs" in cli("bench", "net.bs", "--backend", "native", "--sequences", 2).stdout


def test_pairs_cannot_be_asked_for(files):
    run_files(Path(), NET, DATA, "--backend", "torch")
    for command in (("run", "--input", "input.npz"), ("compile", "-o", "out"), ("convert", "-o", "net.onnx")):
        report = cli(command[0], "net.bs", *command[1:], "--node", "score", code=1).stderr
        assert "`score` has a sample for each pair" in report and "net.bs:2" in report
