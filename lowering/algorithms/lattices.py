"""The three passes over a lattice. The first operand of each is the lattice's words (`lowering/ir/lattice_words.py`).

A result on the lattice's axis holds numbers only at the places that its pass names. No pass trusts the words: whatever
they hold, it stays within its operands and results.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Type


def _require_words(*types: Type) -> None:
    is_right = all(x == types[0] and x.axis and x.shape == () and x.dtype.is_real for x in types)
    p.require(is_right, "a lattice's words, and what is found for them, are one real number a row")


def _require_states(reference: Type) -> None:
    p.require(reference.axis and reference.shape == () and reference.dtype is DType.INDEX, "a frame has one state")


@dataclass(frozen=True)
class AlignSegments(p.Algorithm):
    """(words, log-likelihoods, reference states) -> each segment's best path through its HMM, by Viterbi's search.

    It gives the fields of `Aligned` at a segment's place, and the path's states from its `PATH` on.
    """

    def result_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        words, likelihoods, reference = operands
        _require_words(words)
        _require_states(reference)
        is_right = likelihoods.axis == reference.axis and len(likelihoods.shape) == 1
        p.require(is_right and likelihoods.dtype is words.dtype, "a frame has a log-likelihood for each state")
        return [words]


@dataclass(frozen=True)
class WeighPaths(p.Algorithm):
    """(words, alignment) -> a total over all paths of each lattice, and each segment's share of it, at its place.

    For MMI the total is the logarithm of the paths' weights, and a share is a posterior. For `accuracy` (sMBR) it is
    the expected number of correct frames. A share is the total's derivative by the segment's acoustic score, times
    `acoustic_divisor`.
    """

    acoustic_divisor: float
    language_factor: float
    word_penalty: float
    boost: float
    accuracy: bool

    def result_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        _require_words(*operands)
        return [Type((), DType.DOUBLE, PER_SEQUENCE), operands[0]]


@dataclass(frozen=True)
class ShareByState(p.Algorithm):
    """(words, alignment, shares, reference states) -> for each frame and state, the shares of the segments in it.

    The reference only says which frames there are.
    """

    states: int

    def result_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        *words, reference = operands
        _require_words(*words)
        _require_states(reference)
        return [Type((self.states,), words[0].dtype, reference.axis)]
