"""Runs a plan that was scheduled for the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import torch

from brainc.dsl.diagnostics.errors import Error
from brainc.kernels import kernel as k
from brainc.kernels.cpu.emit import emit_plan
from brainc.kernels.cpu.kernel import is_passed_by_value
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Shape, Value
from brainc.lowering.loops.stepping import input_name, result_name
from brainc.lowering.schedule.steps import Plan, Step
from brainc.runtime.layout import Layouts
from brainc.runtime.native.slots import RunState, Slots
from brainc.runtime.native.steps import CLOCK, CheckedKernelStep, KernelStep, LibraryStep, RepeatedSteps
from brainc.runtime.tensors import readable

Stage = KernelStep | LibraryStep | RepeatedSteps


class _Segment:
    """Stages whose layouts are all known before the first of them runs. All but a plan's last end with a `Where`."""

    def __init__(self, stages: Sequence[Stage], slots: Slots) -> None:
        self._stages = stages
        calls = [call for stage in stages for call in (stage.steps if isinstance(stage, RepeatedSteps) else [stage])]
        values = [x for stage in stages for x in stage.step.values]
        self._agreements = list(dict.fromkeys(x for x in values if isinstance(x.op, p.Agree)))
        arguments = [argument for call in calls for argument in call.arguments]
        tables = dict.fromkeys(x for x in arguments if isinstance(x, k.LayoutTable) and x != CLOCK)
        self._tables = [(slots.of(x), x.axis, x.column) for x in tables if not is_passed_by_value(x)]
        steps = [step for stage in stages for step in (stage.step, *stage.step.phases)]
        axes = [axis for step in steps for axis in (step.group.axis, *(x.axis for x in (*step.reads, *step.writes)))]
        axes += [table.axis for table in tables]
        self._counts = [(slots.rows(x), x) for x in dict.fromkeys(axes) if x and x not in (PER_SEQUENCE, RUNNING)]
        last = stages[-1].step.writes[0].op
        self._where, self._lengths = last if isinstance(last, p.Compact) else None, slots.of(k.Lengths())

    def run(self, run: RunState) -> None:
        words, layouts = run.words, run.layouts
        for agreement in self._agreements:
            layouts.check(agreement)
        for slot, axis in self._counts:
            words[slot] = layouts[axis].count
        for slot, axis, column in self._tables:
            words[slot] = layouts[axis].address(column)
        if self._where:
            lengths = np.empty(layouts.sequences, np.int64)
            words[self._lengths] = lengths.ctypes.data
        for stage in self._stages:
            stage.run(run)
        if self._where:
            layouts.define(self._where, lengths)


def _segments(steps: Sequence[KernelStep | LibraryStep], slots: Slots) -> Iterator[_Segment]:
    stages: list[Stage] = []
    for loop, calls in groupby(steps, lambda call: call.step.loop):
        for stage in [RepeatedSteps(loop, list(calls), slots)] if loop else calls:
            stages.append(stage)
            if isinstance(stage.step.writes[0].op, p.Compact):
                yield _Segment(stages, slots)
                stages = []
    if stages:
        yield _Segment(stages, slots)


class NativeExecutor:
    """A plan as a function of tensors. It keeps nothing from call to call, so any number of threads may use it."""

    def __init__(self, plan: Plan, prefix: str = "k") -> None:
        self.plan, slots = plan, Slots()
        for stage in plan.stages:
            _name_buffers_of_loop(stage, slots)
            for new, old in stage.overwrites.items():
                slots.alias(new, old)
        self._inputs = [(name, slots.of(value)) for name, value in plan.inputs.items()]
        slots.results = {slots.buffer(value): value.shape for value in plan.outputs.values()}
        self._outputs = [(name, slots.buffer(x), _view_for(x, slots)) for name, x in plan.outputs.items()]
        kernels, kernel_step = emit_plan(plan, prefix), CheckedKernelStep if k.checks_bounds() else KernelStep
        self.steps: list[KernelStep | LibraryStep] = [
            kernel_step(step, kernels[i], slots) if i in kernels else LibraryStep(step, slots)
            for i, step in enumerate(plan.steps)
        ]
        self._segments = list(_segments(self.steps, slots))
        flags = dict.fromkeys(x for call in self.steps for x in call.arguments if isinstance(x, k.Flag))
        self._flags = [(slots.of(flag), flag) for flag in flags]
        self._threads, one_row = slots.of(k.Threads()), slots.rows(None)
        self._sequences, self._running = slots.rows(PER_SEQUENCE), slots.rows(RUNNING)
        self._words = [0] * len(slots)
        self._words[one_row] = 1

    def __call__(self, tensors: Mapping[str, torch.Tensor], layouts: Layouts) -> dict[str, torch.Tensor]:
        """Adds the layouts that the plan's `Where`s decide to `layouts`."""
        run = RunState(self._words.copy(), layouts)
        words, owners = run.words, run.owners
        words[self._threads] = torch.get_num_threads()
        words[self._sequences] = words[self._running] = layouts.sequences
        for name, slot in self._inputs:
            tensor = owners[slot] = readable(tensors[name])
            words[slot] = tensor.data_ptr()
        for slot, _ in self._flags:
            owners[slot] = np.zeros(1, np.int32)
            words[slot] = owners[slot].ctypes.data
        for segment in self._segments:
            segment.run(run)
        for slot, flag in self._flags:
            if owners[slot][0]:
                raise Error(flag.complaint)
        results = {}
        for name, slot, shape in self._outputs:
            results[name] = owners[slot] if shape is None else owners[slot].view(shape)
        return results

    def forget_parameters(self) -> None:
        """There is nothing to forget."""


def _view_for(output: Value, slots: Slots) -> Shape | None:
    """None if the tensor in its slot is made in its shape. An input's or a convolution's has its own."""
    holder = slots.holder(output)
    made = holder.shape if isinstance(holder.op, p.Input | p.Convolution) else slots.results[slots.buffer(output)]
    if made == output.shape:
        return None
    return (-1, *output.shape) if output.axis else output.shape


def _name_buffers_of_loop(stage: Step, slots: Slots) -> None:
    if stage.recurrence is None:
        return
    inner, loop = stage.recurrence.plan.inputs, stage.group.tasks[0].value
    for number in stage.recurrence.buffers(loop):
        slots.alias(inner[input_name(number)], loop.inputs[number])
    for result in stage.writes:
        assert isinstance(result.op, p.Result)
        slots.alias(inner[result_name(result.op.number)], result)
