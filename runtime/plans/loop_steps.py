"""Runs a recurrence that is not a scan: in one persistent launch, or in a few launches for each time step."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from brainc.kernels import kernel as k
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Launcher
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, Value, storage
from brainc.lowering.loops.stepping import input_name, result_name
from brainc.lowering.schedule.plan import Step
from brainc.lowering.sequences import axis_of
from brainc.runtime.plans.state import RunState
from brainc.runtime.plans.steps import KernelStep, LibraryStep, run_in_order


class _TimeStepState(RunState):
    """The buffers of a loop's step, in which the loop's own inputs and results have other names."""

    def __init__(self, outer: RunState, stage: Step) -> None:
        super().__init__(outer.device, outer.layouts, {}, outer.tickets)
        assert stage.recurrence is not None
        self._outer, self.flags = outer, outer.flags
        self.running = outer.rows(PER_SEQUENCE)
        self.clock: torch.Tensor | None = None  # the number of running sequences, and the number of the step
        inputs, loop = stage.recurrence.plan.inputs, stage.group.tasks[0].value
        for i in stage.recurrence.buffers(loop):
            self.buffers[inputs[input_name(i)]] = outer.buffers[storage(loop.inputs[i])]
        for result in stage.writes:
            assert isinstance(result.op, p.Result)
            self.buffers[inputs[result_name(result.op.number)]] = outer.allocate(result)

    def rows(self, axis: Axis) -> int:
        return self.running if axis == RUNNING else self._outer.rows(axis)

    def table(self, axis: Axis, column: k.LayoutColumn, large_blocks: bool) -> torch.Tensor:
        if axis == RUNNING and self.clock is not None:
            return self.clock
        return self._outer.table(axis, column, large_blocks)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return self._outer.empty(shape, dtype)


class PersistentStep(KernelStep):
    """One launch that runs all time steps of a loop."""

    def __init__(self, step: Step, kernel: Kernel, launcher: Launcher, flags: dict[k.Flag, int]) -> None:
        assert step.recurrence is not None
        writes: list[Value] = [value for phase in step.recurrence.plan.steps for value in phase.writes]
        if step.recurrence.carried is not None:  # all else stays in registers
            writes = [value for value in writes if isinstance(value.op, p.Scatter)]
        super().__init__(step, kernel, launcher, flags, writes)

    def run(self, state: RunState) -> None:
        super().run(_TimeStepState(state, self.step))


class RepeatedSteps:
    """Kernels read the step's number from memory, so the launches of all steps can be recorded in one CUDA graph."""

    def __init__(self, stage: Step, steps: Sequence[KernelStep | LibraryStep]) -> None:
        self.step, self.steps = stage, steps
        self.axis = axis_of(stage.writes[0])
        inner = [table for runnable in steps if isinstance(runnable, KernelStep) for table in runnable.tables]
        self.tables = [k.LayoutTable(self.axis, "clock"), *(table for table in inner if table.axis != RUNNING)]

    def run(self, state: RunState) -> None:
        inner = _TimeStepState(state, self.step)
        clocks = state.table(self.axis, "clock", False).view(-1, 2)
        for time, inner.running in enumerate(state.running_counts(self.axis)):
            inner.clock = clocks[time]
            run_in_order(self.steps, inner)
