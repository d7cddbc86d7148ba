"""Translates `sequence.unpack`, and the functions of its result, which `padded.py` describes."""

from __future__ import annotations

import math
from collections.abc import Callable

from brainc.dsl.network.axes import is_sequence
from brainc.dsl.ops.base import padded
from brainc.formats.models.cntk_protobuf.draft import (
    ALL,
    ALL_STATIC,
    DYNAMIC,
    RULES,
    Draft,
    Steps,
    Tensor,
    axes_of,
    position,
    translates,
)
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord
from brainc.formats.models.cntk_protobuf.maths import ELEMENTWISE
from brainc.formats.models.cntk_protobuf.padded import UNKNOWN, UNPACKED, Padded, padding_of, together
from brainc.formats.models.cntk_protobuf.steps import first_steps, stacked, step_numbers
from brainc.formats.models.cntk_protobuf.views import convolution, reshaped_range, slices

_Rule = Callable[..., Tensor]  # (draft, operation, attributes, *operands)
_RULES: dict[str, _Rule] = {}
_OWN_LENGTHS = "lengths of a convolution"  # as a tensor's operation
_FIXED_SIZE = "combines the steps of `sequence.unpack`, whose number varies, with another axis"


def _of_padded(*operations: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operations, rule))
        return rule

    return register


def is_unpacked(x: Tensor) -> bool:
    return x.operation in (UNPACKED, _OWN_LENGTHS)


def of_unpacked(d: Draft, operation: str, attributes: StoredRecord, operands: list[Tensor]) -> Tensor:
    """Translates a function that has an unpacked operand."""
    if operands[0].operation == _OWN_LENGTHS and operation == "StopGradient":
        return operands[0]
    of_lengths = any(x.operation == _OWN_LENGTHS for x in operands[: 1 if operation == "ToSequence" else None])
    if operation not in _RULES or of_lengths or not any(isinstance(x, Padded) for x in operands):
        help = "in CNTK, apply it to the sequence before that is unpacked, and save the model again"
        raise ModelFault("is not supported for the result of `sequence.unpack`", help)
    return _RULES[operation](d, operation, attributes, *operands)


def _plain(d: Draft, operation: str, attributes: StoredRecord, *operands: Tensor) -> Tensor:
    y = RULES[operation][0](d, attributes, *operands)
    assert isinstance(y, Tensor)
    return y


@translates(UNPACKED)
def _unpack(d: Draft, attributes: StoredRecord, x: Tensor) -> list[Tensor]:
    """The values, and a mask. A sequence that was made of a static axis gets that back."""
    padding = attributes.one("sequenceUnpackPaddingValue", float)
    if (steps := d.steps.get(x.node.type.axis)) and not d.convolves_steps:
        ones = d("ReconcileDynamicAxis", 1, x)
        ones.scalar = True
        return [stacked(d, x, steps, padding), stacked(d, ones, steps, 0)]
    return [Padded.of(d.reshape(x, (*x.shape, 1)), len(x.shape), padding, x), Padded.of(d.filled(1, (1,)), 0, 0, x)]


@translates("ConvolutionSequenceShape", operands=2)
def _lengths(d: Draft, _: StoredRecord, weights: Tensor, x: Tensor) -> Tensor:
    return Tensor(x.node, _OWN_LENGTHS, {}, [])


@_of_padded("ToSequence", "ToSequenceLike")
def _pack(d: Draft, operation: str, _: StoredRecord, x: Tensor, other: Tensor | None = None) -> Tensor:
    if not isinstance(x, Padded) or isinstance(other, Padded):
        raise ModelFault("cannot take its lengths from the result of `sequence.unpack`")
    y = x.packed(d)
    if other is None:
        d.sees_padding.append(d.prefix)
    elif other.operation != _OWN_LENGTHS and other.node.type.axis != y.node.type.axis:
        return first_steps(d, y, d("Where", other) if operation == "ToSequence" else other)
    return y


@_of_padded(*ELEMENTWISE, "Splice")
def _elementwise(d: Draft, operation: str, attributes: StoredRecord, *operands: Tensor) -> Tensor:
    first, values = together(d, operands)
    y = _plain(d, operation, attributes, *values)
    if y.shape[first.time : first.time + 1] != (1,) or any(
        isinstance(x, Padded) and x.time != first.time for x in operands
    ):
        raise ModelFault(_FIXED_SIZE)
    return first.holding(y, first.time, padding_of(operation, operands))


@_of_padded("ReconcileDynamicAxis")
def _broadcast(d: Draft, operation: str, attributes: StoredRecord, x: Tensor, layout: Tensor) -> Tensor:
    if isinstance(layout, Padded):
        layout = layout.queries or d("SequenceFirst", layout.steps)
    if not isinstance(x, Padded):
        return _plain(d, operation, attributes, x, layout)
    return x.seen_from(d, layout if is_sequence(layout.node.type.axis) else None)


@_of_padded("ReduceElements")
def _reduce(d: Draft, operation: str, attributes: StoredRecord, x: Padded) -> Tensor:
    how, axes, rank = attributes.one("reductionOpName", str), axes_of(attributes), len(x.shape)
    if any(axis.number in (ALL, DYNAMIC) for axis in axes):
        raise ModelFault("can reduce the result of `sequence.unpack` only along its static axes")
    whole = any(axis.number == ALL_STATIC for axis in axes)
    static = set(range(rank)) if whole else {position(axis, rank) for axis in axes}
    if x.time not in static:
        dropped = 0 if attributes.one("reductionKeepDimensions", bool, True) else sum(i < x.time for i in static)
        keeps_padding = how in ("Max", "Min", "Mean") or (how in ("Sum", "Prod") and x.padding == 0)
        y = _plain(d, operation, attributes, x.value)
        return x.holding(y, x.time - dropped, x.padding if keeps_padding else UNKNOWN)
    each = x.spread(d)
    y = _plain(d, operation, attributes, each)
    if not how.startswith("Arg"):
        return x.reduced(d, y, how)
    if y.node.type.size != each.node.type.size:
        raise ModelFault(_FIXED_SIZE)
    return d.reshape(x.reduced(d, each, how), y.shape)


@_of_padded("Softmax", "LogSoftmax")
def _softmax(d: Draft, operation: str, _: StoredRecord, x: Padded) -> Tensor:
    each = x.spread(d)
    y = d("Minus", each, x.reduced(d, d("ReduceElements", each, reductionOp="LogSum", axis=0), "LogSum"))
    shifted = x.holding(y, x.time, padding_of("Minus", [x, each]))
    return shifted if operation == "LogSoftmax" else x.holding(d("Exp", y), x.time, padding_of("Exp", [shifted]))


@_of_padded("Reshape")
def _reshape(d: Draft, operation: str, attributes: StoredRecord, x: Padded) -> Tensor:
    (begin, end), sizes = reshaped_range(attributes, x), attributes.one("newShape", tuple)
    if not begin <= x.time < end:
        time = x.time if x.time < begin else x.time + len(sizes) - (end - begin)
        return x.holding(_plain(d, operation, attributes, x.value), time, x.padding)
    if min(sizes, default=1) > 0:  # the model knows how long its sequences are
        steps = Steps(max(math.prod(sizes) // math.prod(x.shape[begin:end]), 1), exact=False)
        return _plain(d, operation, attributes, stacked(d, x.packed(d), steps, x.padding))
    for i, size in enumerate(sizes):
        around = math.prod(sizes[:i]), math.prod(sizes[i + 1 :])
        if size < 0 and around == (math.prod(x.shape[begin : x.time]), math.prod(x.shape[x.time : end])):
            shape = (*x.shape[:begin], *sizes[:i], 1, *sizes[i + 1 :], *x.shape[end:])
            return x.holding(d.reshape(x.value, shape), begin + i, x.padding)
    raise ModelFault(_FIXED_SIZE)


@_of_padded("Squeeze")
def _squeeze(d: Draft, _: str, attributes: StoredRecord, x: Padded) -> Tensor:
    listed = "axisVec" in attributes or "axis" in attributes
    ones = {position(axis, len(x.shape)) for axis in axes_of(attributes)} if listed else range(len(x.shape))
    kept = [i for i, size in enumerate(x.shape) if i == x.time or size > 1 or i not in ones]
    return x.holding(d.reshape(x.value, tuple(x.shape[i] for i in kept)), kept.index(x.time), x.padding)


@_of_padded("TransposeAxes")
def _transpose(d: Draft, operation: str, attributes: StoredRecord, x: Padded) -> Tensor:
    y, rank = _plain(d, operation, attributes, x.value), len(x.shape)
    if "axisVec" in attributes:
        return x.holding(y, [position(axis, rank) for axis in axes_of(attributes)].index(x.time), x.padding)
    a, b = (position(attributes.one(key, StoredAxis), rank, beyond=True) for key in ("axis1", "axis2"))
    return x.holding(y, {a: b, b: a}.get(x.time, x.time), x.padding)


@_of_padded("Slice")
def _slice(d: Draft, operation: str, attributes: StoredRecord, x: Padded) -> Tensor:
    cuts = slices(attributes, x)
    if all(axis != x.time for axis, *_ in cuts):
        return x.holding(_plain(d, operation, attributes, x.value), x.time, x.padding)
    (_, begin, end, _), *others = cuts
    if others or x.queries or end != begin + 1:
        raise ModelFault("can take only one of the steps of `sequence.unpack`", "in CNTK, use `sequence.slice`")
    if begin:
        d.sees_padding.append(d.prefix)
    return d("SequenceFirst", d("Slice", x.spread(d), beginIndex=begin, endIndex=end, axis=-1))


@_of_padded("Times", "TransposeTimes")
def _times(d: Draft, operation: str, attributes: StoredRecord, a: Tensor, b: Tensor) -> Tensor:
    first, values = together(d, (a, b))
    y = _plain(d, operation, attributes, *values)
    if operation == "Times":
        kept = attributes.one("outputRank", int)
        inner = max(len(a.shape) - kept, 0)
        of_a = [*range(kept), *(~i for i in range(inner))]  # where each axis goes; a contracted one is negative
    else:
        kept, inner, of_a = 1, 1, [~0, 0]
    of_b = [~i if i < inner else kept + i - inner for i in range(len(b.shape))]
    places = [of[x.time] for x, of in ((a, of_a), (b, of_b)) if isinstance(x, Padded)]
    padding = 0 if padding_of("ElementTimes", (a, b)) == 0 else UNKNOWN
    if len(places) == 1 and places[0] >= 0 and padded(y.shape, places[0] + 1)[places[0]] == 1:
        return first.holding(y, places[0], padding)
    if len(places) == 1 or places[0] != places[1]:
        raise ModelFault(_FIXED_SIZE)
    if places[0] >= 0:
        raise ModelFault("pairs the steps of two results of `sequence.unpack`", "in CNTK, use `sequence.broadcast_as`")
    shape = y.shape
    terms = first.holding(y, 0, padding)
    return d.reshape(terms.reduced(d, terms.spread(d), "Sum"), shape)


@_of_padded("Convolution")
def _along_steps(d: Draft, _: str, attributes: StoredRecord, weights: Tensor, x: Tensor) -> Tensor:
    """Each step is stacked with its neighbours, so that the kernel has one window along `time`."""
    if isinstance(weights, Padded) or not isinstance(x, Padded) or x.queries:
        raise ModelFault("can take the result of `sequence.unpack` only as its data")
    automatic, strides = attributes.many("autoPadding", bool), attributes.one("strides", tuple)
    dilations, rank, time = attributes.one("dilation", tuple, (1,) * len(x.shape)), len(x.shape), x.time
    if not time < rank - 1 or min(map(len, (automatic, strides, dilations, weights.shape))) < rank:
        raise ModelFault("does not slide along the steps of its sequences")
    stride, dilation = strides[time], max(dilations[time], 1)
    if attributes.one("transpose", bool) or (automatic[time] and stride > 2):
        raise ModelFault("is transposed along a sequence, or pads it at a stride above 2, which is not supported")
    reach, each = (weights.shape[time] - 1) * dilation, x.spread(d)
    first = -(reach // 2) if automatic[time] else 0
    if x.padding != 0 and automatic[time]:
        d.sees_padding.append(d.prefix)
    neighbours = [
        d("PastValue" if step < 0 else "FutureValue", each, timeStep=abs(step), defaultHiddenActivation=0.0)
        if step
        else each
        for step in range(first, first + reach + 1, dilation)
    ]
    window = d.splice(neighbours, time)
    if not automatic[time] and reach:
        window = d("Slice", window, beginIndex=0, endIndex=-reach, axis=-1)
    if stride > 1:
        starts = d("Where", d("Equal", d("ElementMod", step_numbers(d, window), stride), 0))
        window = d("GatherPacked", d("PackedIndex", window, starts), window)
    geometry = {
        "dimPadding": [*automatic[:time], False, *automatic[time + 1 :]],
        "dimDilation": [*dilations[:time], 1, *dilations[time + 1 :]],
    }
    y = convolution(d, attributes, weights, window, rank, **geometry)
    return Padded.of(y, time, UNKNOWN, y)
