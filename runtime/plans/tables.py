"""A layout's tables on the device. Only its *head* is uploaded: the numbers of rows and sequences, and the offsets."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from brainc.kernels.kernel import PROGRAM_FIELDS
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.launchers import Launcher
from brainc.kernels.triton.tables import HEAD_PROGRAMS, HEAD_WORDS, table_kernel
from brainc.runtime import devices
from brainc.runtime.layout import Layout, LayoutOfOffsets


class DeviceLayout(LayoutOfOffsets):
    """What a `Where` has decided. Its head stays on the device, and the host waits for it only if it is asked.

    Until it is settled, buffers on its axis have `bound` rows, of which the last may be spare.
    """

    is_sound = True

    def __init__(self, head: Tensor, sequences: int, bound: int) -> None:
        self.head, self.sequences, self._bound = head, sequences, bound
        self.is_settled, self.stream = False, devices.current_stream(head.device)
        self._addresses, self.on_devices = {}, {}

    @property
    def bound(self) -> int:
        return self._bound

    def settle(self, *, with_lengths: bool = False) -> None:
        """Waits for the count. Lengths that will be needed are best read now, before more work is queued."""
        if with_lengths:
            self.count = int(self.offsets[-1])
        self._bound, self.is_settled = self.count, True

    @cached_property
    def count(self) -> int:  # type: ignore[override]
        return self._read(self.head[:1]).item()

    @cached_property
    def offsets(self) -> np.ndarray:
        return self._read(self.head[HEAD_WORDS:])

    def _read(self, words: Tensor) -> np.ndarray:
        if devices.current_stream(words.device) != self.stream and not devices.is_capturing(words.device):
            torch.cuda.synchronize(words.device)
        help = "select by a comparison, as in `w > 0`, and reduce or scatter what is selected inside the network"
        return devices.download(words, "the lengths that a `Where` gives", help)


def head_on_device(layout: Layout) -> Tensor | None:
    """If it was made there, and the current stream is sure to see it."""
    is_there = isinstance(layout, DeviceLayout) and layout.stream == devices.current_stream(layout.head.device)
    return layout.head if is_there else None  # type: ignore[attr-defined]


def staged_head(layout: Layout, device: torch.device, *, with_offsets: bool) -> Tensor:
    size = HEAD_WORDS + (layout.sequences + 1 if with_offsets else 0)
    head = devices.staging((size,), torch.int64, device)
    words = head.numpy()
    words[0], words[1] = layout.count, layout.sequences
    if with_offsets:
        words[HEAD_WORDS:] = layout.offsets
    return head


class TableMaker:
    """Launches the kernels that make tables. Sizes may be too large: the kernels read the true ones."""

    def __init__(self, device: torch.device, launcher_for: Callable[[Kernel], Launcher]) -> None:
        self._empty, self._launcher_for = partial(torch.empty, dtype=torch.int64, device=device), launcher_for
        self._launchers: dict[str, Launcher] = {}

    def sequence(self, head: Tensor, rows: int) -> Tensor:
        return self._make("layout_sequence", rows, head)

    def programs(self, head: Tensor, programs: int) -> Tensor:
        return self._make("layout_programs", programs, head, width=len(PROGRAM_FIELDS))

    def by_length(self, head: Tensor, sequences: int) -> tuple[Tensor, Tensor]:
        """The negated lengths in rising order, and the sequence that has each."""
        keys, order = torch.sort(self._make("layout_keys", sequences, head)[: max(sequences, 1)], stable=True)
        return keys, order

    def clock(self, head: Tensor, sorted_keys: Tensor, time_steps: int) -> Tensor:
        return self._make("layout_clock", time_steps, head, sorted_keys, width=2)

    def head(self, count: Tensor, lengths: Tensor, sequences: int) -> Tensor:
        """Of the layout with these lengths. `count` holds the number of sequences."""
        launcher, head = self._launcher("layout_head"), self._empty(HEAD_WORDS + sequences + 1)
        shape = launcher.shape(sequences or 1, 0)
        launcher.launch(shape, (min(sequences // shape.ROWS + 1, HEAD_PROGRAMS), 1, 1), (count, lengths, head))
        return head

    def _launcher(self, name: str) -> Launcher:
        if (launcher := self._launchers.get(name)) is None:
            launcher = self._launchers[name] = self._launcher_for(table_kernel(name))
        return launcher

    def _make(self, name: str, entries: int, *sources: Tensor, width: int = 1) -> Tensor:
        """With a lane for each entry."""
        launcher, entries = self._launcher(name), entries or 1
        shape = launcher.shape(entries, 0)
        tiles = -(-entries // shape.ROWS)
        table = self._empty(tiles * shape.ROWS * width)
        launcher.launch(shape, (tiles, 1, 1), (*sources, table))
        return table
