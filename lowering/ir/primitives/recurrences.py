"""Primitives that carry a state along each sequence."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from brainc.lowering.ir.graph import PER_SEQUENCE, Gradients, Placement, Primitive, Read, Type, Value, in_order
from brainc.lowering.ir.indices import Index
from brainc.lowering.ir.primitives.base import FromBuffers, broadcasts_to, elementwise, never_differentiated, require
from brainc.lowering.ir.primitives.pairs import Paired
from brainc.lowering.ir.primitives.sources import Constant, Input, Rows

__all__ = ["Loop", "Result", "Scan", "SeveralResults", "Tap"]


def _differentiated_as_a_whole(op: Primitive, dy: Value, y: Value) -> Gradients:
    raise AssertionError("a loop's gradient takes those of all its results at once: see `loop_gradients`")


class SeveralResults(FromBuffers, abstract=True):
    """Its value has no numbers of its own: only `Result` may read it."""

    gradient = _differentiated_as_a_whole

    @abstractmethod
    def result_type(self, value: Value, number: int) -> Type: ...

    def buffers(self, value: Value) -> list[int]:
        """The positions of the inputs that it reads from memory."""
        return [i for i, x in enumerate(value.inputs) if not isinstance(x.op, Rows | Constant)]

    def data_inputs(self, y: Value) -> Sequence[Value]:
        return [y.inputs[i] for i in self.buffers(y)]

    def layout_inputs(self, y: Value) -> Sequence[Value]:
        return [x for x in y.inputs if isinstance(x.op, Rows)]

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Result(Primitive):
    """(loop) -> one of its results."""

    number: int

    placement = Placement.ANCHOR
    gradient = _differentiated_as_a_whole

    def expected_type(self, y: Value) -> Type:
        (loop,) = y.inputs
        require(isinstance(loop.op, SeveralResults), "its operand must have several results")
        assert isinstance(loop.op, SeveralResults)
        return loop.op.result_type(loop, self.number)

    def reads(self, y: Value, index: Index) -> list[Read]:
        return []  # the loop writes its buffer

    def keeps_to_its_row(self, y: Value) -> bool:
        return False


@dataclass(frozen=True)
class Tap:
    """The input of a loop's body that holds one of its results from `delay` steps before (or, if negative, after)."""

    previous: Value
    result: int
    delay: int


@dataclass(frozen=True, eq=False)
class Loop(SeveralResults):
    """(an initial value for each tap, operands, rows) -> the body's results at every step of every sequence.

    An operand has the loop's axis, one row a sequence, or no axis, or is among the `keys`. All delays have one sign.
    """

    results: tuple[Value, ...] = field(repr=False)
    taps: tuple[Tap, ...] = field(repr=False)
    operands: tuple[Value, ...] = field(repr=False)  # the body's inputs that stand for the loop's

    def expected_type(self, y: Value) -> Type:
        initials, operands, rows = y.inputs[: len(self.taps)], y.inputs[len(self.taps) : -1], y.inputs[-1]
        require(len({tap.delay > 0 for tap in self.taps}) == 1, "all delays must have one sign")
        require(all(result.axis == rows.axis for result in self.results), "the results must be on the loop's axis")
        require([x.type for x in operands] == [x.type for x in self.operands], "the operands must be as the body's")
        for tap, initial in zip(self.taps, initials, strict=True):
            state = tap.previous.type
            require(state == self.results[tap.result].type, "a state must keep its type")
            fits = broadcasts_to(initial.shape, state.shape) and initial.axis in (None, PER_SEQUENCE, rows.axis)
            require(fits and initial.dtype is state.dtype, "an initial value must fit its state")
        return self.results[0].type

    def result_type(self, value: Value, number: int) -> Type:
        return self.results[number].type

    @cached_property
    def keys(self) -> set[Value]:
        """The operands that are the keys of pairs. Each step may read any of their rows, on whatever axis."""
        return {value.inputs[0] for value in in_order(self.results) if value.op == Paired("key")}

    def body(self) -> Mapping[str, Value]:
        return {f"result {number}": result for number, result in enumerate(self.results)}

    def options(self) -> list[str]:
        shown = []
        for tap in self.taps:
            assert isinstance(tap.previous.op, Input)
            shown.append(f"{tap.previous.op.name!r}: 'result {tap.result}' delayed by {tap.delay}")
        return shown


@dataclass(frozen=True)
class Scan(Primitive):
    """(a, b) -> y, where y[t] = a[t] * y[t - 1] + b[t] along each sequence, from y = 0."""

    backwards: bool
    chooses: bool  # a zero in `a` comes from an `If`, so it drops the state even if that is not finite

    placement = Placement.ANCHOR
    gradient = never_differentiated

    def expected_type(self, y: Value) -> Type:
        a, b = y.inputs
        require(a.type == b.type and a.axis, "both operands must have one type, on an axis")
        return a.type

    def reads(self, y: Value, index: Index) -> list[Read]:
        return elementwise(y.inputs, index)

    def keeps_to_its_row(self, y: Value) -> bool:
        return False
