"""Which function writes the kernel of each `Algorithm` for a CPU."""

from __future__ import annotations

from collections.abc import Callable

from brainc.kernels.algorithms.edit_distance import emit_edits
from brainc.kernels.cpu.algorithms import lattices
from brainc.kernels.cpu.algorithms.ctc import emit_alignments
from brainc.kernels.cpu.algorithms.frame import CpuFrame
from brainc.kernels.cpu.kernel import Builder
from brainc.lowering.algorithms.transcripts import Alignments, Edits
from brainc.lowering.schedule.steps import Step

KERNELS: dict[type, Callable[[CpuFrame], None]] = {
    Alignments: emit_alignments,
    Edits: emit_edits,
    **lattices.KERNELS,
}


def emit_algorithm(builder: Builder, step: Step) -> None:
    frame = CpuFrame(builder, step)
    KERNELS[type(frame.op)](frame)
