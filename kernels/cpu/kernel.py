"""A kernel for a CPU, and the means to build one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from brainc.kernels.body.places import Addresses
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.ir.statements import Code, Parallel, Statement, Team
from brainc.kernels.kernel import Argument, LayoutTable, Scratch, Threads
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, DType, Value
from brainc.lowering.schedule.target import Target

LEAST_WORK = 2**17  # operations on single elements that repay waking a thread
MAILBOX_WORDS = 16  # of a team's member: two cache lines, since processors fetch them in pairs
_CACHE_LINE = 64
SlotsPer = tuple[tuple[Axis, int], ...]


@dataclass(frozen=True)
class CpuKernel:
    """One call of machine code, which shares its work out among torch's threads by itself."""

    name: str
    pointers: tuple[Pointer, ...]
    statements: list[Statement]


def is_passed_by_value(argument: Argument) -> bool:
    """Counts stand in the array of arguments itself, except for a loop's, which has the step's number beside it."""
    is_count = isinstance(argument, LayoutTable) and argument.column in ("count", "longest")
    return (is_count and argument != LayoutTable(RUNNING, "count")) or isinstance(argument, Threads)


@dataclass(frozen=True)
class Share:
    """One of several equal parts of some work."""

    part: Expression
    parts: Expression

    def of(self, count: Operand) -> tuple[Expression, Expression]:
        """Where this part of a range begins and ends."""
        return self.part * count // self.parts, (self.part + 1) * count // self.parts


class Builder:
    """A kernel under construction. Frames may share work out in any way that leaves each sum's order the same."""

    def __init__(self, target: Target) -> None:
        self.target, self.code = target, Code()
        self.addresses = Addresses(self.code)
        self.threads = self.code.define("threads", e.load(self.code.pointer(Threads(), "threads"), 0))
        self.block: tuple[Expression, Expression] | None = None  # in a sweep, the sequences that frames are to take
        self.ahead: dict[Value, int] = {}  # buffers that a frame is to prefetch, with how many rows before their use
        self.longest: dict[Axis, Expression] = {}  # the length of the longest sequence, where a frame has found it
        self.thread: Expression = e.number(0)  # the number of the one that runs the code being made
        self._mailboxes: Pointer | None = None  # of the team that is standing by

    def kernel(self, name: str) -> CpuKernel:
        return CpuKernel(name, tuple(self.code.pointers.values()), self.code.statements)

    def count(self, axis: Axis | None) -> Expression:
        if axis is None:
            return e.number(1)
        return self.code.define("count", e.load(self.addresses.table(axis, "count"), 0))

    def first_row(self, axis: Axis, sequence: Expression) -> Expression:
        return sequence if axis == PER_SEQUENCE else e.load(self.addresses.table(axis, "offsets"), sequence)

    def rows(self, axis: Axis | None) -> tuple[Expression, Expression]:
        """Where the rows that a frame is to take begin and end."""
        if self.block is None or axis is None:
            return e.number(0), self.count(axis)
        first, end = (self.first_row(axis, sequence) for sequence in self.block)
        return self.code.define("first_row", first), self.code.define("end_row", end)

    def workers_for(self, work: Operand, units: Operand) -> Expression:
        """How many threads should share `work` operations, which come in so many units."""
        if isinstance(self.threads, e.Number):
            return self.threads
        wanted = e.larger(e.as_expression(work) // LEAST_WORK, 1)
        return e.smaller(e.smaller(wanted, units), self.threads)

    @contextmanager
    def parallel(self, workers: Operand) -> Iterator[Share]:
        """Of two that are nested, one must have a single worker."""
        workers, outer = self.code.define("workers", workers), self.thread
        if workers == e.number(1):
            yield Share(e.number(0), workers)
            return
        statement = Parallel(e.Variable(DType.INDEX, e.SCALAR, "worker"), workers, self._mailboxes)
        self.code.add(statement)
        self.thread = outer + statement.worker
        with self.code.inside(statement.body):
            yield Share(statement.worker, workers)
        self.thread = outer

    @contextmanager
    def team(self, members: Expression) -> Iterator[None]:
        """Keeps so many threads standing by, for work that is shared out again and again. No more can then help."""
        threads, self.threads = self.threads, self.code.define("members", members)
        statement = Team(self.threads, self.scratch("mailboxes", DType.INDEX, MAILBOX_WORDS))
        self.code.add(statement)
        self._mailboxes = statement.mailboxes
        with self.code.inside(statement.body):
            yield
        self.threads, self._mailboxes = threads, None

    def scratch(
        self,
        name: str,
        dtype: DType,
        elements: int,
        *,
        private: bool = True,
        slots_per: SlotsPer = (),
        of_longest: bool = False,
    ) -> Pointer:
        """Slots are whole cache lines, so that threads do not contend for one."""
        per_line = _CACHE_LINE // dtype.bytes
        return self.code.pointer(
            Scratch(dtype, -(-elements // per_line) * per_line, private, slots_per, of_longest), name
        )

    def slot(self, scratch: Pointer, number: Operand = 0) -> Expression:
        """Where one of this thread's slots starts."""
        form = scratch.argument
        assert isinstance(form, Scratch)
        if not form.private:
            return e.as_expression(number) * form.elements
        count = self.longest.__getitem__ if form.of_longest else self.count
        slots = sum(((count(axis) + (rows - 1)) // rows for axis, rows in form.slots_per), e.number(1))
        return (self.thread * slots + number) * form.elements
