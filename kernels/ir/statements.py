"""The statements of a kernel, and `Code`, which collects them as they are made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from brainc.kernels.ir.expressions import (
    SCALAR,
    Expression,
    Number,
    Operand,
    Pointer,
    Variable,
    as_expression,
    broadcast,
)
from brainc.kernels.kernel import Argument, dtype_of
from brainc.lowering.ir.graph import DType, Origin


@dataclass(eq=False)
class Statement:
    """One line of a kernel, or a loop or branch with the lines inside it."""

    origin: Origin | None = field(default=None, kw_only=True)  # the user's node that it helps to compute

    @property
    def defines(self) -> tuple[Variable, ...]:
        return ()

    @property
    def assigns(self) -> tuple[Variable, ...]:
        return ()

    @property
    def counters(self) -> tuple[Variable, ...]:
        """The variables that it defines for its own body."""
        return ()


@dataclass(eq=False)
class Define(Statement):
    """Gives a variable its first value. It is in scope to the end of the body that holds this statement."""

    variable: Variable
    value: Expression

    @property
    def defines(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(eq=False)
class Assign(Statement):
    """Gives a mutable variable another value of its type."""

    variable: Variable
    value: Expression

    @property
    def assigns(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(eq=False)
class Store(Statement):
    """Where the mask holds. If it `adds`, several lanes or programs may name one element."""

    pointer: Pointer
    offset: Expression
    value: Expression
    mask: Expression | None = None
    adds: bool = False


@dataclass(eq=False)
class Prefetch(Statement):
    """On a CPU: asks for a cache line that will be needed soon. The offset may lie outside the buffer."""

    pointer: Pointer
    offset: Expression
    near: bool = False  # to the first cache too. That is quicker, if it may push out what is there


@dataclass(eq=False)
class For(Statement):
    """Runs its body for each value of `range(begin, end, step)`."""

    variable: Variable
    begin: Expression
    end: Expression
    step: Expression
    body: list[Statement] = field(default_factory=list)
    delayed: tuple[Pointer, ...] = ()  # what a turn stores through these, only later turns load
    unrolled: bool = False  # by Triton, which needs constant bounds for that
    pipelined: bool = False  # Triton starts the loads of later turns early, into shared memory
    crowded: bool = False  # its body needs all registers, so Triton is to compute nothing of it beforehand

    @property
    def counters(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(eq=False)
class While(Statement):
    """Repeats its body for as long as a condition, which has no lanes, holds."""

    condition: Expression
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class If(Statement):
    """Runs one of two bodies, by a condition that has no lanes."""

    condition: Expression
    body: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Barrier(Statement):
    """On a GPU: what any thread of the program has stored before this, all of them see after it."""


@dataclass(eq=False)
class Parallel(Statement):
    """On a CPU: runs its body once for each worker, on torch's threads, and waits for all."""

    worker: Variable
    workers: Expression
    mailboxes: Pointer | None = None  # of the `Team` around it, whose members are then its workers
    body: list[Statement] = field(default_factory=list)

    @property
    def counters(self) -> tuple[Variable, ...]:
        return (self.worker,)


@dataclass(eq=False)
class Team(Statement):
    """On a CPU: runs its body once, while more threads stand by for each `Parallel` in it. There is at least one."""

    members: Expression
    mailboxes: Pointer
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Comment(Statement):
    """A line for the reader of the printed kernel."""

    text: str


class Code:
    """One kernel's statements and arguments, under construction."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.pointers: dict[Argument, Pointer] = {}
        self._open = [self.statements]

    def pointer(self, argument: Argument, name: str) -> Pointer:
        if argument not in self.pointers:
            self.pointers[argument] = Pointer(name, argument, DType(dtype_of(argument)))
        return self.pointers[argument]

    def add(self, statement: Statement) -> None:
        self._open[-1].append(statement)

    def extend(self, statements: Iterable[Statement]) -> None:
        self._open[-1].extend(statements)

    def define(self, name: str, value: Operand, origin: Origin | None = None, *, temporary: bool = False) -> Expression:
        """A name for a value. A constant needs none."""
        value = as_expression(value)
        if isinstance(value, Number):
            return value
        variable = Variable(value.dtype, value.lanes, name, temporary=temporary)
        self.add(Define(variable, value, origin=origin))
        return variable

    def mutable(self, name: str, value: Operand, origin: Origin | None = None) -> Variable:
        value = as_expression(value)
        variable = Variable(value.dtype, value.lanes, name, mutable=True)
        self.add(Define(variable, value, origin=origin))
        return variable

    def assign(self, variable: Variable, value: Operand, origin: Origin | None = None) -> None:
        self.add(Assign(variable, broadcast(as_expression(value, variable.dtype), variable.lanes), origin=origin))

    def store(
        self,
        pointer: Pointer,
        offset: Operand,
        value: Operand,
        mask: Expression | None = None,
        *,
        adds: bool = False,
        origin: Origin | None = None,
    ) -> None:
        self.add(Store(pointer, as_expression(offset), as_expression(value, pointer.dtype), mask, adds, origin=origin))

    @contextmanager
    def inside(self, body: list[Statement]) -> Iterator[None]:
        self._open.append(body)
        yield
        self._open.pop()

    @contextmanager
    def loop(
        self,
        name: str,
        begin: Operand,
        end: Operand,
        step: Operand = 1,
        *,
        delayed: tuple[Pointer, ...] = (),
        unrolled: bool = False,
        pipelined: bool = False,
        crowded: bool = False,
        origin: Origin | None = None,
    ) -> Iterator[Variable]:
        begin, end, step = as_expression(begin), as_expression(end), as_expression(step)
        is_small = all(x.dtype is DType.SMALL_INDEX for x in (begin, end, step))
        counter = Variable(DType.SMALL_INDEX if is_small else DType.INDEX, SCALAR, name)
        statement = For(
            counter,
            begin,
            end,
            step,
            delayed=delayed,
            unrolled=unrolled,
            pipelined=pipelined,
            crowded=crowded,
            origin=origin,
        )
        self.add(statement)
        with self.inside(statement.body):
            yield statement.variable

    @contextmanager
    def repeat_while(self, condition: Expression, origin: Origin | None = None) -> Iterator[None]:
        self.add(statement := While(condition, origin=origin))
        with self.inside(statement.body):
            yield

    @contextmanager
    def when(self, condition: Expression) -> Iterator[If]:
        self.add(statement := If(condition))
        with self.inside(statement.body):
            yield statement
