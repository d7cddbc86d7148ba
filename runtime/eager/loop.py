"""A `Loop`, one time step after another. It runs without autograd: the gradient of a loop is another loop."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Graph, Value
from brainc.lowering.loops.stepping import input_name, on_running_rows, result_name
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.sequences import axis_of
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts

StepFunction = Callable[[Mapping[str, Tensor], Layouts], dict[str, Tensor]]


class TorchLoop:
    """At each time step, picks the rows of the sequences still running, runs the body on them, and puts them back."""

    def __init__(
        self, loop: Value, wanted: Collection[int], device: torch.device, program_of: Callable[[Graph], StepFunction]
    ) -> None:
        """Only the `wanted` results, and those that later steps read, are computed. The others come out as None."""
        op = loop.op
        assert isinstance(op, p.Loop)
        self._loop, self._op, self._device = loop, op, device
        self._placeholders = [*(tap.previous for tap in op.taps), *op.operands]  # in the order of the loop's inputs
        self._computed = sorted({*wanted, *(tap.result for tap in op.taps)})
        inputs = {
            x: Value(p.Input(input_name(i)), (), x.type if x in op.keys else replace(x.type, axis=x.axis and RUNNING))
            for i, x in enumerate(self._placeholders)
        }
        body = on_running_rows(op, inputs)
        self._body = program_of(simplify({result_name(i): body[i] for i in self._computed}))

    def __call__(self, inputs: Sequence[Tensor], layouts: Layouts) -> list[Tensor | None]:
        op, layout = self._op, layouts[axis_of(self._loop)]
        results = {i: self._empty(layout.count, op.results[i]) for i in self._computed}
        longest_first, offsets = layout.table("order", self._device), layout.table("offsets", self._device)
        if op.taps[0].delay > 0:
            first_rows, direction = offsets[longest_first], 1
        else:
            first_rows, direction = offsets[longest_first + 1] - 1, -1
        for time, running in enumerate(layout.running.tolist()):
            sequences, rows = longest_first[:running], first_rows[:running] + direction * time
            given = {}
            for i in range(len(self._placeholders)):
                if i < len(op.taps) and time >= abs(op.taps[i].delay):
                    given[input_name(i)] = results[op.taps[i].result].index_select(0, rows - op.taps[i].delay)
                else:
                    given[input_name(i)] = self._at_step(i, inputs[i], sequences, rows)
            step = self._body(given, Layouts({}, running))
            for i, result in results.items():
                result[rows] = step[result_name(i)]
        return [results.get(i) for i in range(len(op.results))]

    def _empty(self, rows: int, like: Value) -> Tensor:
        return torch.empty((rows, *like.shape), dtype=TORCH_TYPES[like.dtype], device=self._device)

    def _at_step(self, number: int, x: Tensor, sequences: Tensor, rows: Tensor) -> Tensor:
        """An operand or an initial value as the body takes it. An initial value may have to be broadcast."""
        value, placeholder = self._loop.inputs[number], self._placeholders[number]
        if placeholder.axis is None or placeholder in self._op.keys:
            return x
        if value.axis:
            x = x.index_select(0, rows if value.axis == self._loop.axis else sequences)
            missing = len(placeholder.shape) - len(value.shape)
            x = x.reshape(len(rows), *[1] * missing, *value.shape)
        return x.expand(len(rows), *placeholder.shape)
