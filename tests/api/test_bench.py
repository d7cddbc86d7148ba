"""`brainc bench`."""

import re

import numpy as np
import pytest

pytest.importorskip("triton")

from support import DEVICE, cli, module

from brainc._bench import compare_times, random_minibatch
from brainc._data import Supplier

SELECT = "x = Input {64}; keep = Input {1}; y = BS.Sequences.Gather (keep, Tanh (x)); outputNodes = (y)"


@pytest.fixture
def bench(tmp_path):
    def run(text, *flags, code=0):
        (tmp_path / "net.bs").write_text(text)
        return cli("bench", tmp_path / "net.bs", *flags, code=code).output

    return run


def test_the_report_of_one_launch(bench):
    report = bench("x = Input {64}; y = Softmax (x); outputNodes = (y)", "--sequences", 5, "--length", 4)
    assert "random data: 5 sequences, 20 samples" in report
    assert re.search(r"k0_y +tiles +10,240 +128 +\d+ +0\n", report)
    assert "bytes moved: 10,240, 1.00 times the least possible (10,240)" in report
    assert "peak memory: 5,120 bytes" in report
    assert re.search(r"cold compile for sm_\d+: \d+\.\d s", report)
    assert ("us a minibatch" if DEVICE.type == "cuda" else "there is no GPU") in report


def test_given_data_decides_what_a_gather_touches(bench, tmp_path):
    arrays = {"x": np.ones((10, 64)), "keep": np.arange(10)[:, None] < 3, "x.lengths": [10], "keep.lengths": [10]}
    np.savez(tmp_path / "in.npz", **arrays)
    report = bench(SELECT, "--input", tmp_path / "in.npz")
    assert f"the least possible ({4 * (10 + 2 * 3 * 64):,})" in report


def test_gradients_library_calls_and_a_where_that_follows_a_loop(bench):
    text = """w = Input {50, sparse=true}; E = ParameterTensor {(4:50)}; H = ParameterTensor {(4:4)}
    h = Tanh (E * w + H * PastValue (4, h)); y = BS.Sequences.Gather (ReduceSum (h) > 0, h)"""
    report = bench(text, "--grad", "y", "--sequences", 2, "--length", 3)
    assert re.search(r"matmul +library +[\d,]+\n", report) and re.search(r" loop +[\d,]+ +\d+", report)


def test_too_much_random_data_is_refused(bench):
    assert "lower --sequences or --length" in bench(SELECT, "--sequences", 10**12, code=1)


def test_random_data_is_seeded_and_gives_a_where_something_to_choose():
    selection = module(SELECT, "torch")._selection
    first, again = (random_minibatch(selection, 7, 10).streams for _ in range(2))
    assert np.array_equal(first["x"].data, again["x"].data)
    assert first["x"].lengths.sum() == 70 and len(set(first["x"].lengths)) > 1
    assert set(first["keep"].data.flat) == {0, 1}


def test_both_back_ends_are_timed():
    selection = module(SELECT, "torch")._selection
    minibatch = random_minibatch(selection, 2, 2)
    supplier = Supplier(selection, minibatch, None, DEVICE, print)
    ours, theirs = compare_times(selection.graphs(supplier.feeds), *supplier.supply(minibatch), DEVICE, 1, tune=False)
    assert re.fullmatch(r"triton.*: [\d,.]+ us a minibatch, [\d,.]+ GB/s", ours)
    assert re.fullmatch(r"torch.*: [\d,.]+ us a minibatch, [\d.]+ times as long", theirs)
