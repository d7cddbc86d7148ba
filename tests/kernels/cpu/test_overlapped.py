"""A row's last pass, made while the next row is computed."""

import pytest
import torch
from native import assert_right, native, small_shares, threads

from brainc.kernels.cpu.overlapped import OverlappedRows

NETWORKS = {
    "softmax": "y = Softmax (x)",
    "logarithm": "y = LogSoftmax (x)",
    "a gain and another input": "y = Softmax (x) .* ParameterTensor {300} + Input {300} .* ReduceMean (x)",
    "joined": "y = Softmax (Splice (Tanh (Slice (0, 131, x)) : Slice (131, 300, x)))",
    "twice": "y = Softmax (3 * Softmax (x))",
    "kept from the first pass": "t = Tanh (x); y = Softmax (t) + t",
}


@pytest.fixture
def overlaps(monkeypatch):
    seen, emit = [], OverlappedRows.emit_rows
    monkeypatch.setattr(OverlappedRows, "emit_rows", lambda *arguments: seen.append(emit(*arguments)))
    return seen


@pytest.mark.parametrize("name", NETWORKS)
def test_values_with_no_one_and_several_rows_for_a_thread(name, overlaps):
    for lengths in [0], [2], [6, 0, 5]:
        with small_shares(), threads(3):
            assert_right(f"x = Input {{300}}; {NETWORKS[name]}", lengths)
    assert bool(overlaps) == (name != "kept from the first pass")


@pytest.mark.parametrize("precision", ["float", "half"])
def test_a_row_has_the_same_bits_alone_as_beside_a_nan(precision, overlaps):
    net = native("x = Input {600}; y = Softmax (x)", precision=precision)
    x = torch.randn(4, 600, generator=torch.Generator().manual_seed(0))
    x[2, 7] = torch.nan
    with torch.no_grad():
        y = net(x=x)["y"]
        assert all(torch.equal(y[row], net(x=x[row : row + 1])["y"][0]) for row in (0, 1, 3))
    assert y[2].isnan().all() and overlaps
