"""The two frames of passes over pairs. `tests/ops/test_pairs.py` has what they compute, with values worked by hand."""

import math
import os
import re
from collections import Counter

import pytest
import torch
from compiling import assert_accepted
from fake_capture import replaying
from ops.test_pairs import EXPRESSIONS, PRELUDE, assert_agrees_with_torch, attention
from support import DEVICE, gpu_launch_shapes, module, plan, random_inputs, values_and_gradients

from brainc.kernels.triton.emit import emit_plan
from brainc.lowering.schedule.groups import Form

pytest.importorskip("triton")
interpreted = pytest.mark.skipif(DEVICE.type == "cuda", reason="watches the interpreter")

ALWAYS = ("additive scores",)
NEAREST = """source = DynamicAxis (); q = Input {70}; k = Input {70, dynamicAxis=source}
d = q - Across (k, q); y = ReduceMin (ReduceSum (d .* d), axis='across')"""
BEST_MATCH = """source = DynamicAxis (); q = Input {70}; k = Input {70, dynamicAxis=source}
y = ReduceMax (ReduceSum (q .* Across (k, q)), axis='across')"""


def kernels_of(text, grad="y", precision="float"):
    return [kernel for kernel in emit_plan(plan(text, grad, precision)).values() if kernel.geometry.form is Form.PAIRS]


def count_within(addresses, tensor):
    return addresses.size * (0 <= int(addresses.min()) - tensor.data_ptr() < tensor.nbytes)


def only_if(wanted):
    if not wanted:
        pytest.skip("only with --thorough")


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name, thorough):
    only_if(thorough or name in ALWAYS)
    text = f"{PRELUDE}y = {EXPRESSIONS[name]}"
    assert_agrees_with_torch(text, "triton", "float" if "loop" in name else "double", ([3, 0, 4], [2, 1, 14]))
    if name == "a network on each pair":
        assert_accepted(plan(text, "y"), "sm_90")


@pytest.mark.parametrize(
    ("precision", "longest", "options"),
    [
        ("float", 130, {"size": 5, "width": 3, "causal": True}),
        ("bfloat16", 140, {"size": 20, "width": 17, "window": 70, "cross": True}),
        (
            "double",
            14,
            {"size": 70, "width": 67, "causal": True, "window": 9, "cross": True},
        ),  # in pieces, and in tiles
    ],
)
def test_attention_in_a_gpus_tiles(precision, longest, options, thorough):
    only_if(thorough or precision != "bfloat16")
    text, lengths = attention(heads=1, **options), ([3, 0, longest, 1, 7], [20, 3, longest - 10, 0, 9])
    with gpu_launch_shapes():
        assert_agrees_with_torch(text, "triton", precision, lengths)
    assert_accepted(plan(text, "y" if thorough else None, precision), "sm_90")


@interpreted
@pytest.mark.parametrize(
    ("score", "keys"), [("ReduceSum (q .* Across (k, q))", 1200), ("ReduceSum (Tanh (q + Across (k, q)))", 150)]
)
def test_programs_share_the_keys_of_a_single_query(score, keys):
    text = f"""source = DynamicAxis (); q = Input {{16}}; k = Input {{16, dynamicAxis=source}}; s = {score}
        attended = ReduceSum (Softmax (s, axis='across') .* Across (k, q), axis='across')
        y = Splice (attended : Argmax (s, axis='across'))"""
    inputs, read = random_inputs(module(text, "torch"), [1]), Counter()
    inputs["k"] = random_inputs(module(text, "torch"), [keys], seed=1)["k"]

    def observe(program, kind, argument, addresses):
        read[program[1]] += count_within(addresses, inputs["k"].values)

    with gpu_launch_shapes(observe), torch.no_grad():
        got, want = (module(text, backend)(**inputs)["y"].values for backend in ("triton", "torch"))
    torch.testing.assert_close(got, want, rtol=2e-5, atol=2e-5)
    assert len(read) > 8  # so they merge in two levels
    assert max(read.values()) < read.total() / 4


@interpreted
@pytest.mark.parametrize(("options", "lengths"), [({"window": 8}, [256]), ({}, [8] * 32)])
def test_keys_outside_a_window_or_a_sequence_are_not_read(options, lengths):
    net, read = module(attention(16, 16, 1, **options), "triton"), Counter()
    inputs = random_inputs(net, lengths)
    keys = inputs["k"].values

    def observe(program, kind, argument, addresses):
        read["k"] += count_within(addresses, keys)

    with gpu_launch_shapes(observe), torch.no_grad():
        net(**inputs)
    assert keys.numel() <= read["k"] <= 1.25 * keys.numel()


@pytest.mark.parametrize("text", [NEAREST, BEST_MATCH], ids=["nearest", "best match"])
def test_the_gradient_of_an_extreme_finds_it_again(text):
    """The three passes have tiles of different shapes, and one has them transposed."""
    assert_agrees_with_torch(text, "triton", "float", ([9, 2], [3, 21]))
    assert all("in_order(" in kernel.function for kernel in kernels_of(text))
    assert_accepted(plan(text), "sm_90")


def test_a_nan_spoils_no_other_sequence_forward_or_backward():
    net = module(attention(causal=True), "triton")
    inputs = random_inputs(net, [3, 2, 4])
    clean = values_and_gradients(net, inputs)
    with torch.no_grad():
        for name, x in zip("qkv", (math.nan, math.inf, -math.inf), strict=True):
            inputs[name].values[3] = x
    others = [0, 1, 2, 5, 6, 7, 8]
    for name, got in values_and_gradients(net, inputs).items():
        torch.testing.assert_close(got[others], clean[name][others])
        assert got[3].isnan().all()


def test_one_graph_serves_other_lengths(thorough):
    only_if(thorough)
    text = attention(heads=1, causal=True, cross=True)
    with replaying(always=True) as counts:
        net, reference = module(text, "triton"), module(text, "torch")
        for queries, keys in [([5, 9], [20, 1]), ([5, 9], [20, 1]), ([1, 0, 3], [2, 9, 7])]:
            inputs = random_inputs(net, keys) | {"q": random_inputs(net, queries, seed=1)["q"]}
            torch.testing.assert_close(*(values_and_gradients(each, inputs) for each in (net, reference)))
    assert counts == {"recorded": 2, "replayed": 4}


@pytest.mark.parametrize(("queries", "keys"), [([], []), ([0], [3]), ([2], [0])])
def test_no_pairs(queries, keys):
    assert_agrees_with_torch(attention(heads=1, cross=True), "triton", "float", (queries, keys))


def _pattern(size, options="", *, axis="", bias=""):
    return f"""source = DynamicAxis ()
q = Input {{({size}:8)}}; k = Input {{({size}:8){axis}}}; v = Input {{({size}:8){axis}}}
Seen (x) = Across (x, q{options})
score = ReduceSum (q .* Seen (k), axis=1) * 0.125 {bias}
y = ReduceSum (Softmax (score, axis='across') .* Seen (v), axis='across')"""


BIAS = "- ParameterTensor {(1:8)} .* (time - Seen (time)); time = BS.Loop.Iteration (q)"
PATTERNS = {
    "plain": _pattern,
    "causal": lambda size: _pattern(size, ", causal=true"),
    "windowed": lambda size: _pattern(size, ", window=128"),
    "cross": lambda size: _pattern(size, axis=", dynamicAxis=source"),
    "biased": lambda size: _pattern(size, ", causal=true", bias=BIAS),
}


@pytest.mark.parametrize("pattern", ["plain", "causal", "windowed", "cross"])
def test_attention_is_one_launch_forward_and_three_backward(pattern):
    text = PATTERNS[pattern](128)
    assert [step.group.form for step in plan(text, precision="bfloat16").steps] == [Form.PAIRS]
    steps = plan(text, "y", "bfloat16").steps
    assert len(steps) <= 4 and not any(step.loop for step in steps)


def test_positions_need_no_where():
    assert [step.group.form for step in plan(PATTERNS["biased"](64)).steps] == [Form.TILES, Form.PAIRS]


@pytest.mark.parametrize("precision", ["bfloat16", "float"])
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_attention_does_not_spill(pattern, size, precision, compiler, thorough):
    """All twenty take some minutes, so they need BRAINC_ALL_BUILDS. A bias takes the most registers."""
    only_if(
        os.environ.get("BRAINC_ALL_BUILDS") or (thorough and (pattern, size, precision) == ("biased", 128, "bfloat16"))
    )
    for kernel in kernels_of(f"{PATTERNS[pattern](size)}; loss = Sin (y)", "loss", precision):
        binary = compiler(kernel, "sm_90")
        assert (binary.spill_bytes, binary.widest_load) == (0, 128), kernel.name
        assert "wgmma" in binary.ptx and not re.search(r"(atom|red)\.\S*\.b?f\d\d", binary.ptx)
