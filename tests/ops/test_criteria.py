import math

import numpy as np
import pytest
import torch
from support import DEVICE, module, packed, plan, run_files
from torch.nn import functional

import brainc
from brainc.dsl.reader import parse_network
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import in_order

from .comparing import assert_computes, randn, tensor


def negatives(a, b):
    return torch.stack([functional.cosine_similarity(a, b.roll(-k, 0)) for k in (0, 4, 5, 6)], 1)


PAIRS = {
    "SquareError (a, b)": lambda a, b: (a - b).square().sum(),
    "CrossEntropy (a, Exp (b))": lambda a, b: -(a * b).sum(),
    "CrossEntropyWithSoftmax (Softmax (a), b)": lambda a, b: -(a.softmax(1) * b.log_softmax(1)).sum(),
    "CrossEntropyWithSoftmax (a, b, axis=1)": lambda a, b: b.logsumexp(1) - (a * b).sum(1),
    "Logistic (a > 0, Sigmoid (b))": lambda a, b: functional.softplus(-b * a.sign().detach()).sum(),
    "MatrixL1Reg (a - b)": lambda a, b: (a - b).abs().sum(),
    "MatrixL2Reg (a - b)": lambda a, b: (a - b).norm(),
    "CosDistance (a, b)": lambda a, b: functional.cosine_similarity(a, b),
    "CosDistanceWithNegativeSamples (a, b, 4, 3)": negatives,
    "KhatriRaoProduct (a, Slice (0, 2, b))": lambda a, b: (b[:, :2, None] * a[:, None]).flatten(1),
    "new ComputationNode { operation = 'EpochAccumulator'; inputs = a + b }": lambda a, b: (a + b).detach().mean(0),
}


@pytest.mark.parametrize("expression", PAIRS)
def test_against_torch(expression, backend):
    inputs = {"a": randn(5, 6), "b": randn(5, 6, seed=1)}
    assert_computes(expression, PAIRS[expression], backend, inputs=inputs, lengths=[2, 0, 3])


@pytest.mark.parametrize("expression", [*PAIRS, "ClassificationError (a, b, topN=2)"])
def test_splitting_the_data_changes_nothing(expression, tmp_path, monkeypatch):
    text = f"a = Input {{3}}; b = Input {{3}}; y = {expression}; outputNodes = (y)"
    inputs = {"a": randn(7, 3).cpu(), "b": randn(7, 3, seed=1).cpu()}
    flags = "--backend", "torch", "--precision", "double", "--grad", "y"
    whole = run_files(tmp_path, text, inputs, *flags)
    monkeypatch.setattr("brainc.driver.splitting.MOST_SAMPLES", 2)
    for name, value in run_files(tmp_path, text, inputs, *flags).items():
        np.testing.assert_allclose(value, whole[name], atol=1e-12, err_msg=name)


@pytest.mark.parametrize("expression", [*PAIRS, "ClassificationError (a, b)", "LambdaRank (c, c, c)"])
def test_an_empty_minibatch(expression):
    text = f"a = Input {{3}}; b = Input {{3}}; c = ReduceSum (a + b); y = {expression}"
    nothing, declared = torch.zeros(0, 3, device=DEVICE), parse_network(text).find("y").type
    y = module(text, "torch")(a=nothing, b=nothing)["y"]
    assert y.shape == (0,) * bool(declared.axis) + declared.shape[::-1] and not y.any()


def test_the_gradient_of_cross_entropy_takes_labels_to_sum_to_one(backend):
    net = module("l = Input {3}; z = Input {3}; y = CrossEntropyWithSoftmax (l, z)", backend, precision="double")
    z = tensor([[1000, 1000, -math.inf]]).requires_grad_()
    y = net(l=tensor([[2, 1, 0]]), z=z)["y"]
    assert y.item() == pytest.approx(3 * math.log(2))
    assert torch.autograd.grad(y, z)[0].tolist() == [[-1.5, -0.5, 0]]


def test_one_label_for_each_sequence(backend):
    text = """t = DynamicAxis (); x = Input {2, dynamicAxis=t}; l = Input {2}
              y = CrossEntropyWithSoftmax (l, BS.Sequences.Last (x))"""
    y = module(text, backend)(x=packed([[1, 2], [3, 4], [5, 6]], [[7, 9]]), l=packed([[1, 0]], [[0, 1]]))["y"]
    assert y.item() == pytest.approx(1.4401898)


@pytest.mark.parametrize(("top", "errors"), [(1, 4), (2, 3), (3, 1)])
def test_of_equal_scores_the_first_ranks_higher(top, errors, backend):
    net = module(f"l = Input {{4}}; z = Input {{4}}; y = ClassificationError (l, z, topN={top})", backend)
    z = packed([[5, 5, 5, 5], [5, 5, 5, 5], [5, 5, 5, 5], [1, 9, 0, 3], [1, 9, 0, 3]])
    labels = z._replace(values=torch.eye(4, device=DEVICE)[[0, 1, 2, 0, 2]])
    assert net(l=labels, z=z)["y"].item() == errors


def test_classes_along_an_axis(backend):
    labels = functional.one_hot(randn(3, 2, 5, 4, seed=2).argmax(3), 4).transpose(2, 3).double()
    assert_computes(
        "ClassificationError (l, z, axis=2)",
        lambda l, z: (l.argmax(2) != z.argmax(2)).double().mean((1, 2)),  # noqa: E741
        backend,
        inputs={"l": labels, "z": randn(3, 2, 4, 5)},
    )


CRITERIA = (
    "CrossEntropyWithSoftmax (L, Z) + 100 * ClassificationError (L, Z) + 1000 * ClassificationError (L, Z, topN=3)",
    "CrossEntropy (L, Softmax (Z))",
    "CrossEntropyWithSoftmax (NewReshape (L, (2:2:2)), NewReshape (Z, (2:2:2)), axis=2)",
)
MOVES = {
    "none": "L = l; Z = z",
    "sliced": "L = Slice (1, 0, l, axis=-1); Z = Slice (1, 0, z, axis=-1)",
    "last of slice": "L = BS.Sequences.Last (Slice (0, -1, l, axis=-1)); Z = BS.Sequences.First (z)",
    "shifted": "L = FutureValue (0, l, defaultHiddenActivation=0); Z = z",
    "filled": "L = PastValue (0, l); Z = z",
    "repeated": "c = 2 * (ReduceSum (z) > 0); L = BS.Sequences.Gather (c, l); Z = BS.Sequences.Gather (c, z)",
    "chosen": "c = ReduceSum (z) > 0; L = BS.Sequences.Scatter (c, BS.Sequences.Gather (c, l)); Z = z",
    "one a sequence": "L = BS.Sequences.Last (l); Z = z",
}


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("move", MOVES)
def test_sparse_labels_give_what_dense_ones_do(move, criterion, backend, tmp_path):
    text = f"l = Input {{8}}; z = Input {{8}}; {MOVES[move]}; y = {criterion}; outputNodes = (y)"
    rows, indices, values = [0, 1, 1, 3, 4, 4, 5], [7, 5, 2, 0, 6, 1, 3], [1, 0.5, 0.5, 1, 0.25, 0.75, 2]
    dense = np.zeros((6, 8))
    dense[rows, indices] = values
    common = {"z": randn(6, 8).cpu(), "z.lengths": [4, 0, 2], "l.lengths": [4, 0, 2]}
    sparse = {"l.indptr": np.searchsorted(rows, range(7)), "l.indices": indices, "l.values": values}
    flags = "--precision", "double", "--grad", "y", "--backend"
    want = run_files(tmp_path, text, common | {"l": dense}, *flags, "torch")
    got = run_files(tmp_path, text, common | sparse, *flags, backend)
    for name in ("y", "grad.z"):
        np.testing.assert_allclose(got[name], want[name], atol=1e-12, err_msg=name)


@pytest.mark.parametrize("move", [move for move in MOVES if "fill" not in move])
def test_sparse_labels_are_never_made_dense(move):
    text = f"l = Input {{5000, sparse=true}}; z = Input {{5000}}; {MOVES[move]}; y = {CRITERIA[0]}"
    scatters = [v for v in in_order(plan(text, "y").outputs.values()) if isinstance(v.op, p.Scatter)]
    # The one scatter subtracts the labels from the gradient in place.
    assert [any(x.op == p.Map("exp") for x in in_order(v.inputs[:1])) for v in scatters] == [True]


def test_queries_may_span_sequences(backend):
    net = module("g = Input {1}; s = Input {1}; q = Input {1}; y = LambdaRank (g, s, q)", backend, precision="double")
    columns = {"g": [3, 1, 0, 7, 0], "s": [0, 1, 2, 5, 4], "q": [4, 4, 4, 9, 9]}
    y = net(**{name: brainc.Packed(tensor(x)[:, None], [2, 0, 2, 1]) for name, x in columns.items()})["y"]
    first = (3 / math.log(4) + 1 / math.log(3)) / (3 / math.log(2) + 1 / math.log(3))
    assert y.item() == pytest.approx((1 - (first + 1) / 2) * 500)


@pytest.mark.parametrize(("top", "wrong"), [(1, 3), (2, 2), (3, 1)])
def test_nan_ranks_first_for_every_top_n(backend, top, wrong):
    """The scores rank the classes 1, 3, 2, 0, and each class is one sample's label."""
    net = module(f"l = Input {{4}}; z = Input {{4}}; y = ClassificationError (l, z, topN={top})", backend)
    z = torch.tensor([[0, torch.nan, 5, torch.nan]] * 4, device=DEVICE)
    assert net(l=torch.eye(4, device=z.device), z=z)["y"].item() == wrong
