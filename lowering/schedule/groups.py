"""A set of tasks that one kernel can run, and the rules for when it can."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Axis, Placement, Value
from brainc.lowering.loops.gates import CellProduct
from brainc.lowering.pairs.walk import PairPass
from brainc.lowering.schedule.target import Target
from brainc.lowering.schedule.tasks import Reads, Task
from brainc.lowering.schedule.tiles import Split, column, power_of_two

MOST_WORK = 400  # operations in one kernel
MOST_STEP_WORK = 1600  # in a GPU's time step, where a launch is dear and most operations only find rows
MOST_BUFFERS = 48
MOST_ACCUMULATORS = 6
OTHER_FORM = "the two need kernels of different forms"


class Form(StrEnum):
    """How a kernel's programs divide the work."""

    TILES = "tiles"  # each takes a tile of rows and columns, and reduces static axes by itself
    LONG = "long rows"  # several share the reduction of one row
    BATCH = "batch"  # several share the reduction of all rows
    SEQUENCES = "sequences"  # each takes a run of short sequences, or a piece of a long one
    WHERE = "where"  # each walks along whole sequences, and counts what `Where` emits
    SCAN = "scan"  # each takes some columns of a sequence or of a chunk of one, and walks along it
    CHUNKS = "chunks"  # on a GPU: each sums up some columns of a chunk, for the scan that follows
    LOOP = "loop"  # each runs every step for its own sequences
    CELL = "cell"  # on a GPU: each takes some sequences and units of one time step, with their products
    PRODUCT = "product"  # on a CPU: each takes some panels of packed weights, or some rows
    SUMMED = "summed product"  # on a CPU: each takes some rows of a product that is summed over the batch
    SWEEP = "sweep"  # on a CPU: each runs several kernels on a few sequences, and then on the next few
    PAIRS = "pairs"  # each takes some queries or keys of one head, and walks along their partners
    ALGORITHM = "algorithm"  # each takes whole sequences, in the way that the primitive's own kernel says
    LIBRARY = "library"


@dataclass(frozen=True)
class Member:
    """A task's place in a kernel."""

    value: Value
    offset: Expr  # the element of its domain that is handled at (col, k)
    local: int  # the extent of k
    reads: Reads
    merged: bool  # a reduction that several programs may contribute to
    late: bool  # runs once those reductions are complete

    @property
    def result_offset(self) -> Expr:
        return column(self.value.type.size) if isinstance(self.value.op, p.Reduce) else self.offset


def form_of(task: Task) -> Form:
    op = task.value.op
    if isinstance(op, p.LIBRARY_CALLS):
        return Form.LIBRARY
    if isinstance(op, p.TiledProduct):
        return Form.PRODUCT
    if isinstance(op, p.SummedProduct):
        return Form.SUMMED
    if isinstance(op, CellProduct):
        return Form.CELL
    if isinstance(op, p.Compact):
        return Form.WHERE
    if isinstance(op, p.Scan):
        return Form.SCAN
    if isinstance(op, PairPass):
        return Form.PAIRS
    if isinstance(op, p.Algorithm):
        return Form.ALGORITHM
    if isinstance(op, p.SeveralResults):
        return Form.LOOP
    assert op.placement is not Placement.ALONE, f"{op} runs by itself, and so needs a form of its own"
    if isinstance(op, p.ReduceRows):
        return Form.SEQUENCES if task.value.axis else Form.BATCH
    split, target = task.split, task.target
    fits = target.has_vectors or split.on_chip(split.local, task.domain.dtype.bytes, target)
    too_few_rows = task.domain.axis is None and not fits
    return Form.LONG if split.local >= target.long_row or too_few_rows else Form.TILES


@dataclass(frozen=True)
class Refusal:
    """Why a task could not join the kernel in which `beside` is computed."""

    beside: Value
    reason: str


@dataclass
class Group:
    """The tasks of one kernel, in order, with the form and the split that they share."""

    form: Form
    axis: Axis | None
    split: Split
    element_bytes: int
    target: Target
    refusal: Refusal | None = None  # why its first task did not join an earlier kernel
    tasks: list[Task] = field(default_factory=list)
    members: dict[Value, Member] = field(default_factory=dict)
    buffers: set[Value] = field(default_factory=set)  # all that it reads or computes
    work: int = 0

    def on_chip(self, extent: int) -> bool:
        return self.split.on_chip(extent, self.element_bytes, self.target)

    def add(self, task: Task, member: Member) -> None:
        self.tasks.append(task)
        self.members[task.value] = member
        self.buffers.update(member.reads.offsets, [task.value])
        self.work += member.reads.work

    def rebuilt(self, form: Form, split: Split, tasks: Iterable[Task]) -> Group | str:
        """A group of these tasks in another form or split, or the reason why one of them does not fit that."""
        group = Group(form, self.axis, split, self.element_bytes, self.target, self.refusal)
        for task in tasks:
            member = group.fit(task)
            if isinstance(member, str):
                return member
            group.add(task, member)
        return group

    def fit(self, task: Task) -> Member | str:
        """The task's place in this kernel, or the reason why it can have none."""
        op, columns = task.value.op, self.split.columns
        reduces = isinstance(op, p.Reduce)
        offset = (task.split if reduces else self.split).offset(task.domain.size)
        if offset is None or (reduces and task.split.columns != columns):
            return "the two divide a sample among programs in different ways"
        if form_of(task) not in (Form.TILES, self.form):
            return OTHER_FORM
        extent = task.domain.size // columns
        merged = form_of(task) in (Form.LONG, Form.BATCH, Form.SEQUENCES)
        late = extent == 1 if self.form is Form.LONG else task.domain.axis != self.axis
        member = Member(task.value, offset, extent, task.reads_at(offset), merged, late)
        if self.members and not self._has_room(member):
            return "the kernel would have too many operations, buffers or running sums"
        if not self._shape_fits(task, member):
            return "its rows do not fit the kernel's tile"
        if not self._reads_fit(member):
            return "it reads elements that other programs of that kernel compute"
        return member

    def _has_room(self, member: Member) -> bool:
        buffers = len(self.buffers) + len(member.reads.offsets.keys() - self.buffers)
        most_work = MOST_STEP_WORK if self.axis == RUNNING and not self.target.has_vectors else MOST_WORK
        if self.work + member.reads.work > most_work or buffers >= MOST_BUFFERS:
            return False
        members = [*self.members.values(), member]
        sums = [power_of_two(m.local) for m in members if m.merged]
        if len(sums) > MOST_ACCUMULATORS:
            return False
        # Running sums share the registers with the row that feeds them.
        row = max(power_of_two(m.local) if self.on_chip(m.local) else 1 for m in members)
        lane_bytes = self.split.least_columns * self.element_bytes
        return self.form is Form.LONG or not sums or (sum(sums) + row) * lane_bytes <= 1.5 * self.target.on_chip_bytes

    def _shape_fits(self, task: Task, member: Member) -> bool:
        if self.target.has_vectors and self.split.local == 1 and self.split.columns > 1 and member.local > 1:
            return False  # vectors run along the columns, where this task's elements would lie apart
        if self.form is Form.CELL:
            is_elementwise = member.local == 1 and not isinstance(task.value.op, p.Reduce)
            return task.domain.axis == self.axis and (is_elementwise or form_of(task) is Form.CELL)
        if self.form is Form.LONG:
            return task.domain.axis == self.axis and member.local in (1, self.split.local)
        if member.late:
            results = {m.value.axis for m in self.members.values() if m.merged}
            simple = not member.merged and not isinstance(task.value.op, p.Scatter)
            return task.domain.axis in results and simple and self.on_chip(member.local)
        if self.on_chip(member.local):
            return True
        # A row that does not fit is walked in a loop, which pays only beside a reduction that must walk it anyway.
        return not member.merged and (isinstance(task.value.op, p.Reduce) or member.local == self.split.local)

    def _reads_fit(self, member: Member) -> bool:
        """A task may read of this kernel's values only the very elements that its program has computed."""
        for value, offsets in member.reads.offsets.items():
            if source := self.members.get(value):
                ready = member.late == (source.late or source.merged) and not isinstance(value.op, p.Scatter)
                if not ready or offsets != {source.result_offset}:
                    return False
        return self.members.keys().isdisjoint(member.reads.after)
