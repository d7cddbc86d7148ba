"""A plan's kernel steps as kernels for a CPU."""

from __future__ import annotations

from collections.abc import Callable

from brainc.kernels.body.names import kernel_name
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.across_rows import emit_batch, emit_sequences
from brainc.kernels.cpu.algorithms.emit import emit_algorithm
from brainc.kernels.cpu.kernel import Builder, CpuKernel
from brainc.kernels.cpu.loops import emit_loop
from brainc.kernels.cpu.pairs.frames import emit_pairs
from brainc.kernels.cpu.products.frames import emit_product
from brainc.kernels.cpu.products.summed import emit_summed_product
from brainc.kernels.cpu.sequences import emit_emitted_rows, emit_scan, emit_where
from brainc.kernels.cpu.sweeps import emit_sweep
from brainc.kernels.cpu.tiles import emit_tiles
from brainc.lowering.ir.primitives import Search
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Plan, Step


def _tiles(builder: Builder, step: Step) -> None:
    if [value.op for value in step.group.members] == [Search(of_counts=True)]:
        emit_emitted_rows(builder, step)
        return
    body = Body(builder.addresses, step.reads, branches=True)
    emit_tiles(builder, body, step, *builder.rows(step.group.axis))


_FRAMES: dict[Form, Callable[[Builder, Step], None]] = {
    Form.TILES: _tiles,
    Form.PRODUCT: emit_product,
    Form.SUMMED: emit_summed_product,
    Form.BATCH: emit_batch,
    Form.SEQUENCES: emit_sequences,
    Form.WHERE: emit_where,
    Form.SCAN: emit_scan,
    Form.LOOP: emit_loop,
    Form.PAIRS: emit_pairs,
    Form.ALGORITHM: emit_algorithm,
    Form.SWEEP: lambda builder, step: emit_sweep(builder, step, _emit_frame),
}


def _emit_frame(builder: Builder, step: Step) -> None:
    _FRAMES[step.group.form](builder, step)


def emit_plan(plan: Plan, prefix: str = "k") -> dict[int, CpuKernel]:
    """A kernel for each step that is not a library call, by the step's position. The plan must be for a CPU."""
    return {i: emit_step(step, f"{prefix}{i}") for i, step in enumerate(plan.steps) if not step.is_library}


def emit_step(step: Step, prefix: str) -> CpuKernel:
    builder = Builder(step.group.target)
    builder.addresses.overwritten = step.overwrites
    _emit_frame(builder, step)
    return builder.kernel(kernel_name(step.writes, prefix))
