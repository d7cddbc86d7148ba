"""`brainc run --check-nan`."""

import os

import numpy as np
import pytest
from support import GOLDEN, cli, golden_record, run_files

from brainc.dsl.reader import parse_network
from brainc.formats.models.opening import write_model

INF, NAN = np.inf, np.nan
LARGE = {"x": [[1, 2], [3, 4], [5, 1000], [1, 1], [2, 2]], "x.lengths": [1, 4]}  # at sequence 1, sample 1


@pytest.fixture
def refused(files, backend):
    """The report for a network whose first line declares `x`, and whose output is `y`."""

    def run(text, inputs, *flags):
        files(net_bs=f"{text}\noutputNodes = (y)")
        np.savez("in.npz", **inputs)
        flags = ("--input", "in.npz", "--check-nan", "--backend", backend, "-o", "out.npz", *flags)
        report = cli("run", "net.bs", *flags, code=1).stderr
        assert not {name for name in os.listdir() if name.startswith(("out", "."))}
        return report[report.index("error: ") :]

    return run


@pytest.mark.parametrize("size", [1, 100])
def test_the_node_its_place_and_its_operands(refused, size):
    report = refused("x = Input {2}\nbig = Exp (x)\nd = big - 2 * big\ny = Tanh (d)", LARGE, "--minibatch-size", size)
    assert report.startswith("error: `d` (-) makes the first NaN, at sequence 1, sample 1, element 1\n --> net.bs:3:9")
    assert "Minus is given `big` = inf and `2 * big` = inf" in report
    assert "the first node with an infinite value is `big`, at sequence 1, sample 1" in report


def test_the_node_does_not_depend_on_the_minibatches(refused):
    text = "x = Input {1}; a = Exp (x) .* 0; y = a + Exp (-x) .* 0"
    reports = {refused(text, {"x": [[-1000], [1], [1000]]}, "--minibatch-size", size) for size in (1, 3)}
    assert len(reports) == 1 and "`a` (.*) makes the first NaN, at sequence 2" in reports.pop()


def test_operands_are_broadcast_to_the_element(refused):
    text = "x = Input {(2:3)}\ntop = ReduceMax (ReduceMax (x, axis=2), axis='sequence')\ny = x - top"
    x = np.arange(18.0).reshape(3, 3, 2)
    x[2, 2, 1] = INF
    report = refused(text, {"x": x, "x.lengths": [1, 2]})
    assert "at sequence 1, sample 1, element (1:2)" in report and "`x` = inf and `top` = inf" in report


def test_an_input_is_named_by_its_id_in_the_file(files, backend):
    files(net_bs="x = Input {2}; y = Tanh (x); outputNodes = (y)", in_ctf="7 |x 1 2\n3 |x 1 2\n3 |x 4 nan\n")
    report = cli("run", "net.bs", "--input", "in.ctf", "--check-nan", "--backend", backend, code=1)
    assert "the input `x` holds a NaN, at sequence 3, sample 1, element 1" in report.stderr and not report.stdout


def test_a_parameter(refused):
    np.savez("given.npz", W=[[0, 0, 0], [0, 0, NAN]])
    report = refused("x = Input {2}; W = ParameterTensor {(3:2)}; y = W * x", LARGE, "--params", "given.npz")
    assert "the parameter `W` holds a NaN, at element (2:1)" in report


def test_a_nan_that_reaches_no_output(refused):
    report = refused("x = Input {2}; bad = Exp (x) .* 0; y = BS.Boolean.If (x > 100, x, bad)", LARGE)
    assert "`bad` (.*) makes the first NaN" in report and "it goes no further" in report


@pytest.mark.parametrize(("delay", "sample"), [("PastValue", 1), ("FutureValue", 3)])
def test_a_loop_is_searched_in_its_own_direction(refused, delay, sample):
    text = f"x = Input {{1}}; big = Exp ({delay} (1, y) + x); none = big - big; y = Tanh (none)"
    report = refused(text, {"x": [[1], [1], [1000], [1], [1000], [1]], "x.lengths": [1, 5]})
    assert f"`none` (-) makes the first NaN, at sequence 1, sample {sample}\n" in report
    assert f"infinite value is `big`, at sequence 1, sample {sample}\n" in report


def test_a_library_layer_is_shown_at_the_users_call(refused):
    report = refused("x = Input {2}\nNorm (z) = LayerNormalizationLayer {} (z)\ny = Norm (Exp (x))", LARGE)
    assert "(LayerNormalizationLayer) makes the first NaN" in report and "--> net.bs:2:12" in report
    assert "in this call of `Norm`" in report and "Minus is given" in report


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("m = ReduceMean (Exp (x), axis='batch'); y = m .* 0", [1, 1000], "`y` (.*) makes"),
        ("n = Exp (x) .* 0; m = ReduceMean (n, axis='batch'); y = x - m", [1, 1000], "`n` (.*) makes"),
        ("m = ReduceSum (x, axis='batch'); y = x - m", [INF, -INF], "`m` (ReduceSum) makes"),
        ("y = x - Mean (x)", [1, NAN], "the input `x` holds"),
    ],
)
def test_reductions_over_several_minibatches(refused, text, x, expected):
    assert expected in refused(f"x = Input {{1}}; {text}", {"x": np.array(x)[:, None]}, "--minibatch-size", 1)


def test_the_mean_of_nothing(refused):
    text = "x = Input {1}; k = BS.Sequences.Gather (x > 2, x); y = ReduceMean (k, axis='sequence')"
    report = refused(text, {"x": [[3], [1]]})
    assert "makes the first NaN, at sequence 1\n" in report and "`k` with no values" in report


def test_a_nan_is_named_before_the_bad_index_that_it_becomes(refused):
    text = "x = Input {1}; i = Exp (x) .* 0 + (x < 0); y = GatherPacked (PackedIndex (x, i), x)"
    assert "(.*) makes the first NaN, at sequence 1" in refused(text, {"x": [[3], [1000]]})
    assert "NaN" not in refused(text, {"x": [[3], [-1]]})


@pytest.mark.parametrize("declared", ["SparseInput {9}", "Input {9}"])
def test_sparse_inputs(refused, declared):
    text = f"x = {declared}; W = ParameterTensor {{(2:9), initValue=0}}; y = W * x"
    x = {"x.indptr": [0, 1, 1, 3], "x.indices": [1, 2, 7]}
    assert "`x` holds a NaN, at sequence 2, sample 0, element 7" in refused(text, x | {"x.values": [1, 1, NAN]})
    assert "18 values that are all 0 and `x` = (1 inf)" in refused(text, x | {"x.values": [1, 1, INF]})


def test_half_precision_overflows(refused):
    text = "x = Input {2}; z = ParameterTensor {(2:2), initValue=100} * x; y = Softmax (z)"
    report = refused(text, LARGE, "--precision", "half")
    assert "`y` (Softmax) makes" in report and "infinite value is `z`" in report and "ends at 65504" in report


def test_a_gradient_is_followed_past_the_nans_that_guards_discard(refused):
    text = """x = Input {1}; w = ParameterTensor {1, initValue=0}
    scaled = w .* x
    steep = Asin (scaled + (x > 5))
    y = Sqrt (-x) + Log (x - x) + Reciprocal (x - x) + steep"""
    report = refused(text, {"x": [[1], [2], [7]], "x.lengths": [1, 2]}, "--grad", "y", "--minibatch-size", 1)
    assert "the gradient through `scaled` (.*) makes the first NaN, at sequence 1, sample 1\n" in report
    assert "computes inf * 0" in report and "`w` = 0 and `x` = 7" in report
    assert "becomes infinite at `steep` (Asin)" in report and "but `grad.x` is" in report


@pytest.mark.parametrize(("delay", "sample"), [("PastValue", 3), ("FutureValue", 1)])
def test_a_gradient_is_followed_into_its_loop(refused, delay, sample):
    text = f"x = Input {{1}}; kept = {delay} (1, y) .* 0; y = Asin (kept + x)"
    report = refused(text, {"x": [[0.5], [1], [0.5], [1], [0.5]], "x.lengths": [5]}, "--grad", "y")
    assert f"the gradient through `kept` (.*) makes the first NaN, at sequence 0, sample {sample}\n" in report


@pytest.mark.parametrize(("size", "expected"), [(1, "`grad.w` holds a NaN"), (2, "infinities of both signs")])
def test_a_gradient_that_is_summed_over_samples(refused, size, expected):
    text = "x = Input {1}; w = ParameterTensor {1, initValue=1}; y = w .* x"
    assert expected in refused(text, {"x": [[INF], [-INF]]}, "--grad", "y", "--minibatch-size", size)


PAIRS = "x = Input {1}; before = PastValue (1, y, defaultHiddenActivation=0)\n"
APART = {"x": [[0], [0], [1], [1.5], [3]], "x.lengths": [2, 3]}


def test_a_node_on_pairs_is_found_with_its_query(refused):
    text = PAIRS + "angle = Asin (x - Across (x, x, causal=true)); y = ReduceSum (angle, axis='across')"
    report = refused(text, APART)
    assert "`angle` (Asin) makes the first NaN, at sequence 1, sample 2\n" in report and "is their query" in report


def test_pairs_in_a_recurrence_are_found_by_their_reduction(refused):
    text = PAIRS + "y = ReduceSum (Asin (0 .* before + x - Across (x, x, causal=true)), axis='across')"
    report = refused(text, APART)
    assert "`y` (ReduceSum) makes the first NaN, at sequence 1, sample 2\n" in report and "any node on the" in report


def test_a_gradient_is_followed_onto_pairs(refused):
    text = PAIRS + "flat = (x .* Across (x, x)) .* 0; y = ReduceSum (Asin (flat + (x > 2)), axis='across')"
    report = refused(text, APART, "--grad", "y")
    assert "the gradient through `flat` (.*) makes the first NaN, at sequence 1, sample 2\n" in report


def test_a_models_names_cannot_steer_a_terminal(files):
    network = parse_network("x = Input {2}; y = Exp (x) .* 0; outputNodes = (y)")
    network.find("y").name = "\x1b[2J[red]"
    write_model("net.model", network, {})
    np.savez("in.npz", **LARGE)
    report = cli("run", "net.model", "--input", "in.npz", "--check-nan", code=1).stderr
    assert r"`\x1b[2J[red]` (ElementTimes) makes the first NaN" in report and "\x1b" not in report


def plain_and_checked(case, folder, backend):
    text, record = golden_record(case)
    flags = ["--backend", backend, *(["--grad", record["grad"]] if record.get("grad") else [])]
    plain = run_files(folder, text, record["inputs"], *flags, params=record.get("params"))
    if any(np.isnan(x).any() for x in plain.values()):
        with pytest.raises(AssertionError, match="NaN"):
            run_files(folder, text, record["inputs"], *flags, "--check-nan", params=record.get("params"))
        return
    checked = run_files(folder, text, record["inputs"], *flags, "--check-nan", params=record.get("params"))
    assert plain.keys() == checked.keys() and all(np.array_equal(plain[name], checked[name]) for name in plain)


@pytest.mark.parametrize("case", GOLDEN[::3], ids=lambda case: case.stem)
def test_without_a_nan_the_results_are_those_of_a_plain_run(case, tmp_path):
    plain_and_checked(case, tmp_path, "torch")


def test_nor_do_the_kernels_results_change(tmp_path):
    pytest.importorskip("triton")
    plain_and_checked(GOLDEN[0].with_name("seq-attention-pool.json"), tmp_path, "triton")
