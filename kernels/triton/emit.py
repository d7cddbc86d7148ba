"""A plan's kernel steps as Triton functions."""

from __future__ import annotations

from brainc.kernels.kernel import Kernel
from brainc.kernels.triton.forms import Emitter
from brainc.kernels.triton.loops import ScanEmitter, persistent_kernel
from brainc.kernels.triton.source import name_for
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Plan, Step


def emit_plan(plan: Plan, prefix: str = "k") -> dict[int, Kernel]:
    """A kernel for each step that is not a library call, by the step's position."""
    return {i: _kernel(step, f"{prefix}{i}") for i, step in enumerate(plan.steps) if not step.is_library}


def _kernel(step: Step, prefix: str) -> Kernel:
    origins = [value.origin for value in step.writes if value.origin]
    origin = next((origin for origin in origins if origin.whole), origins[-1] if origins else None)
    name = f"{prefix}_{name_for(origin, 'part')}"
    if step.group.form is Form.LOOP:
        return persistent_kernel(step, name)
    return (ScanEmitter if step.group.form is Form.SCAN else Emitter)(step).kernel(name)
