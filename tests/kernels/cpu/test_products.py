"""The ways with large weights, tried on small ones."""

import pytest
import torch
from native import assert_right, native, small_shares, threads, vectors_of
from support import random_inputs, values_and_gradients

from brainc.kernels.cpu.products import frames, operands


@pytest.fixture(autouse=True)
def all_weights_are_large(monkeypatch):
    monkeypatch.setattr(frames, "MOST_KEPT", 0)
    monkeypatch.setattr(frames, "LARGE_BYTES", 0)
    monkeypatch.setattr(operands, "GROUP_BYTES", 20_000)


@pytest.mark.parametrize("lengths", [[0], [2], [50, 0, 11]])
def test_weights_that_are_packed_a_group_at_a_time(lengths):
    with small_shares(), threads(3):
        assert_right("x = Input {71}; y = ParameterTensor {(139:71)} * x", lengths)


@vectors_of(32)  # with wider ones it always packs
def test_a_loop_has_the_same_bits_whether_or_not_it_packs():
    text = "x = Input {5}; y = RecurrentLSTMLayer {37} (x)"
    with threads(1):
        assert_right(text, [9])
    net, results = native(text), []
    inputs = random_inputs(net, [9])
    for count in (1, 2):
        with threads(count):
            results.append(values_and_gradients(net, inputs))
    assert all(torch.equal(results[0][name], results[1][name]) for name in results[0])
