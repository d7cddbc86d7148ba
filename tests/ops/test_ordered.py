"""Running sums, sorting, `OneHot`, the softmax along any axis, and the masked cross-entropy, against torch."""

import math

import pytest
import torch
from support import DEVICE, evaluate, module, packed, plan
from torch.nn import functional

import brainc

from .comparing import assert_computes, by_sequence, randn, tensor

LENGTHS = [3, 0, 1, 4]


def test_running_sums_of_a_few_values_and_of_blocks_of_blocks(backend):
    def reference(x):
        return x.cumsum(2) + x.flip(2).cumsum(2).flip(2).sin() + x.cumsum(3)

    expression = "CumSum (x, axis=2) + Sin (CumSum (x, axis=2, reverse=true)) + CumSum (x)"
    assert_computes(expression, reference, backend, inputs={"x": randn(2, 2, 300, 3)})


def test_a_running_sum_is_not_reached_by_a_later_nan():
    x = torch.ones(1, 40, device=DEVICE)
    x[0, 21] = math.nan
    assert evaluate("x = Input {40}; y = CumSum (x)", "torch", x=x)[0][:21] == list(range(1, 22))


def test_sums_and_softmaxes_along_the_sequence_and_several_axes(backend):
    def reference(x):
        together = x.flatten(1).log_softmax(1).view_as(x)
        sums = x.cumsum(0), x.flip(0).cumsum(0).flip(0)
        return torch.cat([*sums, x.softmax(0), x.log_softmax(0), x.log_softmax(1), together], 2)

    calls = ["CumSum (x, axis='sequence')", "CumSum (x, axis=-2, reverse=true)", "Softmax (x, axis='sequence')"]
    calls += [f"LogSoftmax (x, axis={axis})" for axis in ("'sequence'", 2, "(1:2)")]
    whole = by_sequence(reference, LENGTHS)
    inputs = {"x": randn(8, 2, 3)}
    assert_computes(f"Splice (({' : '.join(calls)}))", lambda x: whole(x), backend, inputs=inputs, lengths=LENGTHS)


def test_a_softmax_along_the_sequence_of_huge_and_of_forbidden_scores(backend):
    x = packed([1e30, 1e30, -math.inf], [-1e30])
    assert evaluate("x = Input {1}; y = Softmax (x, axis='sequence')", backend, x=x) == [[0.5, 0.5, 0], [1]]


@pytest.mark.parametrize(("count", "descending"), [(12, False), (10, True), (4, True)])
def test_sorting_with_ties_and_special_values(count, descending, backend):
    x = (2 * randn(2, 2, 12, 3)).round()
    x[0, 0, 2:, 0], x[0, 1, (3, 7), 1], x[0, 1, 1, 1] = -math.inf, math.nan, math.inf

    def reference(x):
        values, positions = x.sort(stable=True, dim=2, descending=descending)
        return torch.cat([values, positions], 1)[:, :, :count]

    calls = f"TopK (x, {count}, axis=2) : ArgTopK (x, {count}, axis=2)"
    calls = calls if descending else "Sort (x, axis=2) : Argsort (x, axis=2)"
    assert_computes(f"Splice (({calls}), axis=3)", reference, backend, inputs={"x": x})


def test_sorting_a_parameter_and_within_a_recurrence(backend):
    def reference(x, w):
        def steps(x):
            states = [x.new_zeros(4)]
            for now in x:
                states.append((now + states[-1]).sort().values.sin() + (w.sort().values * states[-1]).topk(1).values)
            return torch.stack(states)[1:]

        return by_sequence(steps, LENGTHS)(x)

    text = "Sin (Sort (x + h)) + TopK (Sort (w) .* h, 1); h = PastValue (4, y, defaultHiddenActivation=0)"
    assert_computes(text, reference, backend, inputs={"x": randn(8, 4)}, params={"w": randn(4)}, lengths=LENGTHS)


def test_a_few_of_the_largest_need_no_sort():
    assert not any(step.is_library for step in plan("x = Input {1000}; y = TopK (x, 8)", "y").steps)


@pytest.mark.parametrize("shape", [(8, 1), (2, 2, 2)])
def test_one_hot_is_zero_for_what_is_no_class(shape, backend):
    index = tensor([2, 0, -1, 3, 0.5, math.nan, math.inf, 1]).view(shape)
    got = module(f"x = Input {{{'(2:2)' if shape[1] > 1 else 1}}}; y = OneHot (x, 3)", backend, precision="double")
    assert got(x=index)["y"].view(8, 3).tolist() == [[0, 0, 1], [1, 0, 0], *[[0] * 3] * 5, [0, 1, 0]]


def test_a_product_with_one_hot_is_a_look_up(backend):
    def reference(x, table):
        return table[x.argmax(1)] * x[:, :2]

    expression = "table * OneHot (Argmax (x), 5) .* Slice (0, 2, x)"
    assert_computes(expression, reference, backend, inputs={"x": randn(7, 5)}, params={"table": randn(5, 2)})
    steps = plan("x = Input {1}; y = EmbeddingLayer {8} (OneHot (x, 50000))").steps
    assert max(value.type.size for step in steps for value in step.writes) == 8


@pytest.mark.parametrize("form", ["dense", "sparse", "mask"])
def test_masked_samples_add_nothing_even_if_they_are_nan(form, backend):
    classes, weights = torch.tensor([2, -1, 0, -1, 3], device=DEVICE), tensor([1, 0, 0.5, 0, 2])
    z = randn(5, 4) + 1e6
    z[1], z[3, 0], z[0, 1] = math.nan, math.inf, -math.inf
    labels = "OneHot (c, 4)" if form == "sparse" else "1 .* OneHot (c, 4)"
    labels = "OneHot (Abs (c), 4)" if form == "mask" else labels
    call = f"MaskedCrossEntropyWithSoftmax ({labels}, z{', mask=m' if form == 'mask' else ''})"
    net = module(f"c = Input {{1}}; m = Input {{1}}; z = Input {{4}}; y = {call}", backend, precision="double")
    inputs = {"c": classes[:, None].double(), "m": weights[:, None], "z": z.requires_grad_()}
    got, kept = net(**inputs)["y"], classes >= 0
    each = functional.cross_entropy(z[kept], classes[kept], reduction="none")
    want = each @ weights[kept] if form == "mask" else each.sum()
    torch.testing.assert_close(got.squeeze(), want, rtol=1e-13, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y, z)[0] for y in (got, want)))


def test_masked_cross_entropy_of_soft_labels_at_several_places():
    def reference(x, z):
        return functional.cross_entropy(z.mT, x.relu().mT, reduction="sum")

    x = randn(6, 5, 2)
    assert (x < 0).all(2).any()
    inputs = {"x": x, "z": randn(6, 5, 2, seed=1)}
    assert_computes("MaskedCrossEntropyWithSoftmax (ReLU (x), z)", reference, inputs=inputs)


def test_a_stream_refuses_what_needs_the_future():
    for call in ("Softmax (x, axis='sequence')", "CumSum (x, axis='sequence', reverse=true)"):
        with pytest.raises(brainc.Error, match="needs whole sequences"):
            module(f"x = Input {{1}}; y = {call}", "torch").stream()
