"""Sweeps over many blocks of sequences."""

import pytest
import torch
from native import assert_right, forms, native, small_shares, threads
from support import random_inputs

import brainc

LENGTHS = [0, 3, 0, 0, 90, 1, 1, 2, 7, 0, 11, 5, 1, 0]
START = """
x = Input {6}; g = ParameterTensor {6, init='uniform1'}; W = ParameterTensor {(6:6), init='uniform1'}
h = Exp (g .* x - ReduceLogSum (g .* x, axis='sequence'))
c = Slice (0, 1, x) > 0
centred (v) = v - ReduceMean (v, axis='sequence')
"""
SWEPT = {
    "ends": "y = centred (h .* BS.Sequences.First (h) + Sin (BS.Sequences.Last (h)))",
    "shifts": "y = centred (PastValue (6, h, timeStep=2) .* FutureValue (6, h))",
    "time slices": "y = centred (Slice (1, 0, h, axis=-1)) + ReduceSum (Slice (-1, 0, h, axis=-1), axis='sequence')",
    "where": "k = BS.Sequences.Gather (c, h); y = centred (k) .* ReduceSum (h, axis='sequence')",
    "scattered back": "y = centred (h + BS.Sequences.Scatter (c, centred (BS.Sequences.Gather (c, h))))",
    "batch": "y = centred (h) .* ReduceLogSum (Sin (h), axis='batch') + ReduceMax (h .* x, axis='batch')",
    "products": "y = W * Tanh (ReduceSum (Tanh (W * h) .* h, axis='sequence'))",
    "scan": "s = h .* PastValue (6, s) + x; y = centred (s)",
}


@pytest.mark.parametrize("name", SWEPT)
def test_blocks_give_what_the_whole_gives(name):
    lengths = [n + 1 for n in LENGTHS] if name == "time slices" else LENGTHS
    with small_shares(), threads(3):
        assert "sweep" in forms(assert_right(START + SWEPT[name], lengths))


def test_blocks_of_their_real_size_around_one_very_long_sequence():
    with threads(2):
        assert "sweep" in forms(assert_right(START + SWEPT["products"], [*LENGTHS * 20, 20_000, *LENGTHS * 20]))


@pytest.mark.parametrize("lengths", [[], [0], [0] * 300, [200]])
def test_no_rows_or_one_sequence(lengths):
    with small_shares(), threads(3):
        assert "sweep" in forms(assert_right(START + SWEPT["products"], lengths))


def test_a_gather_from_other_sequences_waits_for_all_of_them():
    text, rows = f"{START} i = Input {{1}}; y = centred (GatherPacked (i, centred (h)) + h)", sum(LENGTHS)
    backwards = brainc.Packed(torch.arange(rows - 1, -1, -1, dtype=torch.float64)[:, None], LENGTHS)
    with small_shares(), threads(3):
        assert "sweep" in forms(assert_right(text, LENGTHS, inputs={"i": backwards}))


def test_a_sequence_has_the_same_bits_in_any_minibatch():
    with small_shares(), torch.no_grad():
        net = native(START + SWEPT["products"])
        x = random_inputs(net, LENGTHS)["x"]
        alone = [net(x=brainc.Packed(piece, [len(piece)]))["y"] for piece in x.values.split(LENGTHS)]
        assert torch.equal(net(x=x)["y"], torch.cat(alone))


def test_negative_samples_come_from_other_sequences():
    text = f"{START} y = centred (CosDistanceWithNegativeSamples (x, centred (h) + 1, Constant (4), Constant (1)))"
    with small_shares(), threads(3):
        assert "sweep" in forms(assert_right(text, LENGTHS))
