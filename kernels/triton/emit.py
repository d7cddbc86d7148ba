"""A plan's kernel steps as Triton functions."""

from __future__ import annotations

from brainc.kernels.body.names import kernel_name
from brainc.kernels.triton.algorithms.emit import algorithm_kernel
from brainc.kernels.triton.forms import Emitter
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.pairs.general import GeneralFrame
from brainc.kernels.triton.pairs.tiled import TiledFrame, has_tiles
from brainc.kernels.triton.products import cell_kernel
from brainc.kernels.triton.recurrences.loops import persistent_kernel
from brainc.kernels.triton.recurrences.registers import register_kernel
from brainc.kernels.triton.recurrences.scans import ScanEmitter
from brainc.kernels.triton.states.loops import matrix_kernel
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Plan, Step
from brainc.lowering.schedule.steps import pair_walk


def emit_plan(plan: Plan, prefix: str = "k") -> dict[int, Kernel]:
    """A kernel for each step that is not a library call, by the step's position."""
    kernels: dict[int, Kernel] = {}
    by_fingerprint: dict[str, Kernel] = {}
    for number, step in enumerate(plan.steps):
        if not step.is_library:
            kernel = _kernel(step, kernel_name(step.writes, f"{prefix}{number}"))
            first = by_fingerprint.setdefault(kernel.fingerprint, kernel)
            kernel.twin = None if first is kernel else first
            kernels[number] = kernel
    return kernels


def _kernel(step: Step, name: str) -> Kernel:
    if step.block_loop:
        return matrix_kernel(step, name)
    if step.recurrence:
        return (persistent_kernel if step.recurrence.carried is None else register_kernel)(step, name)
    if step.group.form is Form.PAIRS:
        walk = pair_walk(step)
        return (TiledFrame if has_tiles(walk) else GeneralFrame)(step, walk).kernel(name)
    if step.group.form is Form.ALGORITHM:
        return algorithm_kernel(step, name)
    if step.group.form is Form.CELL:
        return cell_kernel(step, name)
    return (ScanEmitter if step.group.form in (Form.SCAN, Form.CHUNKS) else Emitter)(step).kernel(name)
