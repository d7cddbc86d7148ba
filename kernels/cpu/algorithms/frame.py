"""The frame of an `Algorithm` on a CPU: threads share out the sequences, and each has one room for all of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.sequences import each_sequence
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.kernel import Extent
from brainc.lowering.ir.graph import Axis, DType
from brainc.lowering.schedule.steps import Step


class CpuFrame(Frame):
    """Its lanes are those of a vector of floats."""

    def __init__(self, builder: Builder, step: Step) -> None:
        lanes = builder.target.vector_bytes // DType.FLOAT.bytes
        super().__init__(step, builder.addresses, e.lane_numbers("lane", lanes))
        self.builder = builder

    @contextmanager
    def each_sequence(self, axis: Axis, work: Operand) -> Iterator[Expression]:
        with each_sequence(self.builder, axis, work) as (sequence, _, _):
            yield sequence.index

    def barrier(self) -> None:
        """One thread has all the lanes."""

    def _rows_before(self, rows: Extent, sequence: Expression) -> Expression:
        return self.builder.thread * (self.longest(rows.axis) + rows.spare)
