"""Counts that a float cannot hold."""

import pytest
import torch
from support import evaluate, module, packed

import brainc


def test_where_loses_no_sample_to_its_allowance_for_rounding(backend):
    text = "w = Input {1}; y = BS.Sequences.Last (Where (w))"
    assert evaluate(text, backend, w=packed([2**23, 1], [1 / 3] * 6)) == [1, 3]


@pytest.mark.parametrize(("precision", "last"), [("double", 2**24 + 3), ("float", 2**24 + 4)])
def test_iteration_counts_to_the_end_of_a_long_sequence(precision, last):
    """In float, the count is the nearest number that there is."""
    text = "x = Input {1}; y = BS.Sequences.Last (BS.Loop.Iteration (x))"
    steps = brainc.Packed(torch.empty(2**24 + 3, 1), [2**24 + 3])
    assert module(text, "native", precision=precision)(x=steps)["y"].item() == last
