"""Convolution against torch's, on windows that are placed here from CNTK's formulas."""

import random

import pytest
import torch
from support import assert_back_ends_agree
from torch.nn import functional

from brainc.dsl.reader import parse_network

from .comparing import assert_computes, listed, randn


def geometry(seed):
    """For each axis: size, kernel, stride, dilation, automatic padding, and the padding in front and behind."""
    rng, axes = random.Random(seed), []
    for _ in range(1 + seed % 3):
        kernel, stride, dilation = rng.randint(1, 4), rng.randint(1, 3), rng.choice([1, 1, 2])
        reach, how = (kernel - 1) * dilation + 1, rng.choice(["automatic", "none", "given"])
        size, before, after = reach + rng.randint(0, 4), 0, 0
        if how == "automatic":
            size = rng.randint(1, 8)
            before = (reach - 1) // 2 - (size - 1) % stride // 2
            after = (size - 1) // stride * stride + reach - size - before
        elif how == "given":
            before = rng.randint(1, 2)
            after = -(size + before - reach) % stride
        axes.append((size, kernel, stride, dilation, how == "automatic", before, after))
    sizes, kernel, stride, dilation, automatic, before, after = zip(*axes, strict=True)
    lower, upper = ([0 if auto else n for auto, n in zip(automatic, side, strict=True)] for side in (before, after))
    options = {"stride": stride, "dilation": dilation, "autoPadding": automatic, "lowerPad": lower, "upperPad": upper}

    def convolve(x, W):
        padding = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
        rank = len(sizes)
        return torch.convolution(
            functional.pad(x, padding), W, None, stride, [0] * rank, dilation, False, [0] * rank, 1
        )

    return sizes, kernel, ", ".join(f"{name}={listed(values)}" for name, values in options.items()), convolve


def check_both_ways(seed, backend):
    sizes, kernel, options, convolve = geometry(seed)
    x, weights = randn(2, 2, *sizes), {"W": randn(3, 2, *kernel, seed=1)}
    forward = f"Convolution (W, x, {listed(kernel)}, mapDims=3, {options})"
    assert_computes(forward, convolve, backend, inputs={"x": x}, params=weights)

    def transposed(x, W, like=x.requires_grad_()):  # noqa: B008
        return torch.autograd.grad(convolve(like, W), like, x, create_graph=True)[0]

    shape = listed((2, *sizes))
    back = f"ConvolutionTranspose (W, x, {listed((2, *kernel))}, mapDims=3, outputShape={shape}, {options})"
    assert_computes(back, transposed, backend, inputs={"x": convolve(x.detach(), **weights)}, params=weights)


def test_geometries():
    for seed in range(90):
        check_both_ways(seed, "torch")


@pytest.mark.parametrize("seed", range(200, 206))
def test_geometries_on_each_back_end(seed, backend):
    check_both_ways(seed, backend)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ("(3:2), mapDims=4", (4, 5, 2, 3)),
        ("(3:2:5), mapDims=(1:1:4), stride=(1:1:5)", (4, 5, 2, 3)),
        ("(3:2)", (4, 5, 2, 3)),
        ("(3:2), mapDims=4", (30, 4)),
    ],
)
def test_spellings_of_one_convolution(arguments, shape):
    assert_computes(
        f"Convolution (W, x, {arguments}, autoPadding=false)",
        lambda x, W: functional.conv2d(x, W.reshape(4, 5, 2, 3)),
        inputs={"x": randn(2, 5, 4, 6)},
        params={"W": randn(*shape)},
    )


def test_a_kernel_that_lists_the_channels_slides_along_them_if_they_are_padded(backend):
    assert_computes(
        "Convolution (W, x, (3:3:3), mapDims=2)",
        lambda x, W: functional.conv3d(x[:, None], W[:, None], padding=1).flatten(1, 2),
        backend,
        inputs={"x": randn(2, 3, 4, 5)},
        params={"W": randn(2, 3, 3, 3)},
    )


def test_a_kernel_as_large_as_the_image(backend):
    assert_computes(
        "Convolution (W, x, (3:2), mapDims=4, autoPadding=false)",
        lambda x, W: functional.conv2d(x, W),
        backend,
        inputs={"x": randn(2, 5, 2, 3)},
        params={"W": randn(4, 5, 2, 3)},
    )


def test_the_legacy_layout_has_channels_first_and_a_true_matrix(backend):
    def reference(x, W):
        image = functional.pad(x.permute(0, 3, 1, 2), (2, 0, 1, 1))
        return functional.conv2d(image, W.T.reshape(4, 2, 3, 4), stride=(1, 2)).permute(0, 2, 3, 1)

    expression = "Convolution (W, x, (4:3), mapDims=4, stride=(2:1), imageLayout='HWC')"
    assert_computes(expression, reference, backend, inputs={"x": randn(2, 5, 6, 2)}, params={"W": randn(24, 4)})


@pytest.mark.parametrize(
    ("given", "inferred"),
    [("3:2:0:4", (3, 2, 5, 4)), ("0:0:0:0", (3, 2, 5, 4)), ("0:0", (4, 30)), ("4:0", (4, 30)), ("0", (3, 2, 5, 4))],
)
def test_inferred_weights(given, inferred):
    text = f"W = ParameterTensor {{({given})}}; y = Convolution (W, Input {{(8:7:5)}}, (3:2), mapDims=4)"
    assert parse_network(text).find("W").type.shape == inferred


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("autoPadding=false", (10, 8, 6)),
        ("autoPadding=true", (7, 5, 6)),
        ("autoPadding=false, lowerPad=1, upperPad=1", (8, 6, 6)),
        ("outputShape=(8:6:6)", (8, 6, 6)),
    ],
)
def test_one_stride_or_padding_leaves_the_channels_of_a_transpose_alone(options, shape):
    text = (
        f"y = ConvolutionTranspose (ParameterTensor {{0}}, Input {{(4:3:5)}}, (4:4:6), mapDims=5, stride=2, {options})"
    )
    assert parse_network(text).find("y").type.shape == shape


def test_weights_are_inferred_where_a_recurrence_passes_through_nothing_else():
    text = "W = ParameterTensor {0}; y = Convolution (W, Input {(4:3:2)} + PastValue (0, y), (3:3), mapDims=2)"
    assert parse_network(text).find("W").type.shape == (3, 3, 2, 2)


@pytest.mark.parametrize("precision", ["float", "half"])
def test_images_in_sequences_and_in_a_recurrence(precision):
    pytest.importorskip("triton")
    text = """x = Input {(4:3:2)}; C (v) = Convolution (ParameterTensor {(3:3:0:2)}, v, (3:3), mapDims=2)
              h = Tanh (C (x) + C (PastValue ((4:3:2), h))); y = Pooling (h, 'average', (2:2))"""
    assert_back_ends_agree(text, [3, 0, 2], precision=precision)
