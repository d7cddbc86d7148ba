"""A `Loop` on the torch back end. It runs without autograd: the gradient of a loop is another loop.

A step allocates nothing. Its intermediate values live in a workspace, whose views are made once for each number of
running sequences, and its results are written straight into their buffers.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Value, in_order
from brainc.lowering.loops.stepping import on_running_rows
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.schedule.tiles import power_of_two
from brainc.lowering.sequences import axis_of
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.eager.calls import Call, Calls
from brainc.runtime.eager.primitives import evaluate
from brainc.runtime.eager.tape import MOST_BYTES, MOST_STEPS, Tape
from brainc.runtime.layout import Layout, Layouts

Line = tuple[int, Callable[..., Tensor], Callable[[list[Any]], Sequence[Tensor]], bool]  # slot, call, operands, fills
MOST_CACHED_COUNTS = 256


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.capacity = 0
        self.buffers: dict[int, Tensor] = {}
        self.by_count: dict[int, tuple[list[tuple[int, Tensor]], Layouts]] = {}
        self.layouts = Layouts({}, 0)
        self.layout: Layout | None = None  # of the latest call
        self.tape: Tape | None = None


class TorchLoop:
    def __init__(self, loop: Value, wanted: Collection[int], device: torch.device) -> None:
        """Results whose numbers are not `wanted` come out as None."""
        op = loop.op
        assert isinstance(op, p.Loop)
        self._loop, self._op, self._device, self._workspace = loop, op, device, _Workspace()
        placeholders = [*(tap.previous for tap in op.taps), *op.operands]
        given = {x: Value(x.op, (), replace(x.type, axis=x.axis and RUNNING)) for x in placeholders}
        self._wanted, self._kept = wanted, sorted({*wanted, *(tap.result for tap in op.taps)})
        body = on_running_rows(op, given)
        results = list(simplify({str(i): body[i] for i in self._kept}).values())
        direct, calls = Calls(results), dict[Value, Call]()

        def needs(value: Value) -> Sequence[Value]:
            if not isinstance(value.op, p.Input):
                calls[value] = direct.find(value) or Call(self._general(value), value.inputs, "fresh")
            return calls[value].inputs if value in calls else ()

        order = in_order(results, needs)
        slots = {value: i for i, value in enumerate(dict.fromkeys([*given.values(), *order]))}
        self._once: list[Line] = []  # what depends on weights alone
        self._views: list[Line] = []  # of the workspace
        self._each_step: list[Line] = []
        self._temporaries = {
            slots[v]: v for v, call in calls.items() if v.axis and call.kind == "fills" and v not in results
        }
        fixed = set(self._temporaries.values())
        for value in filter(calls.__contains__, order):
            call = calls[value]
            line = slots[value], call.function, _getter([slots[x] for x in call.inputs]), call.kind == "fills"
            if call.inputs and call.inputs[0] in fixed and (call.kind == "view" or _reshapes_a_buffer(value, calls)):
                fixed.add(value)
                self._views.append(line)
            else:
                (self._each_step if value.axis else self._once).append(line)
        self._results, self._size = list[int](), len(slots)
        for y in results:  # one that cannot be computed in place, or stands twice, is copied there
            if y in calls and calls[y].kind == "fills" and slots[y] not in self._results:
                self._results.append(slots[y])
            else:
                self._each_step.append((self._size, lambda x, out: out.copy_(x), _getter([slots[y]]), True))
                self._results.append(self._size)
                self._size += 1

    def _general(self, value: Value) -> Callable[..., Tensor]:
        return lambda *tensors: evaluate(value, tensors, self._workspace.layouts, self._device)

    def _resize(self, slots: list[Any], count: int) -> None:
        space = self._workspace
        if count > space.capacity:
            space.capacity, space.by_count = power_of_two(count), {}
            space.buffers = {slot: self._empty(space.capacity, value) for slot, value in self._temporaries.items()}
        if count not in space.by_count:
            if len(space.by_count) >= MOST_CACHED_COUNTS:
                space.by_count.clear()
            for slot, buffer in space.buffers.items():
                slots[slot] = buffer[:count]
            for slot, function, operands, _ in self._views:
                slots[slot] = function(*operands(slots))
            made = [(slot, slots[slot]) for slot in (*space.buffers, *(line[0] for line in self._views))]
            space.by_count[count] = made, Layouts({RUNNING: Layout.singles(count)}, count)
        made, space.layouts = space.by_count[count]
        for slot, tensor in made:
            slots[slot] = tensor

    def _empty(self, rows: int, like: Value) -> Tensor:
        return torch.empty((rows, *like.shape), dtype=TORCH_TYPES[like.dtype], device=self._device)

    def __call__(self, inputs: Sequence[Tensor], layouts: Layouts) -> list[Tensor | None]:
        layout, space, inputs = layouts[axis_of(self._loop)], self._workspace, inputs[:-1]
        if space.layout is layout and space.tape and space.tape.complete:
            space.tape.replay(inputs)
            results = {i: space.tape.results[i].clone() for i in self._wanted}
        else:
            results = self._compute(inputs, layout)
        return [results[i] if i in self._wanted else None for i in range(len(self._op.results))]

    def _compute(self, inputs: Sequence[Tensor], layout: Layout) -> dict[int, Tensor]:
        results, space = {i: self._empty(layout.count, self._op.results[i]) for i in self._kept}, self._workspace
        if not layout.count:
            return results
        clock = _Clock(layout, self._op.taps[0].delay < 0, self._device)
        small = len(clock.counts) <= MOST_STEPS and sum(x.nbytes for x in (*inputs, *results.values())) <= MOST_BYTES
        if space.layout is not layout:
            space.layout, space.tape = layout, None
        elif clock.even and small and not space.tape:  # these lengths have come twice, so they may come again
            space.tape = tape = Tape(inputs, results)
            self._run(tape.inputs, tape.results, clock, tape)
            return {i: tape.results[i].clone() for i in self._wanted}
        self._run(inputs, results, clock, None)
        return {i: clock.packed(results[i]) for i in self._wanted}

    @torch.inference_mode()
    def _run(self, inputs: Sequence[Tensor], buffers: dict[int, Tensor], clock: _Clock, tape: Tape | None) -> None:
        results = {i: clock.places(buffer) for i, buffer in buffers.items()}
        once, each_step = (
            [(slot, tape.recording(f, fills), operands, fills) for slot, f, operands, fills in lines] if tape else lines
            for lines in (self._once, self._each_step)
        )
        op, axis, counts = self._op, self._loop.axis, clock.counts

        def by_step(i: int, shape: tuple[int, ...]) -> Sequence[Tensor]:
            tensor, value = inputs[i], self._loop.inputs[i]
            if value.axis and value.shape != shape:
                tensor = tensor.reshape(len(tensor), *(1,) * (len(shape) - len(value.shape)), *value.shape)
                tensor = tensor.expand(-1, *shape)
            if value.axis == axis:
                return clock.steps(tensor)
            tensor = clock.by_length(tensor) if value.axis else tensor.expand(counts[0], *shape)
            return _Prefixes(tensor, counts)

        taps = [(i, abs(t.delay), results[t.result], by_step(i, t.previous.shape)) for i, t in enumerate(op.taps)]
        slots: list[Any] = [*inputs, *[None] * (self._size - len(inputs))]
        changing = [(i, by_step(i, x.shape)) for i, x in enumerate(op.operands, len(taps)) if x.axis]
        changing += zip(self._results, results.values(), strict=True)
        for slot, function, operands, _ in once:
            slots[slot] = function(*operands(slots))
        running = 0
        for time, count in enumerate(counts):
            if count != running:
                self._resize(slots, running := count)
            for slot, delay, earlier, initial in taps:
                state = initial[time] if time < delay else earlier[time - delay]
                slots[slot] = state if time < delay or counts[time - delay] == count else state[:count]
            for slot, steps in changing:
                slots[slot] = steps[time]
            for slot, function, operands, fills in each_step:
                if fills:
                    function(*operands(slots), out=slots[slot])
                else:
                    slots[slot] = function(*operands(slots))


def _reshapes_a_buffer(value: Value, calls: dict[Value, Call]) -> bool:
    """A reshape of a slice may be a copy, which would not follow the workspace."""
    return isinstance(value.op, p.Reshape) and calls[value].kind == "fresh" and calls[value.inputs[0]].kind == "fills"


class _Clock:
    """Takes packed tensors apart into time steps. Sequences of one length need only views for that."""

    def __init__(self, layout: Layout, backwards: bool, device: torch.device) -> None:
        self.counts: list[int] = layout.running.tolist()
        self._layout, self._backwards, self._device = layout, backwards, device
        self.even = self.counts[-1] == layout.sequences

    def places(self, buffer: Tensor) -> Sequence[Tensor]:
        """Where each step writes; `packed` then gives the buffer in packed order."""
        if not self.even:
            return buffer.split_with_sizes(self.counts)
        by_sequence = buffer.view(self.counts[0], len(self.counts), *buffer.shape[1:])
        return by_sequence.unbind(1)[:: -1 if self._backwards else 1]

    def steps(self, tensor: Tensor) -> Sequence[Tensor]:
        return self.places(tensor if self.even else tensor.index_select(0, self._permutation[0]))

    def packed(self, buffer: Tensor) -> Tensor:
        return buffer if self.even else buffer.index_select(0, self._permutation[1])

    def by_length(self, per_sequence: Tensor) -> Tensor:
        return per_sequence if self.even else per_sequence.index_select(0, self._layout.table("order", self._device))

    @property
    def _permutation(self) -> tuple[Tensor, Tensor]:
        return self._layout.time_major(self._backwards, self._device)


class _Prefixes(Sequence[Tensor]):
    def __init__(self, tensor: Tensor, counts: Sequence[int]) -> None:
        self._tensor, self._counts = tensor, counts

    def __getitem__(self, time: int) -> Tensor:  # type: ignore[override]
        return self._tensor[: self._counts[time]]

    def __len__(self) -> int:
        return len(self._counts)


def _getter(slots: list[int]) -> Callable[[list[Any]], Sequence[Tensor]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))
