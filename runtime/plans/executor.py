"""The triton back end: runs a plan's steps in order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch

from brainc.dsl.diagnostics.errors import Error
from brainc.kernels.kernel import Flag, checks_bounds
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Launcher
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.schedule.plan import Plan
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.plans.loop_steps import PersistentStep, RepeatedSteps
from brainc.runtime.plans.state import PoisonedState, RunState, TicketCounters
from brainc.runtime.plans.steps import FLAG_STRIDE, BeforeLaunch, KernelStep, LibraryStep, run_in_order
from brainc.runtime.tensors import readable

_ALIGNMENT = 16  # bytes, of the buffers that kernels are built for
Tensors = Mapping[str, torch.Tensor]
Runnable = KernelStep | LibraryStep | RepeatedSteps


@dataclass(frozen=True)
class Segment:
    """Steps that run without the host looking at the device. All but a plan's last end with a `Where`."""

    steps: Sequence[Runnable]
    agreements: Sequence[Value]
    compact: p.Compact | None

    def check(self, layouts: Layouts) -> None:
        for agreement in self.agreements:
            layouts.check(agreement)

    def run(self, state: RunState, before_launch: BeforeLaunch | None = None) -> None:
        run_in_order(self.steps, state, before_launch)

    def conclude(self, state: RunState) -> None:
        if self.compact:
            assert state.lengths is not None
            state.layouts.define(self.compact, Layout.of(state.lengths[: state.layouts.sequences].cpu().numpy()))


def _segments(steps: Sequence[Runnable]) -> list[Segment]:
    segments, start = [], 0
    for end, runnable in enumerate(steps, 1):
        op = runnable.step.writes[0].op
        if isinstance(op, p.Compact) or end == len(steps):
            agreements = {v: None for r in steps[start:end] for v in r.step.values if isinstance(v.op, p.Agree)}
            segments.append(Segment(steps[start:end], list(agreements), op if isinstance(op, p.Compact) else None))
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
        self.plan, self.device, self._private = plan, device, private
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
        self.segments = _segments([runnable for runnable in stages if not runnable.step.cached])
        self._setup = Segment([runnable for runnable in stages if runnable.step.cached], (), None)
        read = {value for runnable in self._setup.steps for value in runnable.step.reads}
        self._cache = _ParameterCache([value for value in plan.inputs.values() if value in read])
        self._results = [(name, storage(value), value) for name, value in plan.outputs.items()]
        self._tickets: dict[int, TicketCounters] = {}
        self._state_type = PoisonedState if checks_bounds() else RunState

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, torch.Tensor]:
        """Adds the layouts that the plan's `Where`s decide to `layouts`."""
        return self.run(self.state(tensors, layouts))

    def state(self, tensors: Tensors, layouts: Layouts) -> RunState:
        """A state that holds the inputs, and all that depends only on parameters."""
        buffers = {value: readable(tensors[name], _ALIGNMENT) for name, value in self.plan.inputs.items()}
        stream = torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else 0
        if stream not in self._tickets:
            self._tickets[stream] = TicketCounters(self.device)
        state = self._state_type(self.device, layouts, buffers, self._tickets[stream])
        if self._setup.steps:
            if not self._cache.holds(tensors):
                self._setup.run(state)
                self._cache.fill(tensors, {v: x for v, x in buffers.items() if not isinstance(v.op, p.Input)})
            buffers.update(self._cache.results)
        return state

    def forget_parameters(self) -> None:
        self._cache.clear()

    def run(self, state: RunState, before_launch: BeforeLaunch | None = None) -> dict[str, torch.Tensor]:
        """`before_launch` sees each kernel that is launched once, with its inputs in the state."""
        state.flags = self.new_flags()
        for segment in self.segments:
            segment.check(state.layouts)
            segment.run(state, before_launch)
            segment.conclude(state)
        return self.results(state)

    def new_flags(self) -> torch.Tensor | None:
        if not self.flags:
            return None
        return torch.zeros(len(self.flags) * FLAG_STRIDE, dtype=torch.int32).to(self.device, non_blocking=True)

    def results(self, state: RunState) -> dict[str, torch.Tensor]:
        if state.flags is not None:
            raised = state.flags.tolist()[::FLAG_STRIDE]
            if faults := [flag.complaint for flag, number in self.flags.items() if raised[number]]:
                raise Error(faults[0])
        results = {}
        for name, held, value in self._results:
            tensor = state.buffers[held]
            if held is not value:
                tensor = tensor.view((len(tensor), *value.shape) if value.axis else value.shape)
            results[name] = tensor
        return results


class _ParameterCache:
    """Results that stay valid until a parameter changes.

    Torch counts in-place changes, except those made through `.data`. On the CPU the values are compared as well;
    on a GPU that would mean waiting for it.
    """

    def __init__(self, parameters: Sequence[Value]) -> None:
        self._names = [value.op.name for value in parameters if isinstance(value.op, p.Input)]
        self.clear()

    def clear(self) -> None:
        self.results: dict[Value, torch.Tensor] = {}
        self._seen: list[tuple[torch.Tensor, int, torch.Tensor | None]] | None = None

    def holds(self, tensors: Tensors) -> bool:
        return self._seen is not None and all(
            now.data_ptr() == then.data_ptr()
            and _version(now) == version
            and (values is None or torch.equal(now, values))
            for now, (then, version, values) in zip((tensors[name] for name in self._names), self._seen, strict=True)
        )

    def fill(self, tensors: Tensors, results: dict[Value, torch.Tensor]) -> None:
        self.results = results
        current = [tensors[name].detach() for name in self._names]  # kept, so that no other tensor gets the address
        self._seen = [(x, _version(x), x.clone() if x.device.type == "cpu" else None) for x in current]


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
