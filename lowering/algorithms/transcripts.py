"""The algorithms that hold a transcript against frames, or against another transcript."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Type


def _is_tokens(type: Type) -> bool:
    return type.axis is not None and type.shape == () and type.dtype is DType.INDEX


@dataclass(frozen=True)
class Alignments(p.Algorithm):
    """(scores, peak, log_mass, labels, [deadlines]) -> the two results of CTC.

    Those are the logarithm of each transcript's probability, and each class's *occupancy* of each frame: its share of
    that probability, or 0 if there is none. A class's log-probability is `scores - peak - log_mass`. A label may
    occupy the frames up to its deadline, and the blank before it one fewer.
    """

    blank: int

    def result_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        scores, peak, log_mass, labels, *deadlines = operands
        p.require(scores.axis and len(scores.shape) == 1 and self.blank < scores.size, "a frame has a score a class")
        p.require(peak == log_mass == Type((1,), scores.dtype, scores.axis), "each frame needs its normaliser")
        p.require(_is_tokens(labels) and deadlines in ([], [labels]), "labels and deadlines are indices on one axis")
        return Type((), scores.dtype, PER_SEQUENCE), scores


@dataclass(frozen=True)
class Edits(p.Algorithm):
    """(a, b) -> the number of edits in the cheapest way from the tokens of a to those of b.

    Equal tokens always match. Among other ways of equal cost a substitution comes first, and then an insertion.
    """

    substitution: float
    deletion: float
    insertion: float

    def result_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        p.require(len(operands) == 2 and all(map(_is_tokens, operands)), "it compares two sequences of indices")
        return (Type((), DType.INDEX, PER_SEQUENCE),)
