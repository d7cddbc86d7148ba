"""Where the sequences of an axis lie in its packed buffers: their lengths, and the tables that follow from those."""

from __future__ import annotations

import math
from array import array
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate

import numpy as np
import torch

from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.kernels.kernel import LayoutColumn
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, Value
from brainc.runtime import devices

MOST_EMITTED = 2**31 - 1  # samples that a `Where` may make in one minibatch
MOST_ROWS = 2**62
MOST_RECENT = 128
MOST_RECENT_ROWS = 2**19  # of all the recent layouts, if they are about as large as the latest
MOST_HASHED = 2048  # lengths; of more, only some are hashed
FEW = 64  # sequences; for fewer, Python is quicker than a call of NumPy


class Layout:
    """Immutable. Use `Layout.of`, which gives the same object, with its tables, for lengths seen recently."""

    is_settled = True  # whether `bound` is the count

    def __init__(self, lengths: np.ndarray) -> None:
        self.lengths = lengths
        self.sequences = len(lengths)
        if self.sequences < FEW:
            listed = lengths.tolist() or [0]
            self.count, longest = sum(listed), max(listed) if min(listed) >= 0 else math.inf
        else:  # without a sign, a negative length is the largest
            unsigned, self.offsets = lengths.view(np.uint64), _offsets_of(lengths)
            self.count, longest = self.offsets.item(-1), unsigned.item(unsigned.argmax())
        self.is_sound = longest * self.sequences < MOST_ROWS  # no length is negative, and their sum has not wrapped
        self._addresses: dict[str, tuple[int, object]] = {}

    @staticmethod
    def of(lengths: np.ndarray) -> Layout:
        lengths = np.asarray(lengths, np.int64)
        few = len(lengths) <= MOST_HASHED
        key = len(lengths), (lengths if few else lengths[:: len(lengths) // FEW + 1]).tobytes()
        known = _recent.get(key)
        if known is None or not (few or np.array_equal(known.lengths, lengths)):
            known = Layout(lengths.copy()) if few else LayoutOfOffsets(lengths)
            if len(_recent) >= MOST_RECENT or len(_recent) * known.count >= MOST_RECENT_ROWS:
                _recent.clear()
            _recent[key] = known
        return known

    @staticmethod
    @lru_cache(maxsize=64)
    def singles(sequences: int) -> Layout:
        """One sample in each sequence."""
        return Layout(np.ones(sequences, np.int64))

    @property
    def bound(self) -> int:
        """The rows that a buffer needs. Unlike the count, it never makes the host wait."""
        return self.count

    @cached_property
    def on_devices(self) -> dict[Hashable, dict[Hashable, torch.Tensor]]:
        """Its tables, by device and stream. No stream reads another's, so none is read too early, or when freed."""
        return {}

    def tables_for(self, device: torch.device) -> dict[Hashable, torch.Tensor]:
        """Where the current stream keeps its tables. A CUDA graph would outlive those, so it makes its own."""
        if devices.is_capturing(device):
            return {}
        return self.on_devices.setdefault((device, devices.current_stream(device)), {})

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each sequence starts, and where the last one ends."""
        return _offsets_of(self.lengths)

    @cached_property
    def most_steps(self) -> int:
        """No sequence is longer."""
        return int(self.lengths.max(initial=0))

    @cached_property
    def sequence(self) -> np.ndarray:
        return np.arange(self.sequences).repeat(self.lengths)

    @cached_property
    def order(self) -> np.ndarray:
        """The sequences, the longest first."""
        return (-self.lengths).argsort(kind="stable")

    @cached_property
    def running(self) -> np.ndarray:
        """For each time step, how many sequences have one."""
        return self.sequences - np.add.accumulate(np.bincount(self.lengths)[:-1])

    def host_table(self, column: LayoutColumn) -> np.ndarray:
        return np.array([self.count]) if column == "count" else getattr(self, column)

    def address(self, column: LayoutColumn) -> int:
        """Of a table on the host, which lasts as long as the layout does."""
        if (known := self._addresses.get(column)) is None:
            if self.sequences < FEW and column in ("offsets", "order"):
                lengths = self.lengths.tolist()
                longest_first = partial(sorted, key=lengths.__getitem__, reverse=True)
                listed = accumulate(lengths, initial=0) if column == "offsets" else longest_first(range(len(lengths)))
                table = array("q", listed)
                known = table.buffer_info()[0], table
            else:
                made = self.host_table(column)
                known = made.ctypes.data, made
            known = self._addresses.setdefault(column, known)  # another thread may be using its own already
        return known[0]

    def table(self, column: LayoutColumn, device: torch.device) -> torch.Tensor:
        """A copy of the host's table, for torch's operators. Kernels get theirs made on the device."""
        tables, key = self.tables_for(device), ("uploaded", column)
        if (table := tables.get(key)) is None:
            with torch.inference_mode(False):  # the table outlives this call, and autograd may later save it
                table = tables[key] = devices.upload(self.host_table(column), device)
        return table


def _offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.empty(len(lengths) + 1, np.int64)
    offsets[0] = 0
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


class LayoutOfOffsets(Layout):
    """It keeps no copy of many lengths, which are seldom needed again."""

    def __init__(self, lengths: np.ndarray) -> None:
        super().__init__(lengths)
        del self.lengths
        self.on_devices = {}

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        return np.diff(self.offsets)


_recent: dict[tuple[int, bytes], Layout] = {}


class Layouts(dict[Axis, Layout]):
    """The layouts of one minibatch. Those that follow from others are worked out when first asked for."""

    __slots__ = ("ids", "sequences")

    def __init__(self, given: Mapping[Axis, Layout], sequences: int, ids: np.ndarray | None = None) -> None:
        if given:
            self.update(given)
        self.sequences, self.ids = sequences, ids

    def __missing__(self, axis: Axis) -> Layout:
        if axis in (PER_SEQUENCE, RUNNING):
            layout = Layout.singles(self.sequences)
        elif axis.repeat:
            layout = Layout.of(np.array([axis.repeat * (self[axis.parent].count if axis.parent else 1)]))
        elif axis.window and axis.parent:
            lengths = self[axis.parent].lengths
            begin, end = axis.window
            low = np.maximum(lengths + begin, 0) if begin < 0 else begin
            high = np.minimum(lengths, end) if end > 0 else lengths + end
            layout = Layout.of(np.maximum(high - low, 0))
        elif axis.after and axis.parent:
            layout = Layout.of(self[axis.after].lengths + self[axis.parent].lengths)
        else:
            raise KeyError(axis)
        self[axis] = layout
        return layout

    def define(self, op: p.Compact, layout: Layout) -> None:
        if layout.count > MOST_EMITTED or not layout.is_sound:
            total = layout.lengths.sum(dtype=np.float64)
            note = f"its weights ask for {total:.3g} or more, and a minibatch can hold {MOST_EMITTED}"
            raise Error(replace(op.complaint, notes=(note,)))
        self[op.axis] = layout

    def check(self, agreement: Value) -> None:
        assert isinstance(agreement.op, p.Agree)
        ours, theirs = (self[rows.axis] for rows in agreement.inputs if rows.axis)
        single = agreement.op.or_single and ((theirs.lengths == 1) | (theirs.lengths + ours.lengths == 0)).all()
        if not single:
            self.require_equal(ours, theirs, agreement.op.complaint)

    def require_equal(self, first: Layout, second: Layout, complaint: Diagnostic) -> None:
        if first is second or np.array_equal(first.lengths, second.lengths):
            return
        at = int(np.flatnonzero(first.lengths != second.lengths)[0])
        name = f"sequence {at}" if self.ids is None else f"the sequence with id {self.ids[at]}"
        note = f"in {name} the lengths are {first.lengths[at]} and {second.lengths[at]}"
        raise Error(replace(complaint, notes=(note, *complaint.notes)))
