"""The means to write the kernel of an `Algorithm`, which are the same on every target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from brainc.kernels.body.places import Addresses
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.kernel import Extent, Workspace
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, storage
from brainc.lowering.schedule.steps import Step
from brainc.lowering.sequences import axis_of


class Room(NamedTuple):
    """One sequence's part of a `Workspace`. It holds nothing in particular at first."""

    pointer: Pointer
    start: Expression


class Frame(ABC):
    """A kernel under construction, in which a thread or a GPU's program takes a sequence, `lanes` elements at once."""

    def __init__(self, step: Step, addresses: Addresses, lane: Expression) -> None:
        self.value = step.group.tasks[0].value
        self.op, self.origin = self.value.op, self.value.origin
        self.code, self.addresses, self.lane = addresses.code, addresses, lane
        self.lanes = int(next(iter(lane.lanes))[1])
        self._results = {y.op.number: y for y in step.writes if isinstance(y.op, p.Result)}

    def operand(self, number: int) -> Pointer:
        return self.addresses.buffer(storage(self.value.inputs[number]))

    def axis(self, number: int) -> Axis:
        """Of an operand."""
        return axis_of(self.value.inputs[number])

    def result(self, number: int) -> Pointer | None:
        """None if nothing reads it."""
        return self.addresses.buffer(self._results[number]) if number in self._results else None

    @abstractmethod
    def each_sequence(self, axis: Axis, work: Operand) -> AbstractContextManager[Expression]:
        """Gives a sequence's number. Each of its rows on `axis` takes about `work` operations."""

    @abstractmethod
    def barrier(self) -> None:
        """What any lane has stored before this, all lanes see after it."""

    @abstractmethod
    def _rows_before(self, rows: Extent, sequence: Expression) -> Expression:
        """In a workspace, before those of this sequence."""

    def bounds(self, axis: Axis, sequence: Expression) -> tuple[Expression, Expression]:
        """A sequence's first row, and its length."""
        if axis == PER_SEQUENCE:
            return sequence, e.number(1)
        offsets = self.addresses.table(axis, "offsets")
        start = self.code.define("start", e.load(offsets, sequence))
        return start, self.code.define("length", e.load(offsets, sequence + 1) - start)

    def longest(self, axis: Axis) -> Expression:
        """No sequence is longer. For the axis of a `Where`, a GPU's host has to wait for this."""
        return e.load(self.addresses.table(axis, "longest"), 0)

    def mean_length(self, axis: Axis) -> Expression:
        rows, sequences = (e.load(self.addresses.table(each, "count"), 0) for each in (axis, PER_SEQUENCE))
        return rows // e.larger(sequences, 1)

    def room(
        self,
        name: str,
        dtype: DType,
        sequence: Expression,
        rows: Extent,
        columns: Extent | None = None,
        elements: int = 1,
    ) -> Room:
        """For so many elements at each of the sequence's rows and columns."""
        width = self.longest(columns.axis) + columns.spare if columns else e.number(1)
        start = self.code.define(f"{name}_start", self._rows_before(rows, sequence) * width * elements)
        return Room(self.code.pointer(Workspace(dtype, rows, columns, elements), name), start)

    @contextmanager
    def loop(
        self, name: str, begin: Operand, end: Operand, step: int = 1, *, delayed: tuple[Pointer, ...] = ()
    ) -> Iterator[Expression]:
        """What a turn stores through the `delayed` pointers, only later turns load."""
        with self.code.loop(name, begin, end, step, delayed=delayed, origin=self.origin) as counter:
            yield counter

    @contextmanager
    def blocks(self, name: str, begin: Operand, end: Operand) -> Iterator[Expression]:
        """Gives a range's numbers in lanes. The last block runs on past the end."""
        with self.loop(f"first_{name}", begin, end, self.lanes) as first:
            yield self.code.define(name, first + self.lane)
