"""The base of the primitives that are whole algorithms, such as the forward and backward passes of CTC."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Type, Value
from brainc.lowering.ir.primitives.base import require
from brainc.lowering.ir.primitives.recurrences import Result, SeveralResults

__all__ = ["Algorithm", "run_algorithm"]

_WORK = Type((), DType.FLOAT, PER_SEQUENCE)  # what its kernel shares out


class Algorithm(SeveralResults, abstract=True):
    """(operands on any axes) -> results that each sequence has by itself, from a kernel that is written for it.

    No gradient passes through it. What a gradient needs is one of its results, for the rule of a `Stated`. A result
    that nothing reads gets no buffer.
    """

    @abstractmethod
    def result_types(self, operands: Sequence[Type]) -> Sequence[Type]:
        """Raises `IllTyped`, through `require`, if the operands do not fit."""

    def result_type(self, value: Value, number: int) -> Type:
        return self.result_types([x.type for x in value.inputs])[number]

    def expected_type(self, y: Value) -> Type:
        axes = {PER_SEQUENCE, *(x.axis for x in y.inputs if x.axis)}
        types = self.result_types([x.type for x in y.inputs])
        require(all(type.axis in axes for type in types), "a result must be on an operand's axis, or one a sequence")
        return _WORK

    def buffers(self, value: Value) -> list[int]:
        return list(range(len(value.inputs)))

    def layout_inputs(self, y: Value) -> Sequence[Value]:
        return ()

    def differentiable_inputs(self, y: Value) -> Sequence[Value]:
        return ()

    def results_of(self, value: Value) -> list[Value]:
        types = self.result_types([x.type for x in value.inputs])
        return [Value(Result(number), (value,), type, value.origin) for number, type in enumerate(types)]


def run_algorithm(op: Algorithm, *operands: Value) -> list[Value]:
    return op.results_of(Value(op, operands, _WORK))
