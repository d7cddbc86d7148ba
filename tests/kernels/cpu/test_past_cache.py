"""Large results are written straight to memory, and have the same bits as those that are not."""

import pytest
import torch
from native import native, threads
from support import random_inputs, values_and_gradients

from brainc.kernels.cpu import past_cache
from brainc.kernels.cpu.machine import host
from brainc.runtime.native import steps

pytestmark = pytest.mark.skipif(not host().writes_past_cache, reason="this processor has no such stores")


@pytest.mark.parametrize(
    ("text", "precision"),
    [
        ("x = Input {80}; y = Softmax (x)", "float"),
        ("x = Input {48}; y = x - ReduceMean (x, axis='sequence')", "double"),
        ("x = Input {96}; y = Tanh (x)", "bfloat16"),
        (
            "x = Input {64}; y = Splice (Slice (0, 3, x) : -x : Slice (0, 13, x))",
            "float",
        ),  # vectors that start anywhere
    ],
)
def test_the_same_bits_as_through_the_cache(text, precision, monkeypatch):
    texts, build = [], steps.function_of
    monkeypatch.setattr(steps, "function_of", lambda text: texts.append(text) or build(text))
    inputs, results = random_inputs(native(text, precision=precision), [700, 0, 301, 5]), []
    for least in (2**60, 0):
        monkeypatch.setattr(past_cache, "LEAST_BYTES", least)
        with threads(2):
            results.append(values_and_gradients(native(text, precision=precision), inputs))
        assert any("sfence" in text for text in texts) == (least == 0)
    assert all(torch.equal(results[0][name], results[1][name]) for name in results[0])
