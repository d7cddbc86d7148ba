"""The state of one run of a plan: its buffers, and the layouts as the steps see them."""

from __future__ import annotations

from copy import copy

import torch

from brainc.kernels.kernel import LayoutColumn
from brainc.lowering.ir.graph import Axis, Value
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts


class RunState:
    """Buffers and grids have exactly the size of the data."""

    def __init__(
        self, device: torch.device, layouts: Layouts, buffers: dict[Value, torch.Tensor], tickets: TicketCounters
    ) -> None:
        self.device, self.layouts, self.buffers, self.tickets = device, layouts, buffers, tickets
        self.flags: torch.Tensor | None = None
        self.lengths: torch.Tensor | None = None  # what the latest scan found

    def fork(self, buffers: dict[Value, torch.Tensor]) -> RunState:
        """The same run, with other buffers."""
        other = copy(self)
        other.buffers = buffers
        return other

    def rows(self, axis: Axis) -> int:
        return self.layouts[axis].count

    def programs(self, axis: Axis, large_blocks: bool) -> int:
        return len(self.layouts[axis].programs(large_blocks))

    def running_counts(self, axis: Axis) -> list[int]:
        """For each step of a loop, the rows that its buffers need."""
        return self.layouts[axis].running.tolist()

    def table(self, axis: Axis, column: LayoutColumn, large_blocks: bool) -> torch.Tensor:
        return self.layouts[axis].table(column, self.device, large_blocks)

    def clear_spare_rows(self, axis: Axis, tensor: torch.Tensor) -> None:
        """Makes a library's sum over rows ignore those that hold no data. There are none here."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def allocate(self, value: Value) -> torch.Tensor:
        type = value.type
        shape = (self.rows(type.axis), *type.shape) if type.axis else type.shape
        self.buffers[value] = tensor = self.empty(shape, TORCH_TYPES[type.dtype])
        return tensor


class PoisonedState(RunState):
    """For checked runs: an element that no kernel wrote shows in the results."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.full(shape, torch.nan if dtype.is_floating_point else 2**30, dtype=dtype, device=self.device)


class TicketCounters:
    """Zeroed counters for the kernels of one stream, which leave them zeroed."""

    def __init__(self, device: torch.device) -> None:
        self._counters = torch.zeros(0, dtype=torch.int32, device=device)
        self._size = 0

    def at_least(self, size: int) -> torch.Tensor:
        if size > self._size:
            self._size = max(2 * size, 4096)
            self._counters = self._counters.new_zeros(self._size)
        return self._counters
