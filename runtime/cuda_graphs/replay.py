"""Replays a plan's launches as CUDA graphs.

A graph freezes addresses and grids, but kernels read their counts from memory. So buffers and grids are sized
for a bucket of row counts, inputs are copied in, and one graph serves every minibatch that fits the bucket.
A `Where` needs the host, so each segment of the plan has graphs of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable

import torch

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, Value
from brainc.lowering.schedule.costs import bytes_per_row
from brainc.runtime.cuda_graphs.bucket import Bucket, Needs, capacity
from brainc.runtime.cuda_graphs.capture import CudaRecorder, Recorder
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.state import RunState, TicketCounters

MOST_GRAPHS = 96  # of one plan; minibatches that fit none of them are launched one by one
MEMORY_SHARE = 1 / 16  # of the GPU's, for the inputs and results that one plan's graphs hold
# While Python starts one kernel, the GPU moves some tens of megabytes. Replay pays if it has less than that to do.
MOST_COPIED_PER_LAUNCH = 2 * 2**20
MOST_WRITTEN_PER_LAUNCH = 16 * 2**20


class Replayer:
    """Runs an executor's plan by replay where that pays; with `always`, wherever it is possible.

    The outputs that are `lent` stay in a graph's memory, and hold only until the next call.
    """

    def __init__(
        self,
        executor: Executor,
        new_recorder: Callable[[], Recorder] = CudaRecorder,
        *,
        always: bool = False,
        lent: Collection[str] = (),
    ) -> None:
        self._kept = [name for name in executor.plan.outputs if name not in lent]
        self.executor, self._new_recorder, self._always = executor, new_recorder, always
        self._lock = threading.Lock()
        self._start_over(None)
        self._needs = [Needs(segment) for segment in executor.segments]
        plan, steps = executor.plan, [runnable.step for segment in executor.segments for runnable in segment.steps]
        self._parameters = {value for value in plan.inputs.values() if _in_place(value)}
        copied = {x for step in steps for x in step.reads} - {y for step in steps for y in step.writes}
        copied = (copied | set(plan.inputs.values())) - self._parameters
        self._copied_bytes = bytes_per_row([*copied, *(plan.outputs[name] for name in self._kept)])
        self._written_bytes = bytes_per_row([y for step in steps for y in step.writes])
        self._launches, self._repeated = len(steps), sum(step.loop is not None for step in plan.steps)
        on_gpu = executor.device.type == "cuda"
        self._room = MEMORY_SHARE * (
            torch.cuda.get_device_properties(executor.device).total_memory if on_gpu else 2**34
        )
        saves_calls = self._repeated > 0 or len(steps) > len(copied) + len(self._kept) + len(executor.segments)
        sorts = any(isinstance(step.writes[0].op, p.Sort) for step in steps)  # it would sort the spare rows too
        self._worthwhile = bool(steps) and not sorts and (always or saves_calls)

    def _start_over(self, frozen: Hashable) -> None:
        self._frozen, self._graphs, self._held = frozen, 0, 0
        self._buckets: dict[Hashable, Bucket] = {}
        self._recorders: dict[TicketCounters, Recorder] = {}  # there is one set of tickets a stream

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, torch.Tensor]:
        state = self.executor.state(tensors, layouts)
        if self._worthwhile and (self._always or self._is_small(layouts)) and not _capturing(state.device):
            with self._lock, torch.inference_mode(False), torch.no_grad():
                if (results := self._replay(state)) is not None:
                    return results
        return self.executor.run(state)

    def _is_small(self, layouts: Layouts) -> bool:
        rows: dict[Axis | None, int] = {axis: layouts[axis].count for axis in self._needs[0].axes}
        guess = max(rows.values())  # for the axes that a `Where` has yet to decide
        rows[None] = 1
        copied, written = (
            sum(n * rows.get(axis, guess) for axis, n in sizes.items())
            for sizes in (self._copied_bytes, self._written_bytes)
        )
        launches = self._launches
        if self._repeated:
            launches += self._repeated * max(len(layouts[axis].running) for axis in self._needs[0].axes)
        return copied <= launches * MOST_COPIED_PER_LAUNCH and written <= launches * MOST_WRITTEN_PER_LAUNCH

    def _replay(self, state: RunState) -> dict[str, torch.Tensor] | None:
        """None if the plan must be launched one by one, as on the first call and after a parameter has moved."""
        layouts, given = state.layouts, state.buffers
        parameters = {value: given[value] for value in self._parameters}
        frozen = torch.backends.cuda.matmul.fp32_precision, *(x.data_ptr() for x in parameters.values())
        if frozen != self._frozen:
            self._start_over(frozen)
            return None
        choices, previous = self._buckets, None
        inputs = state.tickets, *(capacity(x.shape[0]) for value, x in given.items() if value.axis)
        for number, segment in enumerate(self.executor.segments):
            segment.check(layouts)
            key = inputs, self._needs[number].key(layouts)
            if (bucket := choices.get(key)) is None:
                if self._graphs >= MOST_GRAPHS or self._held >= self._room:
                    return None
                bucket = choices[key] = self._record(number, state, parameters, previous)
            bucket.fill(state)
            if previous is None and bucket.flags is not None:
                bucket.flags.zero_()
            bucket.replay()
            segment.conclude(bucket)
            choices, previous = bucket.following, bucket
        assert previous is not None
        final = RunState(state.device, layouts, given | previous.buffers, state.tickets)
        final.flags, outputs = previous.flags, self.executor.plan.outputs
        results = {
            name: tensor[: layouts[axis].count] if (axis := outputs[name].axis) else tensor
            for name, tensor in self.executor.results(final).items()
        }
        return results | {name: results[name].clone() for name in self._kept}

    def _record(
        self, number: int, state: RunState, parameters: dict[Value, torch.Tensor], previous: Bucket | None
    ) -> Bucket:
        bucket = Bucket(state.device, state.layouts, dict(previous.buffers) if previous else {}, self._needs[number])
        if previous is None:
            bucket.inputs = {value: bucket.allocate(value) for value in state.buffers if value not in parameters}
        bucket.flags = previous.flags if previous else self.executor.new_flags()
        bucket.fill(state)
        if state.tickets not in self._recorders:
            self._recorders[state.tickets] = self._new_recorder()
        bucket.record(self.executor.segments[number], parameters, self._recorders[state.tickets])
        self._graphs += 1
        held = (bucket.inputs | bucket.buffers).items()
        self._held += sum(tensor.nbytes for value, tensor in held if not (previous and value in previous.buffers))
        return bucket


def _capturing(device: torch.device) -> bool:
    """Whether the caller is recording a graph of its own."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _in_place(value: Value) -> bool:
    """Parameters keep their addresses from call to call, so a graph reads them where they are."""
    return isinstance(value.op, p.Input) and value.op.parameter
