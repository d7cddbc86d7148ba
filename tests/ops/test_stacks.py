"""`OptimizedRNNStack` against torch's modules, whose weights have cuDNN's order of gates."""

from functools import partial

import pytest
import torch
from support import DEVICE, assert_back_ends_agree
from torch import nn

from brainc.dsl.reader import parse_network

from .comparing import assert_computes, randn

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnnTanh": nn.RNN, "rnnReLU": partial(nn.RNN, nonlinearity="relu")}


@pytest.mark.parametrize(("layers", "both"), [(1, False), (2, True)])
@pytest.mark.parametrize("cell", CELLS)
def test_against_torch(cell, layers, both, backend):
    stack = CELLS[cell](4, 3, layers, bidirectional=both).double().to(DEVICE)
    shapes = dict(sorted(((name, w.shape) for name, w in stack.named_parameters()), key=lambda w: "bias" in w[0]))
    sizes = [shape.numel() for shape in shapes.values()]

    def reference(x, w):
        weights = {name: x.view(shapes[name]) for name, x in zip(shapes, w.flatten().split(sizes), strict=True)}
        return torch.cat([torch.func.functional_call(stack, weights, sequence)[0] for sequence in x.split([3, 1, 2])])

    assert_computes(
        f"OptimizedRNNStack (w, x, 3, numLayers={layers}, bidirectional={str(both).lower()}, recurrentOp='{cell}')",
        reference,
        backend,
        inputs={"x": randn(6, 4)},
        params={"w": randn(sum(sizes) // 3, 3, seed=1) / 2},
        lengths=[3, 0, 1, 2],
    )


def test_the_weights_are_inferred():
    text = "w = ParameterTensor {0:0}; y = OptimizedRNNStack (w, Input {5}, 7, numLayers=2, bidirectional=true)"
    assert parse_network(text).find("w").type.shape == (7, 2 * 4 * (5 + 7 + 2) + 2 * 4 * (14 + 7 + 2))


def test_a_sparse_input():
    pytest.importorskip("triton")
    assert_back_ends_agree("x = Input {20, sparse=true}; y = OptimizedRNNStack (ParameterTensor {0:0}, x, 4)", [3, 2])
