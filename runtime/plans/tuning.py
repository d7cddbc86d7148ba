"""Times each kernel of a plan in several launch shapes, on the data of a real run, and keeps the fastest."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from brainc.formats.atomic import write_atomically
from brainc.kernels.triton.launchers import Compiled
from brainc.kernels.triton.shapes import LaunchShape
from brainc.kernels.triton.tuned import candidates, record_path, recorded_shape
from brainc.lowering.ir import primitives as p
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.state import RunState
from brainc.runtime.plans.steps import KernelStep

Timer = Callable[[Callable[[], None]], float]
MARGIN = 0.97  # a shape must beat the rule's by more than the noise


def time_on_gpu(launch: Callable[[], None]) -> float:
    from triton.testing import do_bench

    return do_bench(launch, warmup=2, rep=10, return_mode="median")


def tune(executor: Executor, tensors: Tensors, layouts: Layouts, gpu: str, timer: Timer = time_on_gpu) -> None:
    """Runs the plan once. A kernel that has a record, if only since its twin's turn, is not timed again."""

    def choose_shape(step: KernelStep, state: RunState) -> None:
        if recorded := recorded_shape(step.kernel, gpu):
            step.launcher = Compiled(step.kernel, recorded)
        else:
            _tune_step(step, state, gpu, timer)

    executor.run(executor.state(tensors, layouts), choose_shape)


def _tune_step(step: KernelStep, state: RunState, gpu: str, timer: Timer) -> None:
    from triton.runtime.errors import OutOfResources

    if step.kernel.geometry.axis and not state.rows(step.kernel.geometry.axis):
        return  # with no rows there is nothing to time, and a record would outlive this run
    # A scatter adds in place, so the trials get a copy of what it adds to.
    bases = {y.inputs[0]: state.buffers[y.inputs[0]].clone() for y in step.step.writes if isinstance(y.op, p.Scatter)}
    trial = RunState(state.device, state.layouts, state.buffers | bases, state.tickets)
    trial.flags = state.flags
    times: dict[LaunchShape, float] = {}
    for shape in candidates(step.kernel):
        step.launcher = Compiled(step.kernel, shape)
        try:
            step.launcher.build()
        except OutOfResources:
            if not times:
                raise
            continue
        times[shape] = timer(partial(step.run, trial)) * (1 if times else MARGIN)
    best = min(times, key=times.__getitem__)
    step.launcher = Compiled(step.kernel, best)
    write_atomically(record_path(step.kernel, gpu), json.dumps(asdict(best)).encode())
