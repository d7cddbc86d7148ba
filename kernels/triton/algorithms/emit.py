"""Which function writes the kernel of each `Algorithm` for a GPU."""

from __future__ import annotations

from collections.abc import Callable

from brainc.kernels.algorithms.edit_distance import emit_edits
from brainc.kernels.triton.algorithms import lattices
from brainc.kernels.triton.algorithms.ctc import emit_alignments
from brainc.kernels.triton.algorithms.frame import GpuFrame
from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.lowering.algorithms.transcripts import Alignments, Edits
from brainc.lowering.ir.graph import PER_SEQUENCE
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step

KERNELS: dict[type, Callable[[GpuFrame], None]] = {
    Alignments: emit_alignments,
    Edits: emit_edits,
    **lattices.KERNELS,
}


def algorithm_kernel(step: Step, name: str) -> Kernel:
    frame = GpuFrame(step)
    KERNELS[type(frame.op)](frame)
    geometry = Geometry(Form.ALGORITHM, PER_SEQUENCE, frame.programs, 1, frame.lanes, 0, 8, warps=frame.warps)
    return frame.tile.kernel(name, step.writes, (), geometry)
