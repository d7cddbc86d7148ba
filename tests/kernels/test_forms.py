"""Each way of dividing work among programs, at sizes where it matters."""

import math

import pytest
import torch
from support import (
    DEVICE,
    as_lists,
    assert_back_ends_agree,
    evaluate,
    gpu_launch_shapes,
    module,
    packed,
    plan,
    random_inputs,
)

import brainc

pytest.importorskip("triton")
REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceLogSum", "ReduceMin", "ReduceMax", "ReduceProd", "Argmin", "Argmax"]


def every_reduction(shape, axis):
    lines = [f"y{i} = {name} (x, axis={axis})" for i, name in enumerate(REDUCTIONS)]
    lines[5] = lines[5].replace("(x,", "(1 + 0.001 .* x,")
    return "\n".join([f"x = Input {{{shape}}}", *lines]), [f"y{i}" for i in range(len(lines))]


@pytest.mark.parametrize(
    ("shape", "axis", "lengths", "form"),
    [
        ("1", 1, [3], "tiles"),
        ("1025", 1, [3], "tiles"),
        ("8193", 1, [2], "tiles"),
        ("(9:1100)", 2, [2], "tiles"),
        ("(3:5:7)", "(1:3)", [70], "tiles"),
        ("70001", 1, [2], "long rows"),
        ("130", "'batch'", [330], "batch"),
        ("3", "'all'", [9000], "batch"),
        ("130", "'sequence'", [2, 0, 300, 1, 33], "sequences"),
        ("1", "'sequence'", [1] * 40 + [700] + [3] * 9, "sequences"),
    ],
)
def test_reductions_with_many_programs(shape, axis, lengths, form):
    text, outputs = every_reduction(shape, axis)
    outputs = outputs[2::5] if sum(lengths) > 100 or form == "long rows" else outputs  # logsum and argmax
    assert form in {step.group.form for step in plan(f"{text}\ny = y2").steps}
    with gpu_launch_shapes():
        assert_back_ends_agree(text, lengths, precision="double", outputs=outputs)


def test_rows_of_ten_million():
    x = torch.linspace(-3, 3, 10_000_000, device=DEVICE)[None].clone()
    x[0, [7_654_321, 9_999_999]] = 9
    net = module(
        "x = Input {10000000}; a = ReduceLogSum (x); b = Argmax (x); c = ReduceMean (Abs (x))",
        "triton",
        outputs=list("abc"),
    )
    found = {name: y.item() for name, y in net(x=x).items()}
    assert found["b"] == 7_654_321
    assert (found["a"], found["c"]) == pytest.approx(
        (x.double().logsumexp(1).item(), x.double().abs().mean().item()), rel=1e-6
    )


@pytest.mark.parametrize("size", [5, 9000, 66000])
def test_softmax_is_accurate_for_large_logits_whatever_the_row_length(size, backend):
    x = 1e6 + torch.randn(2, size, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    results = module(f"x = Input {{{size}}}; y = Softmax (x); z = LogSoftmax (x)", backend, outputs=["y", "z"])(x=x)
    torch.testing.assert_close(results["y"].double(), x.double().softmax(1), rtol=1e-5, atol=0)
    torch.testing.assert_close(results["z"].double(), x.double().log_softmax(1), rtol=1e-5, atol=0)


@pytest.mark.parametrize("size", [1000, 9000, 66000])
def test_layer_norm_on_chip_walked_and_split(size):
    text = f"x = Input {{{size}}}; gain = ParameterTensor {{{size}}}"
    text += "; d = x - ReduceMean (x); y = d / Sqrt (ReduceMean (d .* d)) .* gain"
    assert_back_ends_agree(text, [3])


@pytest.mark.parametrize("axis", ["sequence", "batch"])
@pytest.mark.parametrize("score", ["30 .* ReduceSum (x)", "Log (ReLU (Sin (x))) - 1e308 .* (x > 1) .* 10"])
def test_attention_pooling_reads_its_input_once(score, axis):
    text = (
        f"x = Input {{6}}; s = {score}; y = ReduceSum (Exp (s - ReduceLogSum (s, axis='{axis}')) .* x, axis='{axis}')"
    )
    assert len(plan(text).steps) == 1
    ours, reference = (module(text, backend, precision="double") for backend in ("triton", "torch"))
    x = random_inputs(ours, [3, 0, 100, 1, 1, 1])["x"]
    with gpu_launch_shapes(), torch.no_grad():
        torch.testing.assert_close(ours(x=x)["y"], reference(x=x)["y"], equal_nan=True)


def test_shared_reductions_give_the_same_bits_every_time():
    net = module("x = Input {5}; y = ReduceSum (x, axis='batch')", "triton")
    x = torch.randn(9000, 5, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    with gpu_launch_shapes():
        first, second = net(x=x)["y"], net(x=x)["y"]
    assert torch.equal(first, second)
    torch.testing.assert_close(first.double(), x.double().sum(0), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("precision", ["half", "bfloat16"])
def test_half_types_accumulate_in_float(precision, backend):
    net = module("x = Input {2}; y = ReduceMean (x, axis='batch')", backend, precision=precision)
    assert net(x=torch.full((70000, 2), 3.0, device=DEVICE, dtype=net._brainc_like.dtype))["y"].tolist() == [3, 3]


@pytest.mark.parametrize("precision", ["half", "bfloat16"])
@pytest.mark.parametrize(
    "expression",
    ["Softmax (W * x) + Tanh (E * word)", "Tanh (W * Splice ((Slice (0, 3, x) : Slice (0, 3, PastValue (6, y)))) + x)"],
)
def test_half_types_follow_double(expression, precision):
    text = "x = Input {6}; word = Input {9, sparse=true}; W = ParameterTensor {(6:6)}; E = ParameterTensor {(6:9)}"
    assert_back_ends_agree(f"{text}\ny = {expression}", [4, 2], precision=precision)


def where_by_the_rule(weights, epsilon):
    total, emitted = 0.0, []
    for step, weight in enumerate(weights):
        total += weight
        while len(emitted) < total * (1 - epsilon):
            emitted.append(step)
    return emitted


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_where_follows_its_rule_across_blocks(dtype, backend):
    sequences = [[0.1] * 150, [], [2, -1, 0.5, 1, math.nan, 1], [-1, 1, 3], [1 / 3] * 140 + [7]]
    given = packed(*sequences, dtype=dtype)
    want = [where_by_the_rule(torch.tensor(s, dtype=dtype).tolist(), torch.finfo(dtype).eps) for s in sequences]
    net = module("c = Input {1}; y = Where (c)", backend).to(dtype)
    with gpu_launch_shapes():
        assert as_lists(net(c=given)["y"]) == want


@pytest.mark.parametrize("weight", [3e9, 1e30, math.inf])
def test_where_refuses_to_make_absurdly_many_samples(weight, backend):
    with pytest.raises(brainc.Error, match="too many samples"):
        evaluate("c = Input {1}; y = Where (c)", backend, c=packed([1, weight]))


@pytest.mark.parametrize("index", [-1, -0.5, 2, math.nan, 1e30])
@pytest.mark.parametrize(
    "expression",
    [
        "GatherPacked (PackedIndex (x, i), x)",
        "ScatterPacked (x, PackedIndex (x, i), x)",
        "GatherPacked (i, ParameterTensor {(3:2)})",
    ],
)
def test_a_bad_index_is_reported_and_the_next_call_is_sound(expression, index, backend):
    net = module(f"x = Input {{1}}; i = Input {{1}}\ny = {expression}", backend)
    x = packed([1, 2], [3, 4, 5])
    with pytest.raises(brainc.Error, match="out of range"):
        net(x=x, i=packed([0, index], [0, 0, 1]))
    assert net(x=x, i=packed([0, 1], [0, 0, 1]))["y"].values.isfinite().all()
