"""The criteria that weigh an utterance's reference states against a lattice of its competitors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from brainc.dsl.network.graph import Axes, Field, Node
from brainc.dsl.network.types import Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault, require_dynamic
from brainc.dsl.ops.criteria import Pairwise
from brainc.dsl.ops.kinds import signature

WITH_INPUT, FROM_READER = "LatticeSequenceWithSoftmax", "SequenceWithSoftmax"
LATTICE = 3  # the place of the lattices among the inputs
FILES = ("symListPath", "phonePath", "stateListPath", "transProbPath")
DEFAULTS = {
    "hSmoothingWeight": 0.95,
    "frameDropThresh": 1e-10,
    "doReferenceAlign": False,
    "seqGammarUsesMBR": False,
    "seqGammarAMF": 14.0,
    "seqGammarLMF": 14.0,
    "seqGammarBMMIFactor": 0.0,
    "seqGammarWordPen": 0.0,
}


def check_option(name: str, value: float) -> None:
    if name == "doReferenceAlign" and value:
        help = "it does not work in CNTK either; align the labels beforehand, and remove the option"
        raise Fault("does not support `doReferenceAlign`", help=help)
    if not math.isfinite(value):
        raise Fault(f"needs a finite number for `{name}`")
    if name == "seqGammarAMF" and value <= 0:
        raise Fault("needs a `seqGammarAMF` above 0", help="acoustic scores are divided by it")
    if name == "hSmoothingWeight" and not 0 <= value <= 1:
        raise Fault("needs an `hSmoothingWeight` from 0 to 1", help="cross-entropy gets the rest of the weight")


def _options(*, own: bool) -> dict[str, Field]:
    return {name: Field(kinds.flag if isinstance(x, bool) else kinds.number, x, own) for name, x in DEFAULTS.items()}


class SequenceCriterion(Pairwise):
    """(labels, scores, log-likelihoods). The older reader gives the lattices, and training sets the options."""

    arity = (3, 3)
    fields = signature(**_options(own=True))

    def prepare(self, node: Node) -> None:
        for name in DEFAULTS:
            check_option(name, node.options[name])

    def infer(self, node: Node, axes: Axes) -> Type:
        require_dynamic(*node.inputs)
        self.paired(node, axes, LATTICE)
        node.attrs = {"over": "batch", "reduction": "sum", "whole_sequences": True}
        return Type((1,))

    def reads_whole(self, node: Node) -> Sequence[Node]:
        return node.inputs


class LatticeCriterion(SequenceCriterion):
    """The same with the lattices as a fourth input, and the files that describe their units."""

    arity = (4, 4)
    fields = signature(**dict.fromkeys(FILES, Field(kinds.text)), **_options(own=False))

    def infer(self, node: Node, axes: Axes) -> Type:
        result, lattice = super().infer(node, axes), node.inputs[LATTICE]
        help = "write `latticeAxis = DynamicAxis ()` and `lattice = Input {1, dynamicAxis=latticeAxis}`"
        if lattice.op.name != "InputValue":
            raise Fault("needs a dense `Input` for the lattices", lattice, help=help)
        if lattice.type.size != 1:
            raise Fault(
                f"needs the shape [1] for the lattices, not {show_shape(lattice.type.shape)}", lattice, help=help
            )
        if any(x.type.axis == lattice.type.axis for x in node.inputs[:LATTICE]):
            raise Fault("needs the lattices on a dynamic axis of their own", lattice, help=help, about_axes=True)
        return result


OPS = (SequenceCriterion(FROM_READER), LatticeCriterion(WITH_INPUT))
