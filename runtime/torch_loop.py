"""A `Loop` on the torch back end. Samples are put in order of time, so that each step takes one slice of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

import torch
from torch import Tensor

from brainc.lowering import build as b
from brainc.lowering import primitives as p
from brainc.lowering.sequences import axis_of
from brainc.lowering.simplify import simplify
from brainc.lowering.stepping import on_running_rows
from brainc.lowering.values import RUNNING, Value, in_order
from brainc.runtime.layout import Layout, Layouts
from brainc.runtime.torch_ops import FUNCTIONS, evaluate

Instruction = tuple[Callable[..., Tensor], Sequence[Value]]


class TorchLoop:
    """Runs without autograd: the gradient of a loop is another loop."""

    def __init__(self, loop: Value, device: torch.device) -> None:
        op = loop.op
        assert isinstance(op, p.Loop)
        self._loop, self._op, self._device = loop, op, device
        self._thread = threading.local()  # holds the layouts of the current step
        placeholders = [*(tap.previous for tap in op.taps), *op.operands]
        given = {x: Value(x.op, (), replace(x.type, axis=x.axis and RUNNING)) for x in placeholders}
        results = list(simplify({str(i): y for i, y in enumerate(on_running_rows(op, given))}).values())
        instructions: dict[Value, Instruction] = {}

        def needs(value: Value) -> Sequence[Value]:
            if not isinstance(value.op, p.Input):
                instructions[value] = self._instruction(value)
            return instructions[value][1] if value in instructions else ()

        order = in_order(results, needs)
        slots = {value: i for i, value in enumerate(dict.fromkeys([*given.values(), *order]))}
        code = {
            v: (slots[v], function, _getter([slots[x] for x in xs]))
            for v in order
            if v in instructions
            for function, xs in [instructions[v]]
        }
        self._once = [line for value, line in code.items() if value.axis is None]
        self._each_step = [line for value, line in code.items() if value.axis is not None]
        self._results, self._size = [slots[y] for y in results], len(slots)

    def _instruction(self, value: Value) -> Instruction:
        """Python's overhead matters here, so the common primitives are direct calls."""
        op, inputs = value.op, value.inputs
        if op == p.Map("add") and value.axis:
            for term, other in (inputs, inputs[::-1]):
                if (pair := _row_product(term)) and other.type == value.type == term.type:
                    return torch.addmm, (other, *pair)
        if pair := _row_product(value):
            return torch.mm, pair
        if (
            isinstance(op, p.Map)
            and op.function != "cast"
            and all(len(x.shape) == len(value.shape) for x in inputs if x.axis)
        ):
            return FUNCTIONS[op.function], inputs
        if isinstance(op, p.Slice) and value.axis:
            dim, begin, size = op.dim + 1, op.begin, value.shape[op.dim]
            return (lambda x: x.narrow(dim, begin, size)), inputs
        if isinstance(op, p.Concat) and all(x.axis for x in inputs):
            dim = op.dim + 1
            return (lambda *pieces: torch.cat(pieces, dim)), inputs
        if isinstance(op, p.Reshape) and value.axis:
            shape = (-1, *value.shape)
            return (lambda x: x.reshape(shape)), inputs
        if isinstance(op, p.Reduce) and op.reduction == "sum" and value.axis:
            dims = [d + 1 for d in op.dims]
            return (lambda x: x.sum(dims)), inputs
        return (lambda *tensors: evaluate(value, tensors, self._thread.layouts, self._device)), inputs

    def __call__(self, inputs: Sequence[Tensor], layouts: Layouts) -> list[Tensor]:
        op, axis, device = self._op, axis_of(self._loop), self._device
        layout, backwards = layouts[axis], op.taps[0].delay < 0
        counts = layout.running.tolist()
        if not counts:
            return [inputs[0].new_zeros((0, *y.shape), dtype=getattr(torch, y.dtype)) for y in op.results]
        by_time, by_row = layout.time_major(backwards, device)
        order = layout.table("order", device)

        def by_step(tensor: Tensor, value: Value, shape: tuple[int, ...]) -> Sequence[Tensor]:
            """An input's rows for each step, or for as many steps as there can be."""
            if value.axis:
                tensor = tensor.reshape(len(tensor), *(1,) * (len(shape) - len(value.shape)), *value.shape)
            if value.axis == axis:
                return tensor.index_select(0, by_time).expand(-1, *shape).split(counts)
            return _Prefixes(
                (tensor.index_select(0, order) if value.axis else tensor).expand(len(order), *shape), counts
            )

        slots: list[Tensor] = [inputs[-1]] * self._size
        pairs = list(zip(inputs, self._loop.inputs, strict=True))
        taps = [(abs(tap.delay), tap.result, by_step(*pairs[i], tap.previous.shape)) for i, tap in enumerate(op.taps)]
        streams = []
        for i, (tensor, value) in enumerate(pairs[len(taps) : -1], len(taps)):
            slots[i] = tensor
            if value.axis:
                streams.append((i, by_step(tensor, value, value.shape)))
        self._thread.layouts = layouts
        for slot, function, arguments in self._once:
            slots[slot] = function(*arguments(slots))
        results: list[list[Tensor]] = [[] for _ in self._results]
        running = 0
        for time, count in enumerate(counts):
            if count != running:
                running, self._thread.layouts = count, Layouts({RUNNING: Layout.singles(count)}, count)
            for i, (delay, result, initial) in enumerate(taps):
                state = initial[time] if time < delay else results[result][time - delay]
                slots[i] = state if time < delay or counts[time - delay] == count else state[:count]
            for i, steps in streams:
                slots[i] = steps[time]
            for slot, function, arguments in self._each_step:
                slots[slot] = function(*arguments(slots))
            for steps_so_far, slot in zip(results, self._results, strict=True):
                steps_so_far.append(slots[slot])
        return [torch.cat(steps).index_select(0, by_row) for steps in results]


class _Prefixes(Sequence[Tensor]):
    def __init__(self, tensor: Tensor, counts: Sequence[int]) -> None:
        self._tensor, self._counts = tensor, counts

    def __getitem__(self, time: int) -> Tensor:  # type: ignore[override]
        return self._tensor[: self._counts[time]]

    def __len__(self) -> int:
        return len(self._counts)


def _getter(slots: list[int]) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _row_product(value: Value) -> tuple[Value, Value] | None:
    """The vector and the matrix, if the value is each row's vector times a matrix of weights."""
    product = value.inputs[0] if isinstance(value.op, p.Reshape) and len(value.shape) == 1 else value
    if product is value or not isinstance(product.op, p.MatMul) or product.shape[0] > 1:
        return None
    x, weights = product.inputs
    if weights.axis or not x.axis:
        return None
    x = x.inputs[0] if isinstance(x.op, p.Reshape) else x
    return b.reshape(x, (x.type.size,)), b.transpose(weights, (1, 0)) if product.op.transpose_b else weights
