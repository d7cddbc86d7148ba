"""How a GPU shares out a scan that has too few sequences and columns to fill it: it cuts long sequences into chunks.

One launch sums up each chunk as a single step, `slope * y + offset`. In the scan's own launch, a chunk then takes those
steps to reach its start, so no program waits for another.

No table lists the chunks. The rows of the minibatch are divided evenly into *slots*, and a chunk is at least as long as
a slot. So each chunk but a sequence's first begins in a slot of its own, where its predecessor's summary is kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from brainc.lowering.ir.graph import Type, Value
from brainc.lowering.ir.primitives.base import FromBuffers, never_differentiated
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.steps import Step

BUSY_LANES = 2**16  # columns of chunks that keep a GPU's memory busy
LEAST_SLOT = 32  # rows


def most_slots(columns: int) -> int:
    return max(BUSY_LANES // columns, 1)


def summarised_rows(lengths: np.ndarray, columns: int) -> int:
    """Those of all chunks but each sequence's last. A chunk has whole slots, and at least the root of the length."""
    slot = max(-(-int(lengths.sum()) // most_slots(columns)), LEAST_SLOT)
    chunk = (np.sqrt(lengths).astype(np.int64) // slot + 1) * slot
    return int((np.maximum(lengths - 1, 0) // chunk * chunk).sum())


def _summaries_of(state: Type) -> Type:
    return Type((most_slots(state.size), 2, state.size), state.dtype)


@dataclass(frozen=True)
class Summaries(FromBuffers):
    """(a, b) -> for each slot, the slope and the offset of the chunk before the one that begins there, if one does."""

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        return _summaries_of(y.inputs[0].type)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


def with_summaries(steps: Sequence[Step]) -> Iterator[Step]:
    """Comes after fusion, so that both launches compute the slope and the offset, and neither is stored."""
    for step in steps:
        if step.group.form is Form.SCAN and most_slots(step.group.split.columns) > 1:
            (scan,) = step.writes
            origin = scan.origin and replace(scan.origin, whole=False)
            summaries = Value(Summaries(), scan.inputs, _summaries_of(scan.type), origin)
            yield Step(replace(step.group, form=Form.CHUNKS), step.reads, [summaries], step.values, cached=False)
            step = replace(step, reads=[*step.reads, summaries], group=replace(step.group, refusal=None))
        yield step
