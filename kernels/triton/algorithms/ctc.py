"""The kernel of `Alignments` on a GPU.

The backward pass leaves each share where the forward pass's sum was. A last pass, with lanes along the frames, adds
them up label by label. So equal labels need no atomic additions, and every run has the same bits.
"""

from __future__ import annotations

from brainc.kernels.algorithms.ctc import Passes, each_transcript
from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Pointer
from brainc.lowering.ir.graph import DType


def emit_alignments(frame: Frame) -> None:
    code = frame.code
    with each_transcript(frame) as passes:
        total, occupancy = passes.forward(), passes.occupancy
        if occupancy is None:
            return
        size = code.define("size", passes.frames * passes.classes)
        with frame.blocks("element", 0, size) as element:
            code.store(occupancy, passes.first_frame * passes.classes + element, 0, element < size)
        with passes.going_back() as time, passes.shares(time, total) as shares:
            row = passes.forward_row(time + 1)
            frame.barrier()  # all threads have read what is overwritten
            code.store(row.pointer, row.gap(shares.i), e.cast(shares.gap, DType.DOUBLE))
            code.store(row.pointer, row.label(shares.i - 1), e.cast(shares.label, DType.DOUBLE))
        frame.barrier()
        with frame.blocks("time", 0, passes.frames) as time:
            _add_up(frame, passes, occupancy, time)


def _add_up(frame: Frame, passes: Passes, occupancy: Pointer, time: Expression) -> None:
    code, row = frame.code, passes.forward_row(time + 1)
    is_frame = code.define("is_frame", time < passes.frames)

    def add(token: Expression, share: Expression) -> None:
        at = code.define("at", (passes.first_frame + time) * passes.classes + token)
        code.store(occupancy, at, e.load(occupancy, at, is_frame) + e.cast(share, passes.real), is_frame)
        frame.barrier()

    blanks = code.mutable("blanks", e.load(row.pointer, row.gap(passes.labels), is_frame))
    with frame.loop("i", 0, passes.labels) as i:
        code.assign(blanks, blanks + e.load(row.pointer, row.gap(i), is_frame))
        add(passes.class_of(i), e.load(row.pointer, row.label(i), is_frame))
    add(e.number(passes.blank), blanks)
