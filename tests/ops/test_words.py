"""The operations of language models, and a convolution that shares no kernels."""

import math

import pytest
import torch
from support import DEVICE, module
from torch.nn import functional

import brainc

from .comparing import assert_computes, randn, tensor

CLASS_BASED = """
    labels = Input {4}; h = Input {2}; z = Input {2}; W = ParameterTensor {(2:5)}
    y = ClassBasedCrossEntropyWithSoftmax (labels, h, W, z)
"""
LABELS = [[0, 0, 0, 1], [3, 1, 1, 5], [1, 1, 1, 5]]


def test_a_sample_may_hold_several_words(backend):
    net = module("x = SparseInput {6}; E = ConstantFromString ('1 2 3\n10 20 30'); y = LookupTable (E, x)", backend)
    words = torch.tensor([[0, 1, 0, 0, 0, 1], [2, 0, 0, 0, 0, 0.0]], device=DEVICE)
    assert net(words.to_sparse_csr()).tolist() == [[2, 20, 3, 30], [2, 20, 0, 0]]


def test_class_based_cross_entropy(backend):
    def expected(labels, h, z, W):
        within = [
            (h[i] @ W[first:end].T).log_softmax(0)[word - first] for i, (word, _, first, end) in enumerate(LABELS)
        ]
        return functional.cross_entropy(z, labels[:, 1].long(), reduction="sum") - sum(within)

    inputs, params = {"labels": tensor(LABELS), "h": randn(3, 2), "z": randn(3, 2, seed=1)}, {"W": randn(5, 2, seed=2)}
    text = "ClassBasedCrossEntropyWithSoftmax (labels, h, W, z)"
    assert_computes(text, expected, backend, inputs=inputs, params=params, lengths=[2, 0, 1])


def test_class_based_cross_entropy_is_stable_and_reads_only_the_class():
    net = module(CLASS_BASED, "torch")
    net.load_state_dict({"W": torch.tensor([[math.nan, 0], [-9000, 0], [9000, 0], [9000, 0], [0, 0]])})
    given = {"labels": [[2, 1, 1, 5]], "h": [[1, 0]], "z": [[-math.inf, 0]]}
    for word, loss in ((2, math.log(2)), (1, 18000 + math.log(2))):
        given["labels"][0][0] = word
        assert net(**{name: tensor(x).float() for name, x in given.items()})["y"].item() == pytest.approx(loss)


@pytest.mark.parametrize("label", [[0, 1, 1, 5], [3, 2, 1, 5], [3, 1, 1, 6], [1, 1, 1, 1], [math.nan, 1, 1, 5]])
def test_a_label_that_is_out_of_range(label):
    with pytest.raises(brainc.Error, match="`y` was given a label that is out of range"):
        module(CLASS_BASED, "torch")(labels=tensor([label]).float(), h=randn(1, 2).float(), z=randn(1, 2).float())


def test_noise_contrastive_estimation(backend):
    """With a score of 0 and two noise words of probability 1/4, each word is noise at odds of 1 to 2."""
    text = """
        labels = Input {6}; h = Input {1}
        y = NCEBasedCrossEntropyWithSoftmax (labels, h, ConstantFromString ('0 0 0 7'), ConstantTensor (0, (1:4)))
    """
    quarter = math.log(0.25)
    labels = tensor([[2, quarter, 0, -quarter, 1, -quarter]]).float()
    y = module(text, backend)(labels=labels, h=randn(1, 1).float())["y"]
    assert y.item() == pytest.approx(-math.log(2 / 3) - 2 * math.log(1 / 3))


def test_a_convolution_with_a_kernel_for_each_window(backend):
    def expected(x, W):
        windows = functional.unfold(x, 3, padding=1)
        return torch.einsum("ncw,mwc->nmw", windows, W.reshape(2, 12, 18)).reshape(-1, 2, 3, 4)

    text = "Convolution (W, x, (3:3:2), mapDims=2, stride=(1:1:2), sharing=false)"
    assert_computes(text, expected, backend, inputs={"x": randn(2, 2, 3, 4)}, params={"W": randn(18, 24, seed=1)})


@pytest.mark.parametrize("backend", ["torch", "native"])
def test_a_product_with_a_sample_reads_only_the_classes_that_were_drawn(backend):
    text = "x = Input {3}; y = Transpose (x) * CNTK2.GetRandomSample (ConstantFromString ('0\n1\n0'), 2, true)"
    y = brainc.compile(text, outputs="y", backend=backend)(x=torch.tensor([[math.nan, 5, math.inf]]))["y"]
    assert y.flatten().tolist() == [5, 5]
