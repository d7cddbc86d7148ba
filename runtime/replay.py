"""Replays a plan's launches as CUDA graphs.

A graph freezes addresses and grids, but kernels read their counts from memory. So buffers and grids are sized
for a bucket of row counts, inputs are copied in, and one graph serves every minibatch that fits the bucket.
A `Where` needs the host, so each segment of the plan has graphs of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable

import numpy as np
import torch

from brainc.kernels.kernel import LayoutColumn
from brainc.lowering import primitives as p
from brainc.lowering.tiles import power_of_two
from brainc.lowering.values import PER_SEQUENCE, Axis, Value
from brainc.runtime.executor import Executor, Segment, Tensors
from brainc.runtime.frame import Frame, Tickets
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.steps import KernelStep, summed_axis

Capture = Callable[[Callable[[], None]], Callable[[], None]]  # records what a function launches; gives its replay
MOST_BUCKETS = 48
MOST_COPIED_BYTES = 8 * 2**20  # past this, copying in and out costs more than launching one by one


def capture_cuda_graph(launch: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
        launch()
    return graph.replay


def capacity(count: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96, ..."""
    whole = max(power_of_two(count), 16)
    return whole * 3 // 4 if whole > 16 and count <= whole * 3 // 4 else whole


def _axes(segment: Segment) -> list[Axis]:
    steps = [runnable.step for runnable in segment.steps]
    tables = [table.axis for r in segment.steps if isinstance(r, KernelStep) for table in r.tables]
    domains = [axis for step in steps for axis in (step.group.axis, *(value.axis for value in step.writes))]
    return list(dict.fromkeys(axis for axis in (PER_SEQUENCE, *tables, *domains) if axis))


class _Bucket(Frame):
    """One segment's graph, with the buffers and layout tables that it was recorded on."""

    def __init__(
        self, device: torch.device, layouts: Layouts, buffers: dict[Value, torch.Tensor], segment: Segment
    ) -> None:
        super().__init__(device, layouts, buffers, Tickets(device))
        self.following: dict[Hashable, _Bucket] = {}
        self.replay: Callable[[], None] = lambda: None
        self.inputs: dict[Value, torch.Tensor] = {}
        kernels = [runnable for runnable in segment.steps if isinstance(runnable, KernelStep)]
        wanted: dict[tuple[Axis, str], None] = {(t.axis, t.column): None for kernel in kernels for t in kernel.tables}
        wanted |= {(axis, "spare"): None for runnable in segment.steps if (axis := summed_axis(runnable.step))}
        self._places: dict[tuple[Axis, str], slice] = {}
        end = 0
        for axis, column in wanted:
            sequences = self.rows(axis.parent if axis.entries and axis.parent else PER_SEQUENCE)
            programs = 6 * self.programs(axis, False) if column == "programs" else 0
            size = {"count": 1, "offsets": sequences + 1, "programs": programs}.get(column, self.rows(axis))
            self._places[axis, column] = slice(end, end + size)
            end += size + size % 2  # keeps the next table 16-byte aligned
        self._tables = torch.empty(end, dtype=torch.int64, device=device)
        self._uploaded: list[Layout] = []
        self.tickets.at_least(max((kernel.slots(kernel.size(self)[1]) for kernel in kernels), default=0))

    def rows(self, axis: Axis) -> int:
        return capacity(self.layouts[axis].count)

    def programs(self, axis: Axis, large_blocks: bool) -> int:
        return _programs(self.layouts[axis])

    def table(self, axis: Axis, column: LayoutColumn, large_blocks: bool) -> torch.Tensor:
        return self._tables[self._places[axis, column]]

    def clear_spare_rows(self, axis: Axis, tensor: torch.Tensor) -> None:
        spare = self._tables[self._places[axis, "spare"]].view(torch.bool)[: len(tensor)]
        tensor.masked_fill_(spare.view(-1, *(1,) * (tensor.dim() - 1)), 0)

    def upload(self, layouts: Layouts) -> None:
        """One copy for all tables. Spare programs get zeros, which give them nothing to do."""
        self.layouts = layouts
        current = [layouts[axis] for axis, _ in self._places]
        if current == self._uploaded:
            return
        host = np.zeros(len(self._tables), np.int64)
        for ((_, column), place), layout in zip(self._places.items(), current, strict=True):
            if column == "spare":
                host[place].view(bool)[layout.count :] = True
            else:
                table = layout.host_table(column).ravel()  # type: ignore[arg-type]
                host[place][: len(table)] = table
        self._tables.copy_(torch.from_numpy(host), non_blocking=True)
        self._uploaded = current


def _programs(layout: Layout) -> int:
    return max(power_of_two(len(layout.programs(False))), 16)


class Replayer:
    """Runs an executor's plan by replay where that pays; with `always`, wherever it is possible."""

    def __init__(self, executor: Executor, capture: Capture = capture_cuda_graph, *, always: bool = False) -> None:
        self.executor, self._capture, self._always = executor, capture, always
        self._buckets: dict[Hashable, _Bucket] = {}
        self._lock = threading.Lock()
        self._threads: set[int] = set()
        self._axes = [_axes(segment) for segment in executor.segments]
        self._shared_out = [
            [t.axis for r in segment.steps if isinstance(r, KernelStep) for t in r.tables if t.column == "programs"]
            for segment in executor.segments
        ]
        plan = executor.plan
        launches = sum(len(segment.steps) for segment in executor.segments)
        copies = sum(not _in_place(value) for value in plan.inputs.values()) + len(plan.outputs)
        sorts = any(isinstance(step.writes[0].op, p.Sort) for step in plan.steps)  # it would sort the spare rows too
        self._worthwhile = launches > 0 and not sorts and (always or launches > copies + len(executor.segments))

    def __call__(self, tensors: Tensors, layouts: Layouts) -> dict[str, torch.Tensor]:
        frame = self.executor.frame(tensors, layouts)
        if not self._worthwhile or not self._ready(frame):
            return self.executor.run(frame)
        with self._lock, torch.inference_mode(False), torch.no_grad():
            return self._replay(frame)

    def _ready(self, frame: Frame) -> bool:
        if threading.get_ident() not in self._threads:  # a first, ordinary run sets up this thread's cuBLAS
            self._threads.add(threading.get_ident())
            for runnable in self.executor.steps:
                if isinstance(runnable, KernelStep):
                    runnable.launcher.build()
            return False
        if frame.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False
        copied = sum(tensor.nbytes for value, tensor in frame.buffers.items() if not _in_place(value))
        rows = max(frame.layouts[axis].count for axis in self._axes[0])
        copied += sum(y.type.row_bytes * (rows if y.axis else 1) for y in self.executor.plan.outputs.values())
        return self._always or copied <= MOST_COPIED_BYTES

    def _key(self, number: int, layouts: Layouts) -> tuple[int, ...]:
        rows = (capacity(layouts[axis].count) for axis in self._axes[number])
        return *rows, *(_programs(layouts[axis]) for axis in self._shared_out[number])

    def _replay(self, frame: Frame) -> dict[str, torch.Tensor]:
        layouts, given = frame.layouts, frame.buffers
        places = (x.data_ptr() if _in_place(v) else capacity(len(x)) if v.axis else 0 for v, x in given.items())
        key = (id(frame.tickets), *places, *self._key(0, layouts))  # there is one set of tickets a stream
        if key not in self._buckets and len(self._buckets) >= MOST_BUCKETS:
            return self.executor.run(frame)
        choices, previous = self._buckets, None
        for number, segment in enumerate(self.executor.segments):
            segment.check(layouts)
            key = key if previous is None else self._key(number, layouts)
            if key not in choices:
                choices[key] = self._record(segment, frame, previous)
            bucket = choices[key]
            for value, buffer in bucket.inputs.items():
                (buffer[: len(given[value])] if value.axis else buffer).copy_(given[value])
            if previous is None and bucket.flags is not None:
                bucket.flags.zero_()
            bucket.upload(layouts)
            bucket.replay()
            segment.conclude(bucket)
            choices, previous = bucket.following, bucket
        outputs = self.executor.plan.outputs
        return {
            name: (tensor[: layouts[axis].count] if (axis := outputs[name].axis) else tensor).clone()
            for name, tensor in self.executor.results(bucket).items()
        }

    def _record(self, segment: Segment, frame: Frame, previous: _Bucket | None) -> _Bucket:
        bucket = _Bucket(frame.device, frame.layouts, dict((previous or frame).buffers), segment)
        if previous is None:
            bucket.inputs = {value: bucket.allocate(value) for value in frame.buffers if not _in_place(value)}
        bucket.flags = previous.flags if previous else self.executor.new_flags()
        bucket.replay = self._capture(lambda: segment.run(bucket))
        return bucket


def _in_place(value: Value) -> bool:
    """Parameters keep their addresses from call to call, so a graph reads them where they are."""
    return isinstance(value.op, p.Input) and value.op.parameter
