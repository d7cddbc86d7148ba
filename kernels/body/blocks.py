"""What all targets share of a loop over a matrix state: where one block finds its numbers, and the maps of its step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from brainc.kernels.body.names import has_users_name, name_of
from brainc.kernels.body.places import Addresses
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand, Pointer
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Shape, Value, storage
from brainc.lowering.ir.primitives.blocks import (
    DEPTH,
    INTERVAL,
    LANES,
    BlockStep,
    MatrixGradient,
    MatrixLoop,
    constant_in,
)
from brainc.lowering.schedule.steps import Step


@dataclass(frozen=True)
class Place:
    """Where a value of a block's step lies in memory."""

    pointer: Pointer
    start: Expression
    shape: Shape
    stride: int = 0  # from there to the next step's

    def offset(self, depth: Operand, lane: Operand) -> Expression:
        rows, lanes = self.shape[DEPTH], self.shape[LANES]
        return self.start + (e.as_expression(depth) * lanes if rows > 1 else 0) + (lane if lanes > 1 else 0)


Source = Place | e.Number


def side_by_side(values: Iterable[Value], pointer: Pointer, start: Expression) -> dict[Value, Place]:
    places = {}
    for value in values:
        places[value] = Place(pointer, start, value.shape)
        start = start + value.type.size
    return places


class Block:
    """One block of one sequence. Its `time` counts steps in the order of the forward loop."""

    def __init__(self, addresses: Addresses, step: Step, sequence: Expression, part: Expression) -> None:
        loop, code = step.group.tasks[0].value, addresses.code
        op = step.block_loop
        assert op is not None
        self._addresses, self._op, self._sequence, self._part = addresses, op, sequence, part
        self._inputs = dict(zip(op.stand_ins, loop.inputs, strict=False))
        self._results = {y.op.number: y for y in step.writes if isinstance(y.op, p.Result)}
        self.forward = op.forward if isinstance(op, MatrixGradient) else op.step
        self._from_end = op.backwards == isinstance(op, MatrixLoop)
        self._checkpoints = (
            self._results.get(len(op.result_types) - 1) if isinstance(op, MatrixLoop) else loop.inputs[-2]
        )
        offsets = addresses.table(op.axis, "offsets")
        self._start = code.define("start", e.load(offsets, sequence))
        self.length = code.define("length", e.load(offsets, sequence + 1) - self._start)
        self._coordinates = [
            code.define("part", part // math.prod(op.parts[d + 1 :]) % size) for d, size in enumerate(op.parts)
        ]

    def row(self, time: Operand) -> Expression:
        row = self._start + (self.length - 1 - time if self._from_end else time)
        return self._addresses.code.define("row", row)

    def _place(self, value: Value, row: Expression | None) -> Place:
        shape, parts, start = value.shape[-2:], value.shape[:-2], e.as_expression(0)
        for size, coordinate in zip(parts, self._coordinates, strict=True):
            start = start * size + coordinate if size > 1 else start
        row = self._sequence if value.axis == PER_SEQUENCE else row if value.axis else e.number(0)
        assert row is not None
        start, stride = (
            row * value.type.size + start * math.prod(shape),
            value.type.size * (-1 if self._from_end else 1),
        )
        return Place(self._addresses.buffer(storage(value)), start, shape, stride)

    def changes(self, stand_in: Value) -> bool:
        """From step to step."""
        return self._inputs[stand_in].axis == self._op.axis

    def sources(self, stand_ins: Iterable[Value], row: Expression | None = None) -> dict[Value, Source]:
        """Of operands, or for states of their first values."""
        numbers = {x: constant_in(self._inputs[x]) for x in stand_ins}
        return {x: self._place(self._inputs[x], row) if n is None else e.number(n, x.dtype) for x, n in numbers.items()}

    def outputs(self, step: BlockStep, row: Expression) -> list[tuple[Value, Place]]:
        """Those of the loop's step, or of its chunk, that are wanted."""
        numbered = enumerate(step.outputs)
        return [(y, self._place(self._results[i], row)) for i, y in numbered if i in self._results]

    def lasts(self) -> dict[Value, Place]:
        """For the states whose last values are wanted."""
        numbered = enumerate(self._op.step.previous, len(self._op.step.outputs))
        return {state: self._place(self._results[i], None) for i, state in numbered if i in self._results}

    @property
    def has_checkpoints(self) -> bool:
        return self._checkpoints is not None

    def checkpoint(self, time: Expression) -> dict[Value, Place]:
        """Of the forward states before that step, which is a multiple of the interval but not 0."""
        assert self._checkpoints is not None
        start = (self._start + time - INTERVAL) * self._checkpoints.type.size + self._part * self.forward.state_size
        pointer = self._addresses.buffer(storage(self._checkpoints))
        return side_by_side(self.forward.previous, pointer, self._addresses.code.define("checkpoint", start))


def viewed(value: Value) -> Value:
    """In a block's step, views and stated gradients change nothing."""
    while isinstance(value.op, p.StaticView | p.Stated):
        value = value.inputs[0]
    return value


def operands_of(value: Value) -> list[Value]:
    return [viewed(x) for x in value.inputs]


def define(code: Code, value: Value, expression: Expression) -> Expression:
    return code.define(name_of(value), expression, value.origin, temporary=not has_users_name(value.origin))


def mapped(value: Value, operands: Sequence[Expression]) -> Expression:
    """A constant or a map."""
    op = value.op
    if isinstance(op, p.Constant):
        return e.number(op.value, value.dtype)
    assert isinstance(op, p.Map), f"a block's step cannot compute {value}"
    return e.cast(operands[0], value.dtype) if op.function == "cast" else e.call(op.function, *operands)
