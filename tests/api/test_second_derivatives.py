"""Gradients that are differentiated again, against finite differences."""

import pytest
import torch
from torch.testing import assert_close

import brainc
from brainc.runtime.eager.program import TorchProgram

LENGTHS = [3, 0, 2]
SMOOTH = [
    "DenseLayer {2, activation=Tanh} (x)",
    "Softmax (x) .* LogSoftmax (x)",
    "Log (x .* x + 1) + Sqrt (x .* x + 1) + Reciprocal (x .* x + 1) + LogPlus (x, x .* x)",
    "ReduceLogSum (x .* ReduceMax (x), axis='sequence') .* x",
    "LayerNormalizationLayer {} (x)",
    "Sin (BS.Sequences.Gather (ReduceSum (x) .* 0 + 2, x .* x))",
    "Tanh (x .* PastValue (4, y) + FutureValue (4, x))",
    "RecurrentLSTMLayer {2} (x)",
    "MaxPoolingLayer {(2:1)} (ConvolutionalLayer {2, (2:2), pad=true, activation=Tanh} (NewReshape (x, (2:2:1))))",
    "Sin (AveragePoolingLayer {(2:1)} (NewReshape (x, (2:2:1))))",
]


def setting(expression, backend="native", **options):
    net = brainc.compile(f"x = Input {{4}}; y = {expression}", outputs="y", backend=backend, **options).double()
    x = torch.randn(5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    return net, x, lambda: net(x=brainc.Packed(x, LENGTHS))["y"].values.sin().sum()


@pytest.mark.parametrize("expression", SMOOTH)
def test_kernels_give_the_change_of_the_gradient(expression, monkeypatch):
    monkeypatch.delattr(TorchProgram, "__call__")
    net, x, loss = setting(expression, backend="auto")
    leaves, step = [x, *net.parameters()], 1e-6
    direction = [torch.randn(z.shape, dtype=z.dtype, generator=torch.Generator().manual_seed(1)) for z in leaves]

    def gradient_after(move):
        for leaf, way in zip(leaves, direction, strict=True):
            leaf.data += move * way
        return torch.autograd.grad(loss(), leaves, create_graph=True)

    found = torch.autograd.grad(gradient_after(0), leaves, direction)
    ahead, behind = gradient_after(step), gradient_after(-2 * step)
    assert_close(list(found), [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)], rtol=1e-6, atol=1e-7)


def test_each_derivative_has_another(backend):
    net = brainc.compile("x = Input {1}; y = Sin (x)", outputs="y", backend=backend)
    x = torch.tensor([[0.5], [2.0]], requires_grad=True)
    y = net(x=x)["y"]
    for expected in (x.cos(), -x.sin(), -x.cos()):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        assert_close(y, expected)


@pytest.mark.parametrize(
    "expression",
    [
        "x .* CrossEntropyWithSoftmax (Softmax (x), x)",
        "BatchNormalizationLayer {} (x)",
        "ReduceProd (x)",
        "x + ReduceProd (PastValue (4, y))",
    ],
)
def test_they_are_refused_where_they_would_be_wrong(expression):
    _, x, loss = setting(expression)
    with pytest.raises(brainc.Error, match="first derivatives only, because of `"):
        torch.autograd.grad(loss(), x, create_graph=True)


def test_a_criterion_that_is_not_differentiated_is_no_obstacle():
    net = brainc.compile("x = Input {2}; y = x .* x; ce = CrossEntropyWithSoftmax (x, y)", outputs=["y", "ce"])
    x = torch.ones(1, 2, requires_grad=True)
    (dx,) = torch.autograd.grad(net(x=x)["y"].sum(), x, create_graph=True)
    assert torch.autograd.grad(dx.sum(), x)[0].tolist() == [[2, 2]]


def test_an_input_that_has_changed_is_noticed():
    net, x = brainc.compile("x = Input {1}; y = Exp (x)", outputs="y"), torch.ones(2, 1, requires_grad=True)
    inner = x * 2
    y = net(x=inner)["y"]
    inner += 1
    with pytest.raises((brainc.Error, RuntimeError), match=r"in ?place"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_a_sparse_gradient_stays_sparse():
    text = "x = SparseInput {5}; y = Sin (EmbeddingLayer {2} (x))"
    net = brainc.compile(text, outputs="y", sparse_gradients=True)
    (table,), read = net.parameters(), torch.tensor([[0], [1], [0], [2], [0]])
    (gradient,) = torch.autograd.grad(net(x=torch.tensor([3, 1, 3]))["y"].sum(), table, create_graph=True)
    assert gradient.is_sparse
    assert_close(gradient.to_dense(), table.cos() * read)
    assert_close(torch.autograd.grad(gradient.to_dense().sum(), table)[0].to_dense(), -table.sin() * read)
