"""Which function computes each `Algorithm`. It gives all the results, and autograd does not follow it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import Tensor

from brainc.lowering.algorithms.lattices import AlignSegments, ShareByState, WeighPaths
from brainc.lowering.algorithms.transcripts import Alignments, Edits
from brainc.lowering.ir.graph import Value
from brainc.runtime.eager.algorithms.lattices import align_segments, share_by_state, weigh_paths
from brainc.runtime.eager.algorithms.transcripts import alignments, edits
from brainc.runtime.layout import Layouts

FORMS: dict[type, Callable[[Value, Sequence[Tensor], Layouts], Sequence[Tensor]]] = {
    Alignments: alignments,
    Edits: edits,
    AlignSegments: align_segments,
    WeighPaths: weigh_paths,
    ShareByState: share_by_state,
}


def run_algorithm(value: Value, operands: Sequence[Tensor], layouts: Layouts) -> Sequence[Tensor]:
    return FORMS[type(value.op)](value, [x.detach() for x in operands], layouts)
