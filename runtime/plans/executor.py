"""The triton back end: runs a plan's steps in order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch

from brainc.kernels.kernel import Flag, checks_bounds
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Launcher
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.schedule.plan import Plan
from brainc.runtime import devices
from brainc.runtime.layout import Layouts
from brainc.runtime.notices import raise_flag
from brainc.runtime.plans.loop_steps import PersistentStep, RepeatedSteps
from brainc.runtime.plans.parameter_cache import ParameterCache
from brainc.runtime.plans.state import PoisonedState, RunState, TicketCounters
from brainc.runtime.plans.steps import FLAG_STRIDE, BeforeLaunch, KernelStep, LibraryStep, run_in_order
from brainc.runtime.plans.tables import TableMaker
from brainc.runtime.plans.wheres import Wheres
from brainc.runtime.tensors import readable

_ALIGNMENT = 16  # bytes, of the buffers that kernels are built for
Tensors = Mapping[str, torch.Tensor]
Runnable = KernelStep | LibraryStep | RepeatedSteps


@dataclass(frozen=True)
class Segment:
    """Steps whose layouts are all there before the first of them runs. All but a plan's last end with a `Where`."""

    steps: Sequence[Runnable]
    agreements: Sequence[Value]
    define: Callable[[RunState], None] | None  # gives that `Where` its layout

    def check(self, layouts: Layouts) -> None:
        for agreement in self.agreements:
            layouts.check(agreement)

    def run(self, state: RunState, before_launch: BeforeLaunch | None = None) -> None:
        run_in_order(self.steps, state, before_launch)

    def conclude(self, state: RunState) -> None:
        if self.define:
            self.define(state)


def _segments(steps: Sequence[Runnable], wheres: Wheres) -> list[Segment]:
    segments, start = [], 0
    for end, runnable in enumerate(steps, 1):
        result = runnable.step.writes[0]
        define = partial(wheres.define, result) if isinstance(result.op, p.Compact) else None
        if define or end == len(steps):
            agreements = {v: None for r in steps[start:end] for v in r.step.values if isinstance(v.op, p.Agree)}
            segments.append(Segment(steps[start:end], list(agreements), define))
            start = end
    return segments


class Executor:
    """A plan with its kernels, as a function from tensors and their layouts to tensors."""

    def __init__(
        self,
        plan: Plan,
        device: torch.device,
        launcher_for: Callable[[Kernel], Launcher],
        prefix: str = "k",
        private: Collection[str] = (),
    ) -> None:
        """`private` names outputs that only other plans read, which may therefore have spare rows."""
        self.plan, self.device = plan, device
        self.flags: dict[Flag, int] = {}
        kernels = emit_plan(plan, prefix)
        self.steps: list[KernelStep | LibraryStep] = [
            (PersistentStep if step.recurrence else KernelStep)(step, kernels[i], launcher_for(kernels[i]), self.flags)
            if i in kernels
            else LibraryStep(step)
            for i, step in enumerate(plan.steps)
        ]
        stages: list[Runnable] = []
        for loop, run in groupby(self.steps, lambda runnable: runnable.step.loop):
            steps = list(run)
            stages += [RepeatedSteps(loop, steps)] if loop else steps
        self._wheres, self._maker = Wheres(plan, private), TableMaker(device, launcher_for)
        self.segments = _segments([runnable for runnable in stages if not runnable.step.cached], self._wheres)
        self._setup = Segment([runnable for runnable in stages if runnable.step.cached], (), None)
        read = {value for runnable in self._setup.steps for value in runnable.step.reads}
        self._setup_reads = [name for name, value in plan.inputs.items() if value in read]
        self._caches: dict[int, ParameterCache] = {}  # by stream, as the tickets are
        self._results = [(name, storage(value), value) for name, value in plan.outputs.items()]
        self._tickets: dict[int, TicketCounters] = {}
        self._state_type = PoisonedState if checks_bounds() else RunState

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, torch.Tensor]:
        """Adds the layouts that the plan's `Where`s decide to `layouts`."""
        return self.run(self.state(tensors, layouts))

    def state(self, tensors: Tensors, layouts: Layouts) -> RunState:
        """A state that holds the inputs, and all that depends only on parameters.

        While the caller captures a graph, nothing is kept or reused: the graph must own all that it reads.
        """
        device = self.device
        buffers = {value: readable(tensors[name], _ALIGNMENT) for name, value in self.plan.inputs.items()}
        stream = None if devices.is_capturing(device) else devices.current_stream(device)
        if stream is None:
            tickets = TicketCounters(device)
        elif stream not in self._tickets:
            tickets = self._tickets[stream] = TicketCounters(device)
        else:
            tickets = self._tickets[stream]
        state = self._state_type(device, layouts, buffers, tickets, self._maker)
        self._wheres.take_over(state)
        if self._setup.steps:
            self._set_up(state, tensors, stream)
        return state

    def _set_up(self, state: RunState, tensors: Tensors, stream: int | None) -> None:
        if stream is not None and (cache := self._caches.get(stream)) and cache.holds(tensors):
            state.buffers.update(cache.results)
            return
        self._setup.run(state)
        if stream is not None:
            results = {value: x for value, x in state.buffers.items() if not isinstance(value.op, p.Input)}
            self._caches[stream] = ParameterCache(tensors, self._setup_reads, results)

    def forget_parameters(self) -> None:
        self._caches.clear()

    def run(self, state: RunState, before_launch: BeforeLaunch | None = None) -> dict[str, torch.Tensor]:
        """`before_launch` sees each kernel that is launched once, with its inputs and tables made."""
        state.flags = self.new_flags()
        for segment in self.segments:
            segment.check(state.layouts)
            segment.run(state, before_launch)
            segment.conclude(state)
        return self.results(state)

    def new_flags(self) -> torch.Tensor | None:
        if not self.flags:
            return None
        return torch.zeros(len(self.flags) * FLAG_STRIDE, dtype=torch.int32, device=self.device)

    def results(self, state: RunState) -> dict[str, torch.Tensor]:
        if state.flags is not None:
            self._check(state.flags)
        results = {}
        for name, held, value in self._results:
            tensor = state.buffers[held]
            if held is not value:
                tensor = tensor.view((len(tensor), *value.shape) if value.axis else value.shape)
            results[name] = tensor
        return results

    def _check(self, flags: torch.Tensor) -> None:
        if devices.is_capturing(self.device):  # the host cannot look, so the device asserts, as in torch's indexing
            for flag, number in self.flags.items():
                if flag.complaint.severity == "error":
                    devices.assert_on_device(flags[number * FLAG_STRIDE] == 0, flag.complaint.message)
            return
        raised = flags.tolist()[::FLAG_STRIDE]
        for flag, number in self.flags.items():
            if raised[number]:
                raise_flag(flag.complaint, raised[number])
