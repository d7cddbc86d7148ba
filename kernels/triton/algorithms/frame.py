"""The frame of an `Algorithm` on a GPU: each sequence has a program, and a room that follows its own length."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from brainc.kernels.algorithms.frame import Frame
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.ir.statements import Barrier
from brainc.kernels.kernel import Extent
from brainc.kernels.triton.tile import Tile
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType
from brainc.lowering.schedule.steps import Step


class GpuFrame(Frame):
    """Its lanes lie along the tile's axis `k`. A kernel may first ask for other `warps`, or more `programs`."""

    warps = 4
    programs = 1  # of each sequence, which are neighbours in the grid

    def __init__(self, step: Step) -> None:
        self.tile = Tile(["k"])
        super().__init__(step, self.tile.addresses, self.tile.code.define("k", e.lane_numbers("k", 32 * self.warps)))

    @contextmanager
    def each_sequence(self, axis: Axis, work: Operand) -> Iterator[Expression]:
        sequence = self.code.define("seq", e.cast(gpu.program_number(0), DType.INDEX) // self.programs)
        with self.code.when(sequence < self.tile.count(PER_SEQUENCE)):  # a CUDA graph has spare programs
            yield sequence

    def barrier(self) -> None:
        self.code.add(Barrier())

    def _rows_before(self, rows: Extent, sequence: Expression) -> Expression:
        return self.bounds(rows.axis, sequence)[0] + sequence * rows.spare

    @contextmanager
    def loop(
        self, name: str, begin: Operand, end: Operand, step: int = 1, *, delayed: tuple[Pointer, ...] = ()
    ) -> Iterator[Expression]:
        """Triton keeps a counter after its loop, so no variable of a later loop may have its name."""
        with super().loop(f"{name}_counter", begin, end, step, delayed=delayed) as counter:
            yield self.code.define(name, gpu.typed(counter))
