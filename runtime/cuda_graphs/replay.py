"""Replays a plan's launches as CUDA graphs.

A graph freezes addresses and grids, but kernels read their counts from memory. So buffers and grids are sized
for a bucket of row counts, inputs are copied in, and one graph serves every minibatch that fits the bucket.
The host gives a `Where` its layout, so each segment of the plan has graphs of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection

import torch

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, Value
from brainc.lowering.schedule.costs import bytes_per_row
from brainc.runtime import devices
from brainc.runtime.cuda_graphs.bucket import Bucket, Needs, capacity
from brainc.runtime.cuda_graphs.capture import CudaRecorder, Recorder, is_out_of_memory
from brainc.runtime.cuda_graphs.store import Path, Store
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.executor import Executor, Tensors
from brainc.runtime.plans.state import RunState, TicketCounters
from brainc.runtime.plans.steps import PRODUCTS_PER_BYTE, products_per_row

MOST_GRAPHS = 96  # of one plan
MEMORY_SHARE = 1 / 16  # of the GPU's, for the buffers of one plan's graphs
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
        self._needs = [Needs(segment) for segment in executor.segments]
        plan, steps = executor.plan, [runnable.step for segment in executor.segments for runnable in segment.steps]
        self._in_place = {value for value in plan.inputs.values() if _is_parameter(value)}
        self._addresses: dict[Value, int] = {}  # of those, at the latest call
        self._moved: set[Value] = set()  # just before it
        self._precision: str | None = None
        copied = {x for step in steps for x in step.reads} - {y for step in steps for y in step.writes}
        copied = (copied | set(plan.inputs.values())) - self._in_place
        self._copied_bytes = bytes_per_row([*copied, *(plan.outputs[name] for name in self._kept)])
        self._written_bytes = bytes_per_row([y for step in steps for y in step.writes])
        self._products = products_per_row(step for step in plan.steps if not step.cached)
        self._launches, self._repeated = len(steps), sum(step.loop is not None for step in plan.steps)
        on_gpu = executor.device.type == "cuda"
        self._room = MEMORY_SHARE * (
            torch.cuda.get_device_properties(executor.device).total_memory if on_gpu else 2**34
        )
        saves_calls = self._repeated > 0 or len(steps) > len(copied) + len(self._kept) + len(executor.segments)
        sorts = any(isinstance(step.writes[0].op, p.Sort) for step in steps)  # it would sort the spare rows too
        self._worthwhile = bool(steps) and not sorts and (always or saves_calls)
        self._drop_graphs()

    def _drop_graphs(self) -> None:
        self._store = Store(MOST_GRAPHS, self._room)
        self._recorders: dict[TicketCounters, Recorder] = {}  # there is one set of tickets a stream

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, torch.Tensor]:
        state = self.executor.state(tensors, layouts)
        if self._worthwhile and not devices.is_capturing(state.device) and (self._always or self._is_small(layouts)):
            with self._lock, torch.inference_mode(False), torch.no_grad():
                if (results := self._replay(state)) is not None:
                    return results
                if not self._worthwhile:  # memory has run out, and a capture cannot take any from torch's cache
                    self._drop_graphs()
                    torch.cuda.empty_cache()
        return self.executor.run(state)

    def _is_small(self, layouts: Layouts) -> bool:
        first = self._needs[0]
        rows: dict[Axis | None, int] = {axis: layouts[axis].bound for axis in first.axes}
        guess = max(rows.values())  # for the axes that a `Where` has yet to decide, and for all the steps of a loop
        rows[None] = 1
        copied, written = (
            sum(n * rows.get(axis, guess) for axis, n in sizes.items())
            for sizes in (self._copied_bytes, self._written_bytes)
        )
        spare = sum(n * _spare_rows(rows.get(axis, guess)) for axis, n in self._products.items() if axis)
        launches = self._launches
        if self._repeated:
            on_host = (axis for axis in first.axes if not axis.made_by or axis in first.stepped)
            launches += self._repeated * max(len(layouts[axis].running) for axis in on_host)
        is_quick = written + spare // PRODUCTS_PER_BYTE <= launches * MOST_WRITTEN_PER_LAUNCH
        return is_quick and copied <= launches * MOST_COPIED_PER_LAUNCH and copied + written <= self._room

    def _parameters_stay(self, given: dict[Value, torch.Tensor]) -> bool:
        """Graphs are dropped when one moves. One that moves at two calls running is from then on copied in."""
        addresses = {value: given[value].data_ptr() for value in self._in_place}
        precision = torch.backends.cuda.matmul.fp32_precision
        if addresses == self._addresses and precision == self._precision:
            self._moved = set()
            return True
        self._drop_graphs()
        moved = {value for value, address in addresses.items() if address != self._addresses.get(value)}
        restless, stays = moved & self._moved, moved <= self._moved and precision == self._precision
        self._in_place -= restless
        self._copied_bytes += bytes_per_row(restless)
        self._addresses = {value: addresses[value] for value in self._in_place}
        self._moved, self._precision = moved - restless, precision
        return stays

    def _replay(self, state: RunState) -> dict[str, torch.Tensor] | None:
        """None if the plan must be launched one by one, as on the first call and after a parameter has moved."""
        layouts, given, previous = state.layouts, state.buffers, None
        if not self._parameters_stay(given):
            return None
        path: Path = (state.tickets, *(capacity(x.shape[0]) for value, x in given.items() if value.axis))
        self._store.start_call()
        for number, segment in enumerate(self.executor.segments):
            segment.check(layouts)
            path += (self._needs[number].key(layouts),)
            bucket = self._store.find(path) or self._new_bucket(path, number, state, previous)
            if bucket is None:
                return None
            bucket.fill(state)
            if previous is None and bucket.flags is not None:
                bucket.flags.zero_()
            bucket.replay()
            segment.conclude(bucket)
            previous = bucket
        assert previous is not None
        final = state.fork(given | previous.buffers)
        final.flags, outputs = previous.flags, self.executor.plan.outputs
        results = {
            name: tensor[: layouts[axis].bound] if (axis := outputs[name].axis) else tensor
            for name, tensor in self.executor.results(final).items()
        }
        return results | {name: results[name].clone() for name in self._kept}

    def _new_bucket(self, path: Path, number: int, state: RunState, previous: Bucket | None) -> Bucket | None:
        if not self._store.make_room(path):
            return None
        try:
            bucket = self._record(number, state, previous)
        except RuntimeError as fault:
            if not is_out_of_memory(fault):
                raise
            self._worthwhile = False
            return None
        self._store.add(path, bucket)
        return bucket

    def _record(self, number: int, state: RunState, previous: Bucket | None) -> Bucket:
        parameters = {value: state.buffers[value] for value in self._in_place}
        bucket = Bucket(state, dict(previous.buffers) if previous else {}, self._needs[number])
        for value, tensor in state.buffers.items() if previous is None else ():
            if value not in parameters:
                bucket.add_input(value, tensor)
        bucket.flags = previous.flags if previous else self.executor.new_flags()
        bucket.fill(state)
        if state.tickets not in self._recorders:
            self._recorders[state.tickets] = self._new_recorder()
        bucket.record(self.executor.segments[number], parameters, self._recorders[state.tickets])
        return bucket


def _spare_rows(rows: int) -> int:
    return capacity(rows) - rows


def _is_parameter(value: Value) -> bool:
    """As a rule they keep their addresses from call to call, so a graph reads them where they are."""
    return isinstance(value.op, p.Input) and value.op.parameter
