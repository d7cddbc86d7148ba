"""The kernel of `Alignments` on a CPU, which adds up a frame's occupancies as the backward pass comes to it."""

from __future__ import annotations

from brainc.kernels.algorithms.ctc import each_transcript
from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.cpu.reductions import sum_of_lanes
from brainc.kernels.ir import expressions as e


def emit_alignments(frame: Frame) -> None:
    code = frame.code
    with each_transcript(frame) as passes:
        total, occupancy = passes.forward(), passes.occupancy
        if occupancy is None:
            return
        with passes.going_back() as time:
            row = code.define("row", (passes.first_frame + time) * passes.classes)
            whole_vectors = passes.classes // frame.lanes * frame.lanes
            with frame.blocks("token", 0, whole_vectors) as token:
                code.store(occupancy, row + token, 0)
            with frame.loop("token", whole_vectors, passes.classes) as token:
                code.store(occupancy, row + token, 0)
            blanks = code.mutable("blanks", e.broadcast(e.number(0, passes.real), frame.lane.lanes))
            with passes.shares(time, total) as shares:
                code.assign(blanks, blanks + shares.gap)
                token = passes.class_of(shares.i - 1, shares.is_label)
                code.store(occupancy, row + token, shares.label, shares.is_label, adds=True)
            code.store(occupancy, row + passes.blank, sum_of_lanes(code, blanks, frame.lanes), adds=True)
