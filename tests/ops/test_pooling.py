"""Pooling against loops over the windows. The data has many ties."""

import math
import random
from itertools import product

import pytest
import torch
from support import module
from torch.nn import functional

from .comparing import assert_computes, listed, randn, tensor


def geometry(seed):
    """The sizes, the kernel, the options, and for each axis the cells of each window."""
    rng, axes, round_up = random.Random(seed), [], seed % 5 == 0
    for _ in range(1 + seed % 3):
        kernel = rng.randint(1, 4)
        size, stride = kernel + rng.randint(0, 4), rng.randint(1, kernel if round_up else 3)
        automatic, lower, upper = not round_up and rng.random() < 0.5, 0, 0
        start, count = 0, (math.ceil if round_up else math.floor)((size - kernel) / stride) + 1
        if automatic:
            start, count = (size - 1) % stride // 2 - (kernel - 1) // 2, (size - 1) // stride + 1
        elif kernel > stride and rng.random() < 0.4:
            lower = rng.randint(1, kernel - 1)
            upper = -(size + lower - kernel) % stride
            start, count = -lower, (size + lower + upper - kernel) // stride + 1
        starts = range(start, start + count * stride, stride)
        axes.append(
            (size, kernel, stride, automatic, lower, upper, [range(max(s, 0), min(s + kernel, size)) for s in starts])
        )
    sizes, kernel, *columns, cells = zip(*axes, strict=True)
    names = ("stride", "autoPadding", "lowerPad", "upperPad")
    options = "".join(f", {name}={listed(column)}" for name, column in zip(names, columns, strict=True))
    return sizes, kernel, listed(kernel) + options, round_up, cells


def windows(sizes, cells):
    numbers = torch.arange(math.prod(sizes)).view(sizes)
    return [numbers[tuple(slice(r.start, r.stop) for r in ranges)].flatten() for ranges in product(*cells)]


def check(seed, backend):
    sizes, kernel, arguments, round_up, cells = geometry(seed)
    x, groups, pooled = randn(2, 2, *sizes, seed=seed).round(), windows(sizes, cells), (2, 2, *map(len, cells))
    for kind, reduce in {
        "'max'": lambda w: w.gather(2, w.argmax(2, keepdim=True))[..., 0],
        "'average'": lambda w: w.mean(2),
        "'average', includePad=true": lambda w: w.sum(2) / math.prod(kernel),
    }.items():
        assert_computes(
            f"Pooling (x, {kind}, {arguments}, ceilOutDim={str(round_up).lower()})",
            lambda x, reduce=reduce: torch.stack([reduce(x.flatten(2)[..., w]) for w in groups], 2).view(pooled),
            backend,
            inputs={"x": x},
        )

    def unpool(v, x):
        flat, result = x.detach().flatten(2), torch.zeros_like(x).flatten(2)
        for number, w in enumerate(groups):
            place = w.to(x.device)[flat[..., w].argmax(2, keepdim=True)]
            result = result.scatter(2, place, v.flatten(2)[..., number, None])
        return result.view(x.shape)

    if not round_up:
        assert_computes(f"MaxUnpooling (v, x, {arguments})", unpool, backend, inputs={"v": randn(*pooled), "x": x})


def test_geometries():
    for seed in range(90):
        check(seed, "torch")


@pytest.mark.parametrize("seed", [100, 102, 103, 106, 109])
def test_geometries_on_each_back_end(seed, backend):
    check(seed, backend)


@pytest.mark.parametrize(("name", "pool"), [("Max", functional.max_pool2d), ("Average", functional.avg_pool2d)])
def test_the_older_functions_in_both_layouts(name, pool):
    inputs = {"x": randn(2, 4, 5, 7)}
    assert_computes(f"{name}Pooling (x, 3, 2, 2, 1)", lambda x: pool(x, (2, 3), (1, 2)), inputs=inputs)
    assert_computes(
        f"{name}Pooling (x, 3, 2, 2, 1, imageLayout='HWC')",
        lambda x: pool(x.permute(0, 3, 1, 2), (2, 3), (1, 2)).permute(0, 2, 3, 1),
        inputs=inputs,
    )


@pytest.mark.parametrize("size", [3, 12])
def test_a_maximum_keeps_nan_wherever_it_lies(size, backend):
    net = module(
        f"x = Input {{{size}}}; y = Pooling (x, 'max', {size}, autoPadding=false)", backend, precision="double"
    )
    assert net(x=randn(size, size).fill_diagonal_(math.nan))["y"].isnan().all()


def test_regions_of_any_size_and_place(backend):
    regions = [[0, 0, 37, 11], [5, 3, 5, 3], [-9, -3, 8, 6], [20, 2, 300, 90], [50, 0, 60, 4], [9, 7, 3, 1]]

    def reference(x):
        bins = []
        for left, top, right, bottom in ([math.copysign(int(abs(v) / 2 + 0.5), v) for v in r] for r in regions):
            wide, tall = max(right - left + 1, 1), max(bottom - top + 1, 1)
            for c, i, j in product(range(2), range(2), range(3)):
                y0, y1 = (max(int(v), 0) for v in (top + i * tall // 2, top + math.ceil((i + 1) * tall / 2)))
                x0, x1 = (max(int(v), 0) for v in (left + j * wide // 3, left + math.ceil((j + 1) * wide / 3)))
                cells = x[:, c, y0:y1, x0:x1].flatten(1)
                bins.append(cells.gather(1, cells.argmax(1, keepdim=True))[:, 0] if cells.numel() else tensor([0, 0]))
        return torch.stack(bins, 1).view(2, len(regions), 2, 2, 3)

    literal = "\n".join(" ".join(map(str, row)) for row in zip(*regions, strict=True))
    expression = f"ROIPooling (x, ConstantFromString ('{literal}'), (3:2), spatialScale=0.5)"
    assert_computes(expression, reference, backend, inputs={"x": randn(2, 2, 6, 19).round()})
