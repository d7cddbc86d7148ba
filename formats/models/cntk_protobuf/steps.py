"""Between a sequence and a static axis of steps, as Keras went to and fro around each recurrent layer."""

from __future__ import annotations

import math

from brainc.formats.models.cntk_protobuf.draft import Draft, Steps, Tensor, translates
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredRecord


def step_numbers(d: Draft, like: Tensor) -> Tensor:
    return d("ReconcileDynamicAxis", d("Where", d("ReconcileDynamicAxis", 1, like)), like)


def first_steps(d: Draft, x: Tensor, like: Tensor) -> Tensor:
    """As many steps of x as `like` has, on its axis."""
    y = d("GatherPacked", d("PackedIndex", x, step_numbers(d, like)), x)
    y.scalar = x.scalar
    return y


def _repeated(d: Draft, x: Tensor, count: int) -> Tensor:
    """A sequence of so many steps for each sample of x."""
    return d("Where", d("ReconcileDynamicAxis", count, x))


def _unstacked(d: Draft, x: Tensor) -> Tensor:
    """With a step for each part of the last axis."""
    if not x.shape or x.node.type.axis is None:
        raise ModelFault("needs an operand with a static axis and a batch axis")
    *sample, count = x.shape
    if count == 1:
        y = d("ReconcileDynamicAxis", x, _repeated(d, x, 1))
    else:
        y = d("LegacyReshape", x, numRows=math.prod(sample))
    d.steps[y.node.type.axis] = Steps(count, exact=True)
    return d.reshape(y, tuple(sample))


@translates("ToSequence", operands=range(1, 3))
def _to_sequence(d: Draft, _: StoredRecord, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return _unstacked(d, x)
    y = first_steps(d, _unstacked(d, x), d("Where", lengths))
    d.steps[y.node.type.axis] = Steps(x.shape[-1], exact=False)
    return y


@translates("ToSequenceLike", operands=2)
def _to_sequence_like(d: Draft, _: StoredRecord, x: Tensor, like: Tensor) -> Tensor:
    y = _unstacked(d, x)
    return y if y.node.type.axis == like.node.type.axis else first_steps(d, y, like)


def stacked(d: Draft, x: Tensor, steps: Steps, padding: float) -> Tensor:
    """The steps of each sequence along a new last axis."""
    shape = (*x.shape, steps.length)
    if not steps.exact:
        every = _repeated(d, d("SequenceFirst", x), steps.length)
        places = d("PackedIndex", every, step_numbers(d, x))
        present = d("ScatterPacked", every, places, d("ReconcileDynamicAxis", 1, x))
        x = d("If", present, d("ScatterPacked", every, places, x), padding)
    return d.reshape(d("SequenceFirst", d("LegacyReshape", x, numRows=math.prod(shape))), shape)
