"""The state of one run of a plan: its buffers, and the layouts as the steps see them."""

from __future__ import annotations

from collections.abc import Hashable
from copy import copy

import torch

from brainc.kernels.kernel import LayoutColumn
from brainc.kernels.triton.tables import HEAD_WORDS, programs_for
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.runtime import devices
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.runtime.plans.tables import DeviceLayout, TableMaker, head_on_device, staged_head

MOST_KEPT_SCRATCH = 2**20  # elements


def sequences_of(axis: Axis) -> Axis:
    """The axis that has a row for each of this one's sequences."""
    return axis.parent if axis.entries and axis.parent else PER_SEQUENCE


class RunState:
    """Buffers and grids have the size of the data, but for a `Where` whose count the host has not read."""

    keeps_scratch = True

    def __init__(
        self,
        device: torch.device,
        layouts: Layouts,
        buffers: dict[Value, torch.Tensor],
        tickets: TicketCounters,
        maker: TableMaker | None = None,
    ) -> None:
        """A state without a `maker` can use only tables that another has made."""
        self.device, self.layouts, self.buffers, self.tickets, self.maker = device, layouts, buffers, tickets, maker
        self.flags: torch.Tensor | None = None
        self.lengths: torch.Tensor | None = None  # what the latest `Where` found
        self._tables: dict[Axis, dict[Hashable, torch.Tensor]] = {}

    def fork(self, buffers: dict[Value, torch.Tensor]) -> RunState:
        """The same run, with other buffers."""
        other = copy(self)
        other.buffers = buffers
        return other

    def rows(self, axis: Axis) -> int:
        return self.layouts[axis].bound

    def sequences(self, axis: Axis) -> int:
        return self.layouts[axis].sequences

    def longest(self, axis: Axis) -> int:
        """No sequence is longer. Only the gradient of CTC needs to know."""
        if isinstance(self.layouts[axis], DeviceLayout) and devices.is_capturing(self.device):
            what = "the lengths of the transcripts that a `ForwardBackward` or a `Where` finds on the device"
            raise devices.cannot_capture(what, "give them to `CTC` as an input, or capture a call without a gradient")
        return self.layouts[axis].most_steps

    def programs(self, axis: Axis, large_blocks: bool) -> int:
        return programs_for(self.rows(axis), self.sequences(axis), large_blocks)

    def running_counts(self, axis: Axis) -> list[int]:
        """For each step of a loop, the rows that its buffers need."""
        return self.layouts[axis].running.tolist()

    def table(self, axis: Axis, column: LayoutColumn, large_blocks: bool) -> torch.Tensor:
        """It is made when it is first asked for, and may be longer than it need be."""
        if (tables := self._tables.get(axis)) is None:
            tables = self._tables[axis] = self._tables_so_far(axis)
        key = (column, large_blocks) if column == "programs" else column
        if (table := tables.get(key)) is None:
            table = tables[key] = self._new_table(axis, column, large_blocks)
        return table

    def _tables_so_far(self, axis: Axis) -> dict[Hashable, torch.Tensor]:
        return self.layouts[axis].tables_for(self.device)

    def _new_table(self, axis: Axis, column: LayoutColumn, large_blocks: bool) -> torch.Tensor:
        tables, maker = self._tables[axis], self.maker
        assert maker is not None
        if column == "longest":
            return torch.full((1,), self.longest(axis), dtype=torch.int64, device=self.device)
        if (head := tables.get("head")) is None and (head := head_on_device(self.layouts[axis])) is None:
            head = staged_head(self.layouts[axis], self.device, with_offsets=column != "count")
            head = head.to(self.device, non_blocking=True)
            if column == "count":
                return head
        tables["head"] = head
        tables.setdefault("count", head)
        if column in ("order", "clock") and "order" not in tables:
            tables["sorted keys"], tables["order"] = maker.by_length(head, self.sequences(axis))
        match column:
            case "offsets":
                return head[HEAD_WORDS:]
            case "sequence":
                return maker.sequence(head, self.rows(axis))
            case "programs":
                return maker.programs(head, self.programs(axis, large_blocks))
            case "clock":
                return maker.clock(head, tables["sorted keys"], len(self.running_counts(axis)))
        return tables[column]

    def has_spare_rows(self, axis: Axis) -> bool:
        return not self.layouts[axis].is_settled

    def clear_spare_rows(self, axis: Axis, tensor: torch.Tensor) -> None:
        """Makes a library's sum over rows ignore those that hold no data. To autograd, that changes nothing."""
        if self.has_spare_rows(axis):
            count, tables = self.table(axis, "count", False), self._tables[axis]
            if "spare" not in tables:
                tables["spare"] = torch.arange(self.rows(axis), device=self.device) >= count[:1]
            tensor.data.masked_fill_(tables["spare"][: len(tensor)].view(-1, *(1,) * (tensor.dim() - 1)), 0)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def scratch(self, number: int, size: int, dtype: torch.dtype) -> torch.Tensor:
        """For a kernel's argument of this number. One kernel after another uses it, and none expects anything in it."""
        kept = self.tickets.scratch.get((number, dtype))
        if kept is not None and size <= kept[0]:
            return kept[1]
        tensor = self.empty((size,), dtype)
        if self.keeps_scratch and size <= MOST_KEPT_SCRATCH:
            self.tickets.scratch[number, dtype] = size, tensor
        return tensor

    def allocate(self, value: Value) -> torch.Tensor:
        type = value.type
        shape = (self.rows(type.axis), *type.shape) if type.axis else type.shape
        self.buffers[value] = tensor = self.empty(shape, TORCH_TYPES[type.dtype])
        return tensor


class PoisonedState(RunState):
    """For checked runs: an element that no kernel wrote shows in the results."""

    keeps_scratch = False

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.full(shape, torch.nan if dtype.is_floating_point else 2**30, dtype=dtype, device=self.device)


class TicketCounters:
    """Zeroed counters for the kernels of one stream, which leave them zeroed; and those kernels' scratch memory."""

    def __init__(self, device: torch.device) -> None:
        self._counters = torch.zeros(0, dtype=torch.int32, device=device)
        self._size = 0
        self.scratch: dict[tuple[int, torch.dtype], tuple[int, torch.Tensor]] = {}

    def at_least(self, size: int) -> torch.Tensor:
        if size > self._size:
            self._size = max(2 * size, 4096)
            self._counters = self._counters.new_zeros(self._size)
        return self._counters
