"""Random sampling, and the rare operations of older networks."""

import math

import pytest
import torch
from support import DEVICE, module, samples_of

import brainc
from brainc.dsl.reader import parse_network

from .comparing import assert_computes, randn, tensor

CHANCES = [0.1, 0, 0.6, 0.3, 0]
WEIGHTS = "x = Input {5}; w = ConstantFromString ('1\n0\n6\n3\n0')\n"
NUMBERS = torch.arange(5.0, device=DEVICE)[None]


def test_classes_are_drawn_by_their_weights(backend):
    net = module(WEIGHTS + "y = TransposeTimes (CNTK2.GetRandomSample (w, 4000, true), x)", backend).eval()
    counts = net(NUMBERS).flatten().long().bincount(minlength=5)
    assert (counts / 4000).tolist() == pytest.approx(CHANCES, abs=0.025) and counts[1] == counts[4] == 0


def test_without_duplicates_training_draws_anew_and_evaluation_does_not():
    net = module(WEIGHTS + "y = Transpose (x) * CNTK2.GetRandomSample (w, 2, false)", "torch").train()
    torch.manual_seed(0)
    draws = [tuple(net(NUMBERS).flatten().tolist()) for _ in range(300)]
    assert set(draws) == {(a, b) for a in (0, 2, 3) for b in (0, 2, 3) if a != b}
    assert draws.count((2, 3)) / 300 == pytest.approx(0.6 * 0.3 / 0.4, abs=0.08)
    assert len({tuple(net.eval()(NUMBERS).flatten().tolist()) for _ in range(9)}) == 1


def test_inclusion_frequencies():
    text = "a = x + CNTK2.GetInclusionFrequency (w, 7, true); b = x + CNTK2.GetInclusionFrequency (w, 2, false)"
    found = module(WEIGHTS + text, "torch", outputs=["a", "b"])(x=0 * NUMBERS)
    assert found["a"].flatten().tolist() == pytest.approx([7 * p for p in CHANCES])
    shares = found["b"].flatten().tolist()
    draws = math.log(1 - shares[0]) / math.log(1 - CHANCES[0])
    assert shares == pytest.approx([1 - (1 - p) ** draws for p in CHANCES], rel=1e-5)
    assert found["b"].sum().item() == pytest.approx(2)


@pytest.mark.parametrize("weights", ["w - 1", "w > 5", "w + 1/0", "w + 0/0"])
def test_weights_that_allow_no_draw(weights):
    with pytest.raises(brainc.Error, match="cannot draw classes by its weights"):
        module(WEIGHTS + f"y = x + CNTK2.GetRandomSample ({weights}, 2, false)", "torch")(NUMBERS)


def test_a_gaussian_mixture():
    def expected(x, prior, means, deviations):
        normals = torch.distributions.Normal(means.reshape(2, 3), deviations.exp()[:, None])
        return (normals.log_prob(x[:, None]).sum(2) + prior.log_softmax(0)).logsumexp(1)

    params = {"prior": randn(2, seed=1), "means": randn(6, seed=2), "deviations": randn(2, seed=3)}
    text = "GMMLogLikelihood (prior, means, deviations, x)"
    assert_computes(text, expected, inputs={"x": 30 * randn(4, 3)}, params=params)


def test_a_dummy_criterion_hands_on_its_derivative():
    net = module("o = Input {1}; d = Input {2}; x = Input {2}; y = 2 .* DummyCriterion (o, d, 3 .* x)", "torch")
    x = torch.zeros(2, 2, device=DEVICE, requires_grad=True)
    y = net(o=tensor([[1], [4]]).float(), d=tensor([[1, 2], [3, 4]]).float(), x=x)["y"]
    assert y.item() == 10 and torch.autograd.grad(y, x)[0].tolist() == [[6, 12], [18, 24]]


def test_the_diagonal_and_the_environment():
    net = module("x = Input {(2:2)}; y = Diagonal (x) + 10 .* EnvironmentInput ('isTraining')", "torch")
    x = tensor([[[1, 2], [3, 4]]]).float()
    assert net.train()(x).tolist() == [[[11], [14]]] and net.eval()(x).tolist() == [[[1], [4]]]


def test_a_quantized_product():
    """With 13 bits to spare, the largest value becomes 4, so the others are rounded to quarters of it."""
    text = "x = Input {3}; y = QuantizedTimes (ConstantFromString ('1 10 100'), x, bitSmoothingA=0, bitSmoothingB=13)"
    y = module(text, "torch")(tensor([[8, -2.9, 3.1]]).float())
    assert y.item() == pytest.approx(8 - 20 + 400, rel=1e-3)


def test_the_old_reshape_restacks_steps(backend):
    net = module("x = Input {2}; cut = Reshape (x, 1); y = Reshape (x, 4)", backend, outputs=["cut", "y"])
    x = torch.arange(12.0, device=DEVICE).reshape(6, 2)
    found = net(x=brainc.Packed(x, [4, 0, 2]))
    assert found["cut"].lengths.tolist() == [8, 0, 4] and torch.equal(samples_of(found["cut"]), x.reshape(12, 1))
    assert found["y"].lengths.tolist() == [2, 0, 1] and torch.equal(samples_of(found["y"]), x.reshape(3, 4))
    with pytest.raises(brainc.Error, match="`y` stacks 2 steps, and is given a sequence whose length is no multiple"):
        net(x=brainc.Packed(x, [3, 3]))


REFUSED = {
    "LookupTable (P (3:2), v)": "cannot cut [3] into words of 2",
    "ClassBasedCrossEntropyWithSoftmax (v, v, P (3:9), v)": "needs labels of 4 values",
    "ClassBasedCrossEntropyWithSoftmax (Input {4}, v, P (9:3), v)": "needs weights with 3 rows",
    "NCEBasedCrossEntropyWithSoftmax (v, v, P (3:9), P (9))": "cannot take labels of [3]",
    "NCEBasedCrossEntropyWithSoftmax (Input {4}, v, P (3:9), P (8))": "a bias for each of 9 words",
    "CNTK2.GetRandomSample (P (3), 4, false)": "cannot draw 4 different classes out of 3",
    "CNTK2.GetInclusionFrequency (v, 1, true)": "its weights to be the same for all samples",
    "GMMLogLikelihood (P (2), P (5), P (2), v)": "needs 2 means of 3 values each",
    "DummyCriterion (v, Input {2}, v)": "cannot take [2] for the derivative of [3]",
    "Diagonal (P (2:3))": "needs a square matrix",
    "EnvironmentInput ('isTesting')": "one of 'isTraining'",
    "v + Reshape (PastValue (3, y), 1)": "needs all steps of its input at once",
}


@pytest.mark.parametrize("expression", REFUSED)
def test_mistakes(expression):
    with pytest.raises(brainc.Error) as caught:
        parse_network(f"v = Input {{3}}; P (dims) = ParameterTensor {{dims}}; y = {expression}")
    assert REFUSED[expression] in str(caught.value)


def test_former_and_private_names():
    text = """
        x = Input {(2:1:1)}
        a = new ComputationNode { operation = 'Delay'; inputs = x; defaultHiddenActivation = 5 }
        b = new ComputationNode { operation = 'RowSlice'; inputs = x; beginIndex = 1; endIndex = 2 }
        c = _PFValue ('Future', 0, x, initialState=7) + 100 .* BS.Loop._IsWithin (PastValue, 1, x)
        d = _PoolingLayer {'average', (2:1)} (StableSigmoid (x))
        e = if _AreElementsTheSame ((2:2:3), 2) && !_AreElementsTheSame ((2:2:3), 3) then x else -x
    """
    found = module(text, "torch", outputs=list("abcde"))(x=brainc.Packed(tensor([[[[0, 0]]], [[[0, 1]]]]).float(), [2]))
    mean = (0.5 + 1 / (1 + math.exp(-1))) / 2
    expected = {"a": [5, 5, 0, 0], "b": [0, 1], "c": [100, 101, 7, 7], "d": [0.5, mean], "e": [0, 0, 0, 1]}
    for name, values in expected.items():
        assert samples_of(found[name]).flatten().tolist() == pytest.approx(values), name
