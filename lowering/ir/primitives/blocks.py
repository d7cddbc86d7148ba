"""The loops over a matrix state, forward and backward.

A state is cut into *blocks* that never meet, such as heads. A block is a matrix, `(depth, lanes)`, and each value of a
step is such a matrix, a column, a row or one number. Outside the loop a value has further, leading dimensions, the
`parts`, which say whose it is. An operand that blocks share has a 1 there.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Shape, Type, Value, in_order
from brainc.lowering.ir.primitives.base import FromBuffers, broadcasts_to, never_differentiated, require
from brainc.lowering.ir.primitives.recurrences import SeveralResults
from brainc.lowering.ir.primitives.sources import Constant, Input
from brainc.lowering.ir.primitives.views import Spread

INTERVAL = 16  # time steps from one checkpoint to the next
DEPTH, LANES = 0, 1  # the dimensions of a block
LIVE = Value(Input("live"), (), Type((INTERVAL, 1), DType.BOOL))  # the steps of a chunk that the sequence has


def constant_in(operand: Value) -> float | None:
    """The one number that it holds at every row, as the gradient of a sum does."""
    op = (operand.inputs[0] if isinstance(operand.op, Spread) else operand).op
    return op.value if isinstance(op, Constant) else None


@dataclass(frozen=True, eq=False)
class BlockStep:
    """One time step of one block, made of maps and sums. Two are equal if they compute the same in the same way."""

    previous: tuple[Value, ...]  # the inputs that hold its states
    operands: tuple[Value, ...]  # its other inputs
    news: tuple[Value, ...]  # what each state becomes
    outputs: tuple[Value, ...]

    @cached_property
    def _structure(self) -> Hashable:
        ends = (*self.previous, *self.operands, *self.news, *self.outputs)
        numbers = {value: number for number, value in enumerate(in_order(ends))}
        values = tuple((x.op, x.type, *map(numbers.get, x.inputs)) for x in numbers)
        return values, tuple(map(numbers.get, ends))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlockStep) and self._structure == other._structure

    def __hash__(self) -> int:
        return hash(self._structure)

    @property
    def state_size(self) -> int:
        return sum(state.type.size for state in self.previous)


@dataclass(frozen=True)
class RunningProduct(FromBuffers):
    """(x) -> the products of a matrix's rows so far. It is only in a chunk."""

    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        return y.inputs[0].type

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


@dataclass(frozen=True)
class Chunk:
    """`INTERVAL` steps at once, with matrix products. Of what changes from step to step, it has a row for each step.

    Its results are the steps' own if they are finite, and its `conditions` hold everywhere.
    """

    step: BlockStep
    conditions: tuple[Value, ...]
    gradient_conditions: tuple[Value, ...]
    forward_operands: tuple[Value, ...] = ()  # in a gradient: those of the chunk that it is the gradient of


@dataclass(frozen=True)
class BlockLoop(SeveralResults, abstract=True):
    """(a first value for each state, operands, ..., rows) -> the step's outputs, and then each state's last value.

    An operand has the loop's axis, one row a sequence, or no axis.
    """

    parts: Shape
    block: Shape
    backwards: bool
    axis: Axis = field(repr=False)
    step: BlockStep = field(repr=False)
    chunk: Chunk | None = field(repr=False, compare=False)

    @property
    def blocks(self) -> int:
        return math.prod(self.parts)

    @property
    def stand_ins(self) -> tuple[Value, ...]:
        """For its leading inputs."""
        return *self.step.previous, *self.step.operands

    @property
    def result_types(self) -> list[Type]:
        on_axes = [(y, self.axis) for y in self.step.outputs] + [(y, PER_SEQUENCE) for y in self.step.previous]
        return [Type((*self.parts, *y.shape), y.dtype, axis) for y, axis in on_axes]

    def result_type(self, value: Value, number: int) -> Type:
        return self.result_types[number]

    def buffers(self, value: Value) -> list[int]:
        return [i for i in super().buffers(value) if constant_in(value.inputs[i]) is None]

    def expected_type(self, y: Value) -> Type:
        for x, inner in zip(y.inputs, self.stand_ins, strict=False):
            fits = x.shape[-2:] == inner.shape and broadcasts_to(x.shape[:-2], self.parts)
            require(fits and x.dtype is inner.dtype, "the operands must be as the step's")
        return self.result_types[0]

    def body(self) -> Mapping[str, Value]:
        states = {f"state {number}": new for number, new in enumerate(self.step.news)}
        return states | {f"result {number}": y for number, y in enumerate(self.step.outputs)}


@dataclass(frozen=True)
class MatrixLoop(BlockLoop):
    """Its last result holds checkpoints: the states after every `INTERVAL` steps, unless the sequence ends there.

    Each is spread over the rows of as many steps, so they need no axis of their own.
    """

    @property
    def result_types(self) -> list[Type]:
        size = -(-self.blocks * self.step.state_size // INTERVAL)
        return [*super().result_types, Type((size,), self.step.previous[0].dtype, self.axis)]


@dataclass(frozen=True)
class MatrixGradient(BlockLoop):
    """Its inputs go on with the first values and operands of the `forward` step, and that loop's checkpoints.

    From each checkpoint, the last first, it computes the states again. Its own step then goes back through those, and
    may read any value of the forward step.
    """

    forward: BlockStep = field(repr=False)

    @property
    def stand_ins(self) -> tuple[Value, ...]:
        return *super().stand_ins, *self.forward.previous, *self.forward.operands
