"""Runs a plan that was scheduled for the CPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch

from brainc.kernels.cpu.emit import emit_plan
from brainc.kernels.cpu.past_cache import unread_outputs
from brainc.kernels.kernel import checks_bounds
from brainc.lowering.schedule.steps import Plan
from brainc.runtime.layout import Layouts
from brainc.runtime.native.program import ProgramWriter
from brainc.runtime.native.steps import CheckedKernelStep, KernelStep, LibraryStep


class NativeExecutor:
    """A plan as a function of tensors. It keeps nothing from call to call, so any number of threads may use it."""

    def __init__(self, plan: Plan, prefix: str = "k", into: Collection[str] = ()) -> None:
        """`into` names outputs without an axis for which every call gives a contiguous tensor to fill."""
        kernels, kernel_step = emit_plan(plan, prefix), CheckedKernelStep if checks_bounds() else KernelStep
        self.plan, unread = plan, unread_outputs(plan)
        self.steps: list[KernelStep | LibraryStep] = [
            kernel_step(step, kernels[i], unread) if i in kernels else LibraryStep(step)
            for i, step in enumerate(plan.steps)
        ]
        self._program = ProgramWriter(plan, self.steps, into).program()

    def __call__(self, tensors: Mapping[str, torch.Tensor], layouts: Layouts) -> dict[str, torch.Tensor]:
        """Adds the layouts that the plan's `Where`s decide to `layouts`."""
        return self._program(tensors, layouts)

    def forget_parameters(self) -> None:
        """There is nothing to forget."""
