"""`Across` and the reductions over its pairs."""

import math

import pytest
import torch
from native import quick_function_of, vectors_of
from support import DEVICE, _assert_close, _moved, device_of, evaluate, module, packed, values_and_gradients

import brainc

from .comparing import randn

INF, NAN = math.inf, math.nan
TWO_AXES = "source = DynamicAxis (); a = Input {1}; b = Input {1, dynamicAxis=source}\n"


def assert_lists(got, want):
    assert [len(x) for x in got] == [len(x) for x in want]
    got, want = (torch.tensor([row for rows in x for row in rows], dtype=torch.float32) for x in (got, want))
    torch.testing.assert_close(got, want, equal_nan=True)


def test_the_eight_reductions_run_over_the_keys_and_are_neutral_without_any(backend):
    names = ("ReduceSum", "ReduceMean", "ReduceLogSum", "ReduceMin", "ReduceMax", "ReduceProd", "Argmin", "Argmax")
    results = " : ".join(f"{name} (s, axis='across')" for name in names)
    text = f"{TWO_AXES}s = a .* Across (b, a); y = Splice ({results})"
    got = evaluate(text, backend, a=packed([1, -1], [5], []), b=packed([2, 3, 2], [], [7]))
    up, down = (math.log(2 * math.exp(2 * sign) + math.exp(3 * sign)) for sign in (1, -1))
    first = [[7, 7 / 3, up, 2, 3, 12, 0, 1], [-7, -7 / 3, down, -3, -2, -12, 1, 0]]
    assert_lists(got, [first, [[0, NAN, -INF, INF, -INF, 1, -1, -1]], []])


def test_causal_and_window_count_steps_from_the_start_of_each_sequence(backend):
    options = ("causal=true", "window=2", "causal=true, window=2")
    sums = " : ".join(f"ReduceSum (Across (b, a, {each}), axis='across')" for each in options)
    got = evaluate(
        f"{TWO_AXES}y = Splice ({sums})", backend, a=packed([0] * 5, [0]), b=packed([1, 10, 100], [2, 20, 200])
    )
    assert got == [[[1, 11, 1], [11, 111, 11], [111, 110, 110], [111, 100, 100], [111, 0, 0]], [[2, 22, 2]]]


ATTENTION = """source = DynamicAxis ()
q = Input {{({size}:{heads})}}; k = Input {{({size}:{heads}){axis}}}; v = Input {{({width}:{heads}){axis}}}
Seen (x) = Across (x, q, causal={causal}, window={window})
s = ReduceSum (q .* Seen (k), axis=1) * 0.5
y = ReduceSum (Softmax (s, axis='across') .* Seen (v), axis='across')"""


def attention(size=4, width=3, heads=2, causal=False, window=0, cross=False):
    axis = ", dynamicAxis=source" if cross else ""
    return ATTENTION.format(size=size, width=width, heads=heads, axis=axis, causal=str(causal).lower(), window=window)


def attend(q, k, v, causal, window):
    distance = torch.arange(len(q), device=DEVICE)[:, None] - torch.arange(len(k), device=DEVICE)
    allowed = (distance.abs() < (window or INF)) & (distance >= (0 if causal else -INF))
    scores = torch.einsum("ihd,jhd->hij", q, k).mul(0.5).masked_fill(~allowed, -1e300)
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1) * allowed, v)


@pytest.mark.parametrize(
    ("backend", "size", "width", "causal", "window", "cross"),
    [
        ("torch", 4, 3, True, 5, True),
        ("native", 37, 70, False, 0, True),
        ("native", 5, 16, True, 70, True),
    ],
    indirect=["backend"],
)
def test_attention_over_many_blocks(backend, size, width, causal, window, cross):
    lengths = [13, 0, 200, 1, 64, 7]
    sources = [97, 3, 130, 0, 200, 7] if cross else lengths
    given = {"q": (lengths, size), "k": (sources, size), "v": (sources, width)}
    leaves = [randn(sum(n), 2, d, seed=i).requires_grad_() for i, (n, d) in enumerate(given.values())]
    each = zip(*(x.split(n) for x, (n, _) in zip(leaves, given.values(), strict=True)), strict=True)
    want = torch.cat([attend(*one, causal, window) for one in each])
    net = module(attention(size, width, 2, causal, window, cross), backend, precision="double")
    got = net(**{name: brainc.Packed(x, n) for x, (name, (n, _)) in zip(leaves, given.items(), strict=True)})[
        "y"
    ].values
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, randn(*y.shape, seed=7)) for y in (got, want)))


def test_what_a_query_does_not_see_cannot_spoil_it(backend):
    steps = [[1.0, 0], [NAN, INF], [1, 0], [1, 2], [1, 4]]
    text = attention(2, 2, 1, causal=True, window=2)
    got = evaluate(
        text, backend, q=packed([[0, 0]] * 5, [[0, 0]]), k=packed(steps, [[1, 1]]), v=packed(steps, [[3, 4]])
    )
    assert_lists(got, [[[1, 0], [NAN, NAN], [NAN, NAN], [1, 1], [1, 3]], [[3, 4]]])


def test_a_softmax_takes_huge_and_infinite_scores(backend):
    text = """s = Input {1}; v = Input {2}
        y = ReduceSum (Softmax (Across (s, v), axis='across') .* Across (v, v), axis='across')"""
    scores, values = packed([-1e30, -1e30], [-INF, 1e30], [-INF]), packed([[1, 2], [3, 4]], [[5, 6], [7, 8]], [[9, 9]])
    assert_lists(evaluate(text, backend, s=scores, v=values), [[[2, 3]] * 2, [[7, 8]] * 2, [[NAN, NAN]]])


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
@pytest.mark.parametrize("mask", ["earlier", "t > 1"])
def test_a_mask_hides_the_softmax_of_a_query_whose_scores_are_all_minus_infinity(backend, mask):
    text = f"""v = Input {{1}}; t = BS.Loop.Iteration (v); earlier = Across (t, v) < t
        weights = Softmax (if earlier then 0 else Log1p (ConstantTensor (-1, 1)), axis='across')
        y = ReduceSum ((if {mask} then weights else 0) .* Across (v, v), axis='across')"""
    assert_lists(evaluate(text, backend, v=packed([2, 4, 9], [5])), [[0, 2, 3], [0]])


PRELUDE = """source = DynamicAxis ()
q = Input {(4:2)}; k = Input {(4:2), dynamicAxis=source}; v = Input {(3:2), dynamicAxis=source}
P (dims) = ParameterTensor {dims, init='gaussian', initValueScale=3}
Seen (x) = Across (x, q, window=9)
Sum (x) = ReduceSum (x, axis='across')
Attend (scores) = Sum (Softmax (scores, axis='across') .* Seen (v))
s = ReduceSum (q .* Seen (k), axis=1); u = Tanh (q + Seen (k))
distance = BS.Loop.Iteration (q) - Seen (BS.Loop.Iteration (k))
"""
EXPRESSIONS = {
    "softmax by hand": "{e = Exp (s - ReduceMax (s, axis='across')); r = Sum (e / Sum (e) .* Seen (v))}.r",
    "exponentials that are not normalised": "Sum (Exp (s - ReduceMax (s, axis='across')) .* Seen (v))",
    "entropy": "Sum (Softmax (s, axis='across') .* LogSoftmax (s, axis='across'))",
    "a bias from a table": "Attend (s + NewReshape (GatherPacked (Abs (distance), P (2:9)), (1:2)))",
    "a bias from each side": "Attend (s + Seen (ReduceSum (v, axis=1)) .* ReduceMax (q, axis=1) + P (1:2) .* distance)",
    "a mask": "Attend (BS.Boolean.If (Seen (ReduceSum (v)) > 0, s, -1e9))",
    "talking heads": "Attend (NewReshape (P (2:2) * NewReshape (s, 2), (1:2)))",
    "shared keys": "{x = Seen (Slice (0, 1, k, axis=2)); r = Sum (Sigmoid (ReduceSum (q .* x, axis=1)) .* x)}.r",
    "heads along the first axis": "Sum (Softmax (ReduceSum (q .* Seen (k), axis=2), axis='across') .* Seen (k))",
    "additive scores": "Attend (ReduceSum (P (4:2) .* u, axis=1))",
    "a softmax for each feature": "Sum (Softmax (u, axis='across') .* Seen (k))",
    "a network on each pair": "ReduceMean (P (2:70) * ReLU (P (70:4:2) * u), axis='across')",
    "the best match": "ReduceMax (s, axis='across')",
    "a long chain": "Sum (Sequential (Repeat (150, (x => x * 0.99 + 0.1))) (u))",
    "a product": "ReduceProd (u, axis='across')",
    "views": "Sum (LogSoftmax (Splice (Transpose (u) : Transpose (s), axis=2), axis=2))",
    "sorting": "Sum (Sort (u, axis=1) .* Argsort (u, axis=1))",
    "convolutions": "Sum (ConvolutionTransposeLayer {1, 2, 2, stride=2} (ConvolutionalLayer {2, 3, pad=true} (u)))",
    "keys that a gate keeps": """{x = BS.Sequences.Gather (ReduceSum (k) > 0, k)
        r = Sum (Tanh (ReduceSum (q .* Seen (x))) .* Seen (x))}.r""",
    "one query for each sequence": """{x = BS.Sequences.Last (q)
        r = Sum (Sigmoid (ReduceSum (x .* Across (k, x))) .* Across (v, x))}.r""",
    "a decoder": """{h = PastValue ((4:2), r)
        p = Softmax (ReduceSum (h .* Seen (k), axis=1), axis='across')
        r = Tanh (q + Sum (p .* Seen (k)))}.r""",
    "a loop over its own keys": """{h = FutureValue ((4:2), r)
        r = Tanh (q .* ReduceMax (ReduceSum (h .* Across (q, h, causal=true), axis=1), axis='across'))}.r""",
}


def assert_agrees_with_torch(text, backend, precision="double", lengths=([5, 0, 19, 1, 3], [4, 2, 23, 3, 1])):
    reference, net = module(text, "torch", precision="double"), module(text, backend, precision=precision)
    reference.load_state_dict(net.state_dict())
    given = {}
    for seed, node in enumerate(net._caller.selection.inputs):
        own = lengths[node.type.axis.name == "source"]
        values = randn(sum(own), *node.type.shape[::-1], seed=seed).to(net._brainc_like.dtype)
        given[node.name] = brainc.Packed(values.requires_grad_(), own)
    want = values_and_gradients(reference, _moved(given, DEVICE, torch.float64))
    _assert_close(values_and_gradients(net, _moved(given, device_of(backend))), want, precision, backend)


ALWAYS = ("a network on each pair", "a loop over its own keys")


@pytest.mark.parametrize("backend", ["native"], indirect=True)
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions_over_pairs(backend, name, thorough, monkeypatch):
    if not (thorough or name in ALWAYS):
        pytest.skip("only with --thorough")
    monkeypatch.setattr("brainc.runtime.native.steps.function_of", quick_function_of)  # other tests use the optimiser
    assert_agrees_with_torch(f"{PRELUDE}y = {EXPRESSIONS[name]}", backend)


@pytest.mark.parametrize("backend", ["native"], indirect=True)
@pytest.mark.parametrize(("precision", "vector_bytes"), [("float", 32), ("bfloat16", 16)])
def test_attention_in_other_precisions_and_vectors(backend, precision, vector_bytes, thorough):
    if not thorough:
        pytest.skip("only with --thorough")
    with vectors_of(vector_bytes):
        assert_agrees_with_torch(attention(20, 70, window=2**31 - 1), backend, precision, [[140, 17, 3]])


def test_dropout_drops_each_pair_by_itself(backend):
    text = "x = Input {1}; y = ReduceMean (Dropout (Across (x, x), rate=0.25), axis='across')"
    x = torch.ones(400, 1, device=DEVICE, requires_grad=True)
    y = module(text, backend).train()(x=brainc.Packed(x, [400]))["y"].values
    (by_key,) = torch.autograd.grad(y.sum(), x)
    spread = math.sqrt(0.25 / 0.75 / 400)
    for means in (y, by_key):
        assert abs(means.mean() - 1) < 0.01 and 0.8 * spread < means.std() < 1.2 * spread
    torch.testing.assert_close(by_key.sum(), y.sum())


def test_second_derivatives_through_a_loop_that_attends():
    net = module(f"{PRELUDE}y = {EXPRESSIONS['a decoder']}", "torch", precision="double")

    def y(q, k):
        return net(q=brainc.Packed(q, [2, 3]), k=brainc.Packed(k, [3, 2]))["y"].values

    assert torch.autograd.gradgradcheck(y, [randn(5, 2, 4, seed=i).requires_grad_() for i in (0, 1)], fast_mode=True)


SAMPLE_BY_SAMPLE = (
    "ConvolutionTransposeLayer {2, 3, 2, stride=2, pad=true} (ConvolutionalLayer {2, 2, dilation=2, stride=2} (x))",
    "Splice (Argsort (Floor (x), descending=true) : Sort (x))",
    "GatherPacked (x > 0, ParameterTensor {(3:2), init='gaussian'})",
)


@pytest.mark.parametrize("function", SAMPLE_BY_SAMPLE)
def test_what_is_spelt_out_on_pairs_is_what_it_is_on_steps(function):
    """With a window of 1, each step is paired with itself."""
    text = f"a = Input {{(7:2)}}; F = {{x = a + OTHER; y = {function}}}.y; y = REDUCED"
    on_steps = module(text.replace("OTHER", "a").replace("REDUCED", "F"), "torch", precision="double")
    text = text.replace("OTHER", "Across (a, a, window=1)").replace("REDUCED", "ReduceSum (F, axis='across')")
    on_pairs = module(text, "torch", precision="double")
    on_pairs.load_state_dict(dict(zip(on_pairs.state_dict(), on_steps.state_dict().values(), strict=True)))
    given = {"a": brainc.Packed(randn(5, 2, 7).requires_grad_(), [3, 2])}
    torch.testing.assert_close(*(list(values_and_gradients(net, given).values()) for net in (on_pairs, on_steps)))
