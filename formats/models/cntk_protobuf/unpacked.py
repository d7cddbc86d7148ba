"""Translates what CNTK does with `sequence.unpack`, which pads sequences and makes their steps a static axis.

No such tensor is made here. It is followed through reductions, transposes and convolutions until it is packed again.
"""

from __future__ import annotations

import math

from brainc.formats.models.cntk_protobuf.draft import Draft, Tensor, axes_of, position, translates
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord
from brainc.formats.models.cntk_protobuf.views import convolution, transpose

UNPACKED = "UnpackSequence"  # as a tensor's operation. Without an input, it stands for a mask or for lengths.
_NEUTRAL_PADDING = {"Sum": 0, "Prod": 1, "Max": -math.inf, "LogSum": -math.inf, "Min": math.inf}


def _unpacked(x: Tensor, time: int, padding: float) -> Tensor:
    """x is a sequence, with an axis of size 1 at `time`, where the padded tensor has its steps."""
    return Tensor(x.node, UNPACKED, {"time": time, "padding": padding}, [x])


@translates(UNPACKED)
def _unpack(d: Draft, attributes: StoredRecord, x: Tensor) -> list[Tensor]:
    y = _unpacked(d.reshape(x, (*x.shape, 1)), len(x.shape), attributes.one("sequenceUnpackPaddingValue", float))
    return [y, Tensor(x.node, UNPACKED, {}, [])]


@translates("ConvolutionSequenceShape", operands=2)
def _lengths(d: Draft, _: StoredRecord, weights: Tensor, x: Tensor) -> Tensor:
    return Tensor(x.node, UNPACKED, {"lengths": True}, [])


def of_unpacked(d: Draft, operation: str, attributes: StoredRecord, operands: list[Tensor]) -> Tensor:
    """Translates a function that has an unpacked operand."""
    unpacked = operands[-1 if operation == "Convolution" else 0]
    if operation == "StopGradient" and not unpacked.inputs:
        return unpacked
    if unpacked.operation == UNPACKED and unpacked.inputs:
        (x,), time, padding = unpacked.inputs, unpacked.options["time"], unpacked.options["padding"]
        rank, others = len(x.shape), (*x.shape[:time], *x.shape[time + 1 :])
        match operation:
            case "ReduceElements" if [axis.number for axis in axes_of(attributes)] in ([time], [time - rank]):
                if _NEUTRAL_PADDING.get(how := attributes.one("reductionOpName", str)) == padding:
                    y = d("ReduceElements", _viewed(d, x, others), reductionOp=how, axis="sequence")
                    return d.reshape(y, x.shape if attributes.one("reductionKeepDimensions", bool, True) else others)
            case "TransposeAxes":
                return _unpacked(transpose(d, attributes, x), _moved(attributes, time, rank), padding)
            case "Convolution" if len(operands) == 2 and operands[0].operation != UNPACKED and padding == 0:
                return _unpacked(_along_steps(d, attributes, operands[0], x, time), time, math.nan)
            case "ToSequence" | "ToSequenceLike" if time == rank - 1 and len(operands) == 2:
                if operation == "ToSequenceLike" or "lengths" in operands[1].options:
                    return _viewed(d, x, others)
    raise ModelFault("works on the result of `sequence.unpack`, which is supported only in reductions and convolutions")


def _viewed(d: Draft, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return d.reshape(x.inputs[0] if x.operation == "Reshape" else x, shape)


def _moved(attributes: StoredRecord, time: int, rank: int) -> int:
    if "axisVec" in attributes:
        return [position(axis, rank) for axis in axes_of(attributes)].index(time)
    a, b = (position(attributes.one(key, StoredAxis), rank) for key in ("axis1", "axis2"))
    return {a: b, b: a}.get(time, time)


def _along_steps(d: Draft, attributes: StoredRecord, weights: Tensor, x: Tensor, time: int) -> Tensor:
    """Each step is stacked with its neighbours, so that the kernel has one window along `time`."""
    padded, strides = attributes.many("autoPadding", bool), attributes.one("strides", tuple)
    dilations, rank = attributes.one("dilation", tuple, (1,) * len(x.shape)), len(x.shape)
    if not time < rank - 1 or min(map(len, (padded, strides, dilations, weights.shape))) < rank:
        raise ModelFault("does not slide along the steps of its sequences")
    if strides[time] != 1 or dilations[time] != 1 or attributes.one("transpose", bool):
        raise ModelFault("has a stride, a dilation or a transpose along a sequence, which is not supported")
    kernel = weights.shape[time]
    first = -((kernel - 1) // 2) if padded[time] else 0
    steps = [
        d("PastValue" if step < 0 else "FutureValue", x, timeStep=abs(step), defaultHiddenActivation=0.0) if step else x
        for step in range(first, first + kernel)
    ]
    window = d.splice(steps, time)
    if not padded[time] and kernel > 1:
        window = d("Slice", window, beginIndex=0, endIndex=1 - kernel, axis=-1)
    return convolution(d, attributes, weights, window, rank, dimPadding=[*padded[:time], False, *padded[time + 1 :]])
