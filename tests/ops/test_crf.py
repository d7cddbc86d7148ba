"""The conditional random field, against a list of all labellings."""

import math
from itertools import product

import torch
from support import DEVICE, module
from torch.nn import functional

import brainc

from .comparing import assert_computes, by_sequence, randn

LENGTHS = [4, 0, 1, 5, 2]
LABELS = torch.tensor([1, 2, 0, 0, 2, 1, 1, 0, 2, 2, 1, 0], device=DEVICE)


def parameters():
    """Each forbids one choice."""
    moves, start, end = randn(3, 3, seed=1), randn(3, seed=2), randn(3, seed=3)
    moves[0, 1] = start[0] = end[1] = -math.inf  # an array has (from, to)
    return {"T": moves, "start": start, "end": end}


def scores_of(paths, x, T, start, end):
    emitted = x[torch.arange(len(x)), paths].sum(-1)
    return emitted + T[paths[..., :-1], paths[..., 1:]].sum(-1) + start[paths[..., 0]] + end[paths[..., -1]]


def all_paths(x):
    return torch.tensor(list(product(range(3), repeat=len(x))), device=DEVICE)


def test_the_loss_and_its_gradients(backend):
    def reference(x, c, **field):
        def loss(x, labels):
            if not len(x):
                return x.new_zeros(1)
            return (scores_of(all_paths(x), x, **field).logsumexp(0) - scores_of(labels, x, **field))[None]

        return by_sequence(loss, LENGTHS)(x, LABELS)

    call = "CRFLoss (OneHot (c, 3), x, T, start=start, end=end, axis='sequence')"
    inputs = {"x": 2 * randn(12, 3), "c": LABELS[:, None].double()}
    assert_computes(call, reference, backend, inputs=inputs, params=parameters(), lengths=LENGTHS)


def test_viterbi_finds_the_best_labelling(backend):
    def reference(x, **field):
        best = [all_paths(s)[scores_of(all_paths(s), s, **field).argmax()] for s in x.split(LENGTHS) if len(s)]
        return functional.one_hot(torch.cat(best), 3).double()

    call, inputs = "Viterbi (x, T, start=start, end=end)", {"x": randn(12, 3)}
    assert_computes(call, reference, backend, inputs=inputs, params=parameters(), lengths=LENGTHS)


def test_of_tied_labellings_viterbi_gives_one_whole():
    net = module("x = Input {2}; y = Viterbi (x, ConstantFromString ('0 1\n1 0'))", "torch")
    path = net(x=brainc.Packed(torch.zeros(5, 2, device=DEVICE), [5]))["y"].values.argmax(1)
    assert path.diff().abs().eq(1).all()


def test_a_new_layer_treats_steps_apart_and_keeps_its_digits_in_a_long_sequence():
    text = "x = Input {3}; crf = CRFLayer {3}; best = crf.Decode (x); y = crf.Loss (best, x)"
    net, x = module(text, "auto"), (randn(3000, 3) + 100).float().requires_grad_()
    got = net(x=brainc.Packed(x, [3000]))["y"]
    want = functional.cross_entropy(x, x.argmax(1), reduction="sum")
    assert dict(net.named_parameters()).keys() == {"crf.transitions", "crf.start", "crf.end"}
    torch.testing.assert_close(got.squeeze(), want, rtol=1e-5, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y, x)[0] for y in (got, want)), rtol=0, atol=1e-4)
