"""Which of a plan's values share a buffer."""

from __future__ import annotations

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.loops.stepping import input_name, result_name
from brainc.lowering.schedule.steps import Plan, Step


class Holders:
    """A value's holder is the value that its buffer was made for, or was given as.

    A view lies in its operand's buffer, a scatter works in that of its base, and an update may take an input's.
    """

    def __init__(self, plan: Plan) -> None:
        self._aliases: dict[Value, Value] = {}
        for stage in plan.stages:
            self._add_names_of_loop(stage)
            self._aliases |= stage.overwrites

    def _add_names_of_loop(self, stage: Step) -> None:
        """A loop's step has names of its own for the loop's buffers."""
        if stage.recurrence is None:
            return
        inner, loop = stage.recurrence.plan.inputs, stage.group.tasks[0].value
        for number in stage.recurrence.buffers(loop):
            self._aliases[inner[input_name(number)]] = loop.inputs[number]
        for result in stage.writes:
            assert isinstance(result.op, p.Result)
            self._aliases[inner[result_name(result.op.number)]] = result

    def of(self, value: Value) -> Value:
        value = storage(value)
        while isinstance(value.op, p.Scatter) or value in self._aliases:
            value = storage(self._aliases.get(value) or value.inputs[0])
        return value
