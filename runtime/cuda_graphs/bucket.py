"""A run's state whose buffers, grids and layout tables fit every minibatch of about one size, and its graph."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import torch

from brainc.kernels.kernel import PROGRAM_FIELDS, LayoutColumn
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.lowering.schedule.tiles import power_of_two
from brainc.runtime.cuda_graphs.capture import Action, Recorder
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.plans.executor import Segment
from brainc.runtime.plans.state import RunState, TicketCounters
from brainc.runtime.plans.steps import LibraryStep, summed_axis


def capacity(count: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96, ..."""
    whole = max(power_of_two(count), 16)
    return whole * 3 // 4 if whole > 16 and count <= whole * 3 // 4 else whole


def _programs(layout: Layout) -> int:
    return max(power_of_two(len(layout.programs(False))), 16)


def _time_steps(layout: Layout) -> int:
    """The next of 4, 8, 12, 16, 20, 24, 28, 32, 40, 48, ...: a spare step costs its launches, unlike a spare row."""
    longest = max(len(layout.running), 1)
    stride = max(power_of_two(longest) // 8, 4)
    return -(-longest // stride) * stride


def _sequences_of(axis: Axis) -> Axis:
    return axis.parent if axis.entries and axis.parent else PER_SEQUENCE


class Needs:
    """All that one segment's launches take from the layouts."""

    def __init__(self, segment: Segment) -> None:
        steps = [runnable.step for runnable in segment.steps]
        tables = [(t.axis, t.column) for r in segment.steps if not isinstance(r, LibraryStep) for t in r.tables]
        spare = [(axis, "spare") for step in steps if (axis := summed_axis(step))]
        self.tables: list[tuple[Axis, str]] = list(dict.fromkeys([*tables, *spare]))
        axes = [axis for step in steps for axis in (step.group.axis, *(value.axis for value in step.writes))]
        axes += [axis for own, _ in self.tables for axis in (own, _sequences_of(own))]
        self.axes = list(dict.fromkeys(axis for axis in (PER_SEQUENCE, *axes) if axis))
        counted = {"programs": _programs, "clock": _time_steps}
        self._others = [(counted[column], axis) for axis, column in self.tables if column in counted]

    def key(self, layouts: Layouts) -> tuple[int, ...]:
        """Minibatches with equal keys fit the same bucket."""
        rows = [capacity(layouts[axis].count) for axis in self.axes]
        return *rows, *[count(layouts[axis]) for count, axis in self._others]


class Bucket(RunState):
    """Buffers and grids have a capacity, so that one graph serves every minibatch that fits it."""

    def __init__(
        self, device: torch.device, layouts: Layouts, buffers: dict[Value, torch.Tensor], needs: Needs
    ) -> None:
        super().__init__(device, layouts, buffers, TicketCounters(device))
        self.following: dict[Hashable, Bucket] = {}  # those of the next segment, which read this one's results
        self.replay: Action = lambda: None
        self.inputs: dict[Value, torch.Tensor] = {}
        self._places: dict[tuple[Axis, str], slice] = {}
        end = 0
        for axis, column in needs.tables:
            size = self._table_size(axis, column)
            self._places[axis, column] = slice(end, end + size)
            end += size + size % 2  # keeps the next table 16-byte aligned
        self._tables = torch.empty(end, dtype=torch.int64, device=device)
        self._uploaded: list[Layout] = []

    def _table_size(self, axis: Axis, column: str) -> int:
        if column == "programs":
            return len(PROGRAM_FIELDS) * _programs(self.layouts[axis])
        if column == "clock":
            return 2 * _time_steps(self.layouts[axis])
        rows, sequences = self.rows(axis), self.rows(_sequences_of(axis))
        return {"count": 1, "offsets": sequences + 1, "order": sequences, "sequence": rows, "spare": rows // 8}[column]

    def rows(self, axis: Axis) -> int:
        return capacity(self.layouts[axis].count)

    def programs(self, axis: Axis, large_blocks: bool) -> int:
        return _programs(self.layouts[axis])

    def running_counts(self, axis: Axis) -> list[int]:
        """Of `rows` samples, at most `rows // n` can be the nth of their sequence."""
        rows, sequences = self.rows(axis), self.rows(PER_SEQUENCE)
        return [min(sequences, capacity(rows // n)) for n in range(1, _time_steps(self.layouts[axis]) + 1)]

    def table(self, axis: Axis, column: LayoutColumn, large_blocks: bool) -> torch.Tensor:
        return self._tables[self._places[axis, column]]

    def clear_spare_rows(self, axis: Axis, tensor: torch.Tensor) -> None:
        spare = self._tables[self._places[axis, "spare"]].view(torch.bool)[: len(tensor)]
        tensor.masked_fill_(spare.view(-1, *(1,) * (tensor.dim() - 1)), 0)

    def fill(self, state: RunState) -> None:
        for value, buffer in self.inputs.items():
            given = state.buffers[value]
            (buffer[: given.shape[0]] if value.axis else buffer).copy_(given)
        self._upload(state.layouts)

    def record(self, segment: Segment, parameters: dict[Value, torch.Tensor], recorder: Recorder) -> None:
        """The graph keeps the parameters' addresses, and not their memory: it is dropped when they move."""
        given = self.buffers

        def rehearse() -> None:  # on copies, since a scatter adds in place
            self.buffers = {value: tensor.clone() for value, tensor in given.items()} | parameters
            segment.run(self)
            self.buffers, self.lengths = given | parameters, None

        self.replay = recorder(rehearse, lambda: segment.run(self))
        self.buffers = {value: tensor for value, tensor in self.buffers.items() if value not in parameters}

    def _upload(self, layouts: Layouts) -> None:
        """One copy for all tables. Spare programs and steps get zeros, which give them nothing to do."""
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
