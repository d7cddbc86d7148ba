"""Results never depend on how `brainc run` splits its input."""

import tracemalloc

import numpy as np
import pytest
from support import cli, run_files

from brainc.driver import splitting
from brainc.dsl.reader import parse_network

LENGTHS = [0, 3, 0, 1, 4, 2, 0]
HEAD = "x = Input {2}\nc = Input {1}\np = ParameterTensor {2}\nh = x .* p\n"
REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceLogSum", "ReduceMin", "ReduceMax", "ReduceProd", "Argmin", "Argmax"]
DATA = {
    "x": np.random.default_rng(0).normal(size=(10, 2)),
    "c": np.array([[0, 0, 0, 1, 1, 0, 2, 1, 0, 0]]).T,
    "x.lengths": LENGTHS,
    "c.lengths": LENGTHS,
}
PARAMETERS = {"p": np.array([0.5, -2])}


def split_and_whole(folder, backend, text, *flags):
    flags = "--backend", backend, "--precision", "double", "--node", "y", *flags
    whole, split = (
        run_files(folder, HEAD + text, DATA, *flags, "--minibatch-size", size, params=PARAMETERS) for size in (100, 2)
    )
    assert list(split) == list(whole)
    for name, want in whole.items():
        np.testing.assert_allclose(split[name], want, rtol=1e-12, atol=1e-13, err_msg=name, strict=True)
    return split


@pytest.mark.parametrize("axis", ["batch", "all"])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reductions_over_the_batch(tmp_path, backend, reduction, axis):
    """Some minibatches keep no sample."""
    h = np.repeat(DATA["x"] * PARAMETERS["p"], DATA["c"][:, 0], 0)
    function = (
        np.logaddexp.reduce if reduction == "ReduceLogSum" else getattr(np, reduction.lower().removeprefix("reduce"))
    )
    got = split_and_whole(tmp_path, backend, f"y = {reduction} (BS.Sequences.Gather (c, h), axis='{axis}')")
    np.testing.assert_allclose(got["y"], function(h if axis == "batch" else h.reshape(-1, 1), 0), rtol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "y = h - ReduceMean (h, axis='batch')",
        "d = h - ReduceMean (h, axis='batch'); y = d / Sqrt (ReduceMean (d .* d, axis='batch'))",
        "y = ReduceMean (ReduceSum (h, axis='sequence'), axis='batch')",
        "y = ReduceMax (h, axis='batch') - ReduceMin (h, axis='all') + p",
        "y = SumElements (h) + ReduceSum (p)",
        "y = BS.Sequences.Gather (ReduceSum (h) > ReduceMean (h, axis='all'), h)",
        "y = ReduceMean (BS.Sequences.Gather (c > 5, h), axis='batch')",
        "y = PackedIndex (h, Where (c))",
        "y = PackedIndex (h, Where (c)) + 1",
        "y = GatherPacked (c * 4, h)",
        "y = ScatterPacked (h, c * 4, h)",
        "y = BS.Sequences.Scatter (c, BS.Sequences.Gather (c, h))",
        "y = BS.Sequences.Last (h + PastValue (0, h))",
        "y = p .* p",
        "y = SquareError (x, h) + ClassificationError (Hardmax (x), h)",
        "y = Tanh (h + PastValue (0, y))",
    ],
)
@pytest.mark.parametrize("flags", [(), ("--grad", "y")], ids=["values", "gradients"])
def test_networks(tmp_path, backend, text, flags):
    assert split_and_whole(tmp_path, backend, text, *flags)["y"].size


@pytest.mark.parametrize(
    "loss",
    [
        "ReduceSum (h .* h, axis='all')",
        "ReduceSum (ReduceSum (Exp (h), axis='batch'), axis='all')",
        "ReduceSum (h, axis='all') + ReduceSum (p .* p)",
        "ReduceMean (h .* h, axis='all')",
        "ReduceMax (h, axis='batch')",
        "ReduceLogSum (h, axis='all')",
        "ReduceSum (p .* p)",
        "CrossEntropyWithSoftmax (Hardmax (x), h)",
    ],
)
def test_the_gradient_of_a_loss_beside_a_reduced_output(tmp_path, backend, loss):
    text = f"loss = {loss}\ny = h - ReduceMean (h, axis='batch')"
    assert split_and_whole(tmp_path, backend, text, "--grad", "loss", "--node", "loss")["grad.p"].all()


@pytest.mark.parametrize("precision", ["half", "bfloat16"])
def test_half_types_are_not_rounded_between_minibatches(tmp_path, backend, precision):
    text = "x = Input {1}; p = ParameterTensor {1, initValue=1}; y = ReduceSum (x .* p, axis='batch')"
    x = np.array([[4096], [1], [-4096], [1]])
    flags = "--node", "y", "--grad", "y", "--precision", precision, "--backend", backend, "--minibatch-size", 2
    got = run_files(tmp_path, text, {"x": x}, *flags)
    assert got["y"] == 2 and got["grad.p"] == 2


def test_running_whole_is_announced(files):
    files(net_bs="x = Input {1}\ny = Argmax (x, axis='batch')\noutputNodes = (y)", x_csv="1\n9\n3\n")
    result = cli("run", "net.bs", "--input", "x.csv", "--minibatch-size", 1)
    assert "one minibatch, because `y`" in result.stderr and result.stdout.split()[-1] == "1"


def test_memory_does_not_follow_the_size_of_the_file(files, monkeypatch):
    """The host's arrays are NumPy's, which `tracemalloc` sees."""
    monkeypatch.setattr(splitting, "VALUE_BYTES", 2**20)
    files(net_bs="x = Input {256}\ny = x - ReduceMean (x, axis='batch')\noutputNodes = (y)", small_csv="1," * 255 + "1")
    cli("run", "net.bs", "--input", "small.csv")  # imports are not counted
    x = np.lib.format.open_memmap("x.npy", "w+", np.float32, (2**16, 256))
    x[-1] = 2**16
    x.flush()
    tracemalloc.start()
    try:
        cli("run", "net.bs", "--input", "x.npy", "-o", "y.npy", "--backend", "torch")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    y = np.load("y.npy", mmap_mode="r")
    assert peak < x.nbytes / 4 and y.shape == x.shape and (y[0, 0], y[-1, -1]) == (-1, 2**16 - 1)


@pytest.mark.parametrize(
    ("picked", "obstacle"), [("GatherPacked (i, x)", "picked"), ("BS.Sequences.Gather (i, x)", None)]
)
def test_positions_in_the_packed_minibatch_keep_it_from_being_split_into_parts(picked, obstacle):
    network = parse_network(f"x = Input {{1}}; i = Input {{1}}; picked = {picked}; c = SumElements (picked)")
    found = splitting.additivity(network, [network.find("c")]).obstacle
    assert (found and found.name) == obstacle
