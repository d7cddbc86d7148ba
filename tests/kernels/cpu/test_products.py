"""The ways with large weights, tried on small ones."""

import pytest
import torch
from native import assert_right, native, small_shares, threads, vectors_of
from support import random_inputs, values_and_gradients

from brainc.kernels.cpu.products import frames, unpacked


@pytest.fixture(autouse=True)
def all_weights_are_large(monkeypatch):
    monkeypatch.setattr(frames, "NEAR_BYTES", 0)
    monkeypatch.setattr(frames, "MOST_KEPT", 0)
    monkeypatch.setattr(frames, "LARGE_BYTES", 0)
    monkeypatch.setattr(frames, "GROUP_BYTES", 10_000)
    monkeypatch.setattr(frames, "GROUP_DEPTH", 32)
    monkeypatch.setattr(unpacked, "STRIP_BYTES", 256)


LAYER = "x = Input {71}; y = ParameterTensor {(139:71)} * x"


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("lengths", [[0], [2], [30, 0, 11], [110]], ids=["none", "unpacked", "blocks", "groups"])
def test_weights_that_are_packed_a_part_at_a_time(lengths, size):
    with vectors_of(size), small_shares(), threads(3):
        assert_right(LAYER, lengths)


def test_threads_that_outnumber_the_panels_share_the_rows():
    with vectors_of(64), small_shares(), threads(4):
        assert_right(LAYER, [110])


@pytest.mark.parametrize("most_kept", [0, 10**6])
def test_a_row_has_the_same_bits_in_blocks_as_among_many(monkeypatch, most_kept):
    monkeypatch.setattr(frames, "MOST_KEPT", most_kept)
    net, x = native(LAYER), torch.randn(110, 71, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        assert torch.equal(net(x=x)["y"][:17], net(x=x[:17])["y"])


@vectors_of(32)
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
