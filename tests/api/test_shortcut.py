"""A call that follows another takes a shortcut. Whatever differs between them, it does as a first call would."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.utils import parametrizations, prune

import brainc
from brainc import Packed
from brainc._calling import Caller

TEXT = """x = Input {3}; word = SparseInput {5}; E = ParameterTensor {(3:5)}
y = Dropout (x + E * word + PastValue (3, x))"""
X, WORDS, LENGTHS = torch.arange(12.0).view(4, 3), torch.tensor([4, 0, 2, 2]), np.array([1, 3])


def packed(x=X, word=WORDS, lengths=LENGTHS):
    return {"x": Packed(x, lengths), "word": Packed(word, lengths)}


def called_once():
    net = brainc.compile(TEXT, outputs="y", device="cpu", seed=1, dropout_rate=0.5).eval()
    net(**packed())
    return net


def outcome(net, inputs):
    torch.manual_seed(0)
    try:
        y = Packed.of(net(**inputs)["y"])
    except brainc.Error as fault:
        return str(fault)
    return y.values.dtype, y.values.tolist(), torch.as_tensor(y.lengths).tolist()


def test_a_like_call_does_not_go_the_long_way():
    net, inputs = called_once(), packed(X[:3], WORDS[:3], [0, 2, 1])
    expected = outcome(copy.deepcopy(net), inputs)
    with mock.patch.object(Caller, "_the_long_way", side_effect=AssertionError):
        assert outcome(net, inputs) == expected


@pytest.mark.parametrize(
    "inputs",
    [
        packed(x=X.double()),
        packed(x=X[:, :2]),
        packed(x=X[:3]),
        packed(x=X[0, 0]),
        packed(x=X.t().contiguous().t()),
        packed(x=X.to_sparse()),
        packed(x=X.to("meta")),
        packed(x=X.numpy()),
        packed(word=WORDS + 1),
        packed(word=WORDS - 1),
        packed(word=WORDS.int()),
        packed(word=torch.eye(5)[WORDS]),
        packed(lengths=np.array([5, -1])),
        packed(lengths=np.array([1.0, 3.0])),
        packed(lengths=np.array([[1, 3]])),
        packed(lengths=torch.tensor([2, 2])),
        packed() | {"word": Packed(WORDS, [2, 2])},
        packed() | {"word": WORDS},
        packed() | {"x": list(X.split([1, 3]))},
        packed() | {"other": X},
        {"x": Packed(X, LENGTHS), "other": X},
    ],
)
def test_other_inputs(inputs):
    net = called_once()
    assert outcome(net, inputs) == outcome(copy.deepcopy(net), inputs)


def set_data(net, tensor):
    net.E.data = tensor


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.train(),
        lambda net: net.double(),
        lambda net: set_data(net, torch.ones(5, 3)),
        lambda net: set_data(net, torch.ones(5, 3, dtype=torch.float64)),
        lambda net: set_data(net, torch.ones(4, 3)),
        lambda net: setattr(net, "E", torch.nn.Parameter(torch.ones(3, 5).t())),
        lambda net: setattr(net, "E", None),
        lambda net: prune.l1_unstructured(net, "E", 0.5),
        lambda net: parametrizations.orthogonal(net, "E"),
    ],
)
def test_a_changed_module(change):
    net = called_once()
    fresh = copy.deepcopy(net)
    for module in (net, fresh):
        torch.manual_seed(0)
        change(module)
    assert outcome(net, packed()) == outcome(fresh, packed())


def test_a_replaced_submodule_is_the_one_that_is_read():
    text = "x = Input {3}; y = Sequential (LinearLayer {2} : LinearLayer {2}) (x)"
    net, other = (brainc.compile(text, outputs="y", device="cpu", seed=seed) for seed in (1, 2))
    assert not net(X).equal(other(X))
    for name, child in other.named_children():
        setattr(net, name, child)
    assert net(X).equal(other(X))
    delattr(net, name)
    with pytest.raises(brainc.Error, match="is gone"):
        net(X)


def test_autocast_is_noticed_as_it_comes_and_goes():
    net = called_once()
    with torch.autocast("cpu"):
        assert net(**packed())["y"].values.dtype is torch.bfloat16
    assert net(**packed())["y"].values.dtype is torch.float32
