"""A run's state whose buffers, grids and layout tables fit every minibatch of about one size, and its graph."""

from __future__ import annotations

from collections.abc import Hashable

import torch

from brainc.kernels.triton.tables import HEAD_WORDS
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.lowering.schedule.costs import bytes_per_row
from brainc.lowering.schedule.tiles import power_of_two
from brainc.runtime.cuda_graphs.capture import Action, Recorder
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.plans.executor import Segment
from brainc.runtime.plans.state import RunState, TicketCounters, sequences_of
from brainc.runtime.plans.steps import LibraryStep, summed_axis
from brainc.runtime.plans.tables import head_on_device, staged_head


def capacity(count: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96, ..."""
    whole = max(power_of_two(count), 16)
    return whole * 3 // 4 if whole > 16 and count <= whole * 3 // 4 else whole


def _time_steps(layout: Layout) -> int:
    """The next of 4, 8, 12, 16, 20, 24, 28, 32, 40, 48, ...: a spare step costs its launches, unlike a spare row."""
    longest = max(len(layout.running), 1)
    stride = max(power_of_two(longest) // 8, 4)
    return -(-longest // stride) * stride


class Needs:
    """All that one segment's launches take from the layouts."""

    def __init__(self, segment: Segment) -> None:
        steps = [runnable.step for runnable in segment.steps]
        tables = [(t.axis, t.column) for r in segment.steps if not isinstance(r, LibraryStep) for t in r.tables]
        tables += [(axis, "count") for step in steps if (axis := summed_axis(step))]
        tables += [(PER_SEQUENCE, "count")] if segment.define else []
        with_offsets = {axis for axis, column in tables if column != "count"}
        self.heads = {axis: axis in with_offsets for axis, _ in tables}  # whether each has offsets
        self.written = bytes_per_row(value for step in steps for value in step.writes)
        axes = [PER_SEQUENCE, *(step.group.axis for step in steps), *self.written]
        axes += [axis for own in self.heads for axis in (own, sequences_of(own))]
        self.axes = list(dict.fromkeys(axis for axis in axes if axis))
        self.stepped = list(dict.fromkeys(axis for axis, column in tables if column == "clock"))
        self._measured = list(dict.fromkeys(axis for axis, column in tables if column == "longest"))

    def key(self, layouts: Layouts) -> tuple[int, ...]:
        """Minibatches with equal keys fit the same bucket."""
        rows = [capacity(layouts[axis].bound) for axis in self.axes]
        longest = [capacity(layouts[axis].most_steps) for axis in self._measured]
        return *rows, *longest, *[_time_steps(layouts[axis]) for axis in self.stepped]


class Bucket(RunState):
    """Buffers and grids have a capacity, so that one graph serves every minibatch that fits it.

    Of the layouts, only the heads are copied in. The graph makes the other tables from them.
    """

    keeps_scratch = False  # the graph's pool has it

    def __init__(self, state: RunState, buffers: dict[Value, torch.Tensor], needs: Needs) -> None:
        super().__init__(state.device, state.layouts, buffers, TicketCounters(state.device), state.maker)
        self.replay: Action = lambda: None
        self.inputs: dict[Value, torch.Tensor] = {}
        self._needs = needs
        self._heads = {
            axis: self.empty((HEAD_WORDS + (self.sequences(axis) + 1 if with_offsets else 0),), torch.int64)
            for axis, with_offsets in needs.heads.items()
        }
        self._filled: dict[Axis, Layout] = {}

    def rows(self, axis: Axis) -> int:
        return capacity(self.layouts[axis].bound)

    def sequences(self, axis: Axis) -> int:
        return self.rows(sequences_of(axis))

    def longest(self, axis: Axis) -> int:
        return capacity(self.layouts[axis].most_steps)

    def has_spare_rows(self, axis: Axis) -> bool:
        return True

    def running_counts(self, axis: Axis) -> list[int]:
        """Of `rows` samples, at most `rows // n` can be the nth of their sequence."""
        rows, sequences = self.rows(axis), self.rows(PER_SEQUENCE)
        return [min(sequences, capacity(rows // n)) for n in range(1, _time_steps(self.layouts[axis]) + 1)]

    @property
    def bytes(self) -> int:
        """At most what it holds: its graph shares the temporaries with others."""
        written = sum(size * (self.rows(axis) if axis else 1) for axis, size in self._needs.written.items())
        return written + sum(tensor.nbytes for tensor in self.inputs.values())

    def add_input(self, value: Value, like: torch.Tensor) -> None:
        shape = (capacity(like.shape[0]), *value.shape) if value.axis else value.shape
        self.buffers[value] = self.inputs[value] = self.empty(shape, like.dtype)

    def fill(self, state: RunState) -> None:
        for value, buffer in self.inputs.items():
            given = state.buffers[value]
            (buffer[: given.shape[0]] if value.axis else buffer).copy_(given)
        self.layouts = state.layouts
        for axis, buffer in self._heads.items():
            if self._filled.get(axis) is not (layout := state.layouts[axis]):
                with_offsets = self._needs.heads[axis]
                size = HEAD_WORDS + (layout.sequences + 1 if with_offsets else 0)
                head = head_on_device(layout)
                head = staged_head(layout, self.device, with_offsets=with_offsets) if head is None else head[:size]
                buffer[:size].copy_(head, non_blocking=True)
                self._filled[axis] = layout

    def record(self, segment: Segment, parameters: dict[Value, torch.Tensor], recorder: Recorder) -> None:
        """The graph keeps the parameters' addresses, and not their memory: it is dropped when they move."""
        given = self.buffers

        def rehearse() -> None:  # on copies, since a scatter adds in place
            self._start({value: tensor.clone() for value, tensor in given.items()} | parameters)
            segment.run(self)
            self._start(given | parameters)

        self.replay = recorder(rehearse, lambda: segment.run(self))
        self.buffers = {value: tensor for value, tensor in self.buffers.items() if value not in parameters}
        self._tables = {}

    def _start(self, buffers: dict[Value, torch.Tensor]) -> None:
        self.buffers, self.lengths, self._tables = buffers, None, {}

    def _tables_so_far(self, axis: Axis) -> dict[Hashable, torch.Tensor]:
        return {"head": self._heads[axis]}
