"""Translates the functions of CNTK's Python API that rearrange a sample, look values up, or slide a window."""

from __future__ import annotations

import math
from typing import Any

from brainc.dsl import limits
from brainc.dsl.network.types import swaps
from brainc.formats.models.cntk_protobuf.draft import END, Draft, Tensor, axes_of, position, translates
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord

_CONSTANT, _REFLECT, _SYMMETRIC = range(3)  # ways to pad
_MOST_PIECES = 16


def reshaped_range(attributes: StoredRecord, x: Tensor) -> list[int]:
    ends = (
        attributes.one("beginAxis", StoredAxis, StoredAxis(0, "", True)),
        attributes.one("endAxis", StoredAxis, StoredAxis(END, "", True)),
    )
    return [position(axis, len(x.shape), beyond=True) for axis in ends]


@translates("Reshape")
def _reshape(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    (begin, end), sizes = reshaped_range(attributes, x), attributes.one("newShape", tuple)
    rest = math.prod(x.shape[begin:end]) // math.prod(size for size in sizes if size > 0)
    return d.reshape(x, (*x.shape[:begin], *(size if size > 0 else rest for size in sizes), *x.shape[end:]))


@translates("Squeeze")
def _squeeze(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    if "axisVec" not in attributes and "axis" not in attributes:
        return d.reshape(x, tuple(size for size in x.shape if size > 1))
    dropped = {position(axis, len(x.shape)) for axis in axes_of(attributes)}
    return d.reshape(x, tuple(size for i, size in enumerate(x.shape) if i not in dropped))


@translates("TransposeAxes")
def _transpose(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    rank = len(x.shape)
    if "axisVec" not in attributes:
        a, b = (position(attributes.one(key, StoredAxis), rank, beyond=True) for key in ("axis1", "axis2"))
        return d("TransposeDimensions", x, axis1=a + 1, axis2=b + 1)
    wanted = [position(axis, rank) for axis in axes_of(attributes)]
    if sorted(wanted) != list(range(rank)):
        raise ModelFault(f"cannot put {rank} axes in the order {wanted[: limits.RANK]}")
    for a, b in swaps(wanted):
        x = d("TransposeDimensions", x, axis1=a + 1, axis2=b + 1)
    return x


def _picked(d: Draft, x: Tensor, axis: int, indices: range) -> list[Tensor]:
    return [d.narrow(x, axis, i, i + 1) for i in indices]


def slices(attributes: StoredRecord, x: Tensor) -> list[tuple[int, int, int, int]]:
    """The axis, begin, end and stride of each."""
    axes = axes_of(attributes)
    if "axisVec" in attributes:
        begins, ends = attributes.many("beginIndexVec", int), attributes.many("endIndexVec", int)
        strides = attributes.many("sliceStridesVec", int, [1] * len(axes))
    else:
        begins, ends = [attributes.one("beginIndex", int)], [attributes.one("endIndex", int)]
        strides = [attributes.one("sliceStrides", int, 1)]
    return list(zip([position(axis, len(x.shape)) for axis in axes], begins, ends, strides, strict=False))


def _backwards(d: Draft, x: Tensor, axis: int, stride: int) -> Tensor:
    """Keras turned whole sequences round in this way, so a long axis is halved, and not cut into single values."""
    indices = range(x.shape[axis] - 1, -1, stride)
    if stride != -1 or len(indices) <= _MOST_PIECES:
        return d.splice(_picked(d, x, axis, indices), axis)
    half, odd = divmod(len(indices), 2)
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    halves = d.reshape(d.narrow(x, axis, 0, 2 * half), (before, half, 2, after))
    turned = _backwards(d, _backwards(d, halves, 2, -1), 1, -1)
    y = d.reshape(turned, (*x.shape[:axis], 2 * half, *x.shape[axis + 1 :]))
    return d.splice([d.narrow(x, axis, -1, 0), y], axis) if odd else y


@translates("Slice")
def _slice(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    for axis, begin, end, stride in slices(attributes, x):
        x = d.narrow(x, axis, begin, end)
        if stride < 0:
            x = _backwards(d, x, axis, stride)
        elif stride != 1:
            ones = (1,) * axis
            x = d("Pooling", x, pool="average", kernelShape=(*ones, 1), strideShape=(*ones, stride), dimPadding=False)
    return x


@translates("Splice", operands=range(1, limits.NODES))
def _splice(d: Draft, attributes: StoredRecord, *pieces: Tensor) -> Tensor:
    return d.splice(
        pieces, position(attributes.one("axis", StoredAxis), max(len(x.shape) for x in pieces), beyond=True)
    )


@translates("Pad")
def _pad(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    mode, fill = attributes.one("paddingMode", int), attributes.one("paddingConstantValue", float)
    sides = attributes.many("paddingHead", int), attributes.many("paddingFoot", int)
    for axis, (size, *counts) in enumerate(zip(x.shape, *sides, strict=False)):
        skipped = 1 if mode == _REFLECT else 0
        if min(counts) < 0 or (mode != _CONSTANT and (mode > _SYMMETRIC or max(counts) + skipped > size)):
            raise ModelFault(f"cannot pad an axis of {size} with {counts[0]} and {counts[1]} values")
        if mode == _CONSTANT:
            head, foot = ([d.filled(fill, (*(1,) * axis, count))] if count else [] for count in counts)
        else:
            head = _picked(d, x, axis, range(skipped, skipped + counts[0])[::-1])
            foot = _picked(d, x, axis, range(size - skipped - counts[1], size - skipped)[::-1])
        x = d.splice([*head, x, *foot], axis) if any(counts) else x
    return x


@translates("OneHot")
def _one_hot(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    axis = position(attributes.one("onehotAxis", StoredAxis), len(x.shape) + 1)
    index = d.reshape(d("Floor", x), (*x.shape[:axis], 1, *x.shape[axis:]))
    return d("Equal", index, d.positions(attributes.one("numClass", int), axis))


@translates("Gather", operands=2)
def _gather(d: Draft, _: StoredRecord, index: Tensor, table: Tensor) -> Tensor:
    if table.node.type.axis:
        raise ModelFault("is supported only for a table that is the same for all samples")
    return d.reshape(d("GatherPacked", index, table), (*table.shape[:-1], *index.shape))


@translates("Crop", operands=range(2, 5, 2))
def _crop(d: Draft, attributes: StoredRecord, *operands: Tensor) -> Tensor:
    offsets = dict(zip(("xOffset", "yOffset"), attributes.many("offset", int, []), strict=False))
    return d("Crop", *operands, **offsets)


def _geometry(attributes: StoredRecord) -> dict[str, Any]:
    return {
        "strideShape": attributes.one("strides", tuple),
        "dimPadding": attributes.many("autoPadding", bool),
        "dimPadLower": attributes.one("lowerPad", tuple),
        "dimPadUpper": attributes.one("upperPad", tuple),
    }


def _block_diagonal(d: Draft, weights: Tensor, groups: int) -> Tensor:
    """The weights of one convolution over all channels, with zeros between the groups."""
    if groups < 1 or len(weights.shape) < 2 or weights.shape[-1] % groups:
        raise ModelFault(f"cannot divide its maps into {groups} groups")
    *space, channels, maps = weights.shape
    own = d("Equal", d.positions(groups, 1), d.positions(groups, 3))
    split = d.reshape(weights, (math.prod(space) * channels, 1, maps // groups, groups))
    return d.reshape(d("ElementTimes", split, own), (*space, channels * groups, maps))


def convolution(d: Draft, attributes: StoredRecord, weights: Tensor, x: Tensor, rank: int, **options: Any) -> Tensor:
    """`rank` counts the kernel's axes, channels included."""
    if (groups := attributes.one("groups", int, 1)) != 1:
        weights = _block_diagonal(d, weights, groups)
    wanted = attributes.one("outputShape", tuple, (0,))
    settings = _geometry(attributes) | {
        "kernelShape": weights.shape[:rank],
        "mapCount": weights.shape[rank:] or 1,
        "dimSharing": attributes.many("sharing", bool),
        "dimDilation": attributes.one("dilation", tuple, (1,)),
        "transpose": attributes.one("transpose", bool),
    }
    if settings["transpose"] and min(wanted, default=0) > 0:
        settings["dimOutputShape"] = wanted
    return d("Convolution", weights, x, **(settings | options))


@translates("Convolution", operands=2)
def _convolution(d: Draft, attributes: StoredRecord, weights: Tensor, x: Tensor) -> Tensor:
    return convolution(d, attributes, weights, x, len(x.shape))


@translates("Pooling")
def _pooling(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    return d(
        "Pooling",
        x,
        pool="average" if attributes.one("poolingType", int) else "max",
        kernelShape=attributes.one("poolingWindowShape", tuple),
        ceilOut=attributes.one("ceilOutDim", bool, False),
        poolIncludePad=attributes.one("includePad", bool, False),
        **_geometry(attributes),
    )


@translates("Unpooling", operands=2)
def _unpooling(d: Draft, attributes: StoredRecord, values: Tensor, original: Tensor) -> Tensor:
    kernel = attributes.one("unpoolingWindowShape", tuple)
    return d("MaxUnpooling", values, original, kernelShape=kernel, **_geometry(attributes))


@translates("ROIPooling", operands=2)
def _roi_pooling(d: Draft, attributes: StoredRecord, x: Tensor, regions: Tensor) -> Tensor:
    if "spatialScale" not in attributes:
        raise ModelFault("is of the early kind with relative regions, which is not supported")
    shape, scale = attributes.one("roiOutputShape", tuple), attributes.one("spatialScale", float)
    pool = "average" if attributes.one("poolingType", int, 0) else "max"
    return d("ROIPooling", x, regions, roiOutputShape=shape, featureScale=scale, pool=pool)


@translates("BatchNormalization", operands=range(5, 7))
def _batch_normalization(d: Draft, attributes: StoredRecord, *operands: Tensor) -> Tensor:
    numbers = {key: attributes.one(key, float) for key in ("normalizationTimeConstant", "blendTimeConstant", "epsilon")}
    flags = {key: attributes.one(key, bool, False) for key in ("spatial", "disableRegularization")}
    return d("BatchNormalization", *operands, **numbers, **flags)
