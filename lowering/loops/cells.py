"""A loop's step for a GPU, gate by gate: with its states in registers, or as launches over tiles of sequences."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, Type, Value, label
from brainc.lowering.loops.gates import Gates, by_gates
from brainc.lowering.loops.rotation import Rotation
from brainc.lowering.loops.stepping import TimeStep, evaluated, on_running_rows, result_name


@dataclass(frozen=True)
class StoredGate(p.Scatter):
    """(buffer, x, row) -> the buffer, with x in place of that row's elements from `begin` on."""

    begin: int = 0

    def expected_type(self, y: Value) -> Type:
        buffer, x, _ = y.inputs
        fits = len(buffer.shape) == len(x.shape) == 1 and self.begin + x.type.size <= buffer.type.size
        p.require(fits and x.dtype is buffer.dtype, "x must fit a row of the buffer")
        return buffer.type


def carried_step(loop: Value, kept: Collection[int]) -> tuple[dict[str, Value], list[Value], dict[str, int]]:
    """Like `step_graph`, but no state is read from memory: each gate of one is an input and an output, of one name.

    Also gives, by those names, after how many steps the output is the input.
    """
    step, graph, delays = TimeStep(loop), dict[str, Value](), dict[str, int]()
    gates = Gates(step.op)

    def names(tap: p.Tap) -> list[str]:
        return [f"state {step.op.taps.index(tap)}, gate {gate}" for gate in range(gates.count(tap.previous))]

    def earlier(tap: p.Tap) -> Value:
        state, origin = tap.previous.type, step.op.results[tap.result].origin
        gate = Type((state.size // len(names(tap)),), state.dtype, RUNNING)
        return b.reshape(b.concat([Value(p.Input(name), (), gate, origin) for name in names(tap)], 0), state.shape)

    results = on_running_rows(step.op, step.operands() | step.states(earlier))
    for tap in step.op.taps:
        graph |= zip(names(tap), gates.of(b.spread(results[tap.result], RUNNING)), strict=True)
        delays |= dict.fromkeys(names(tap), abs(tap.delay))
    graph |= _stores(step, gates, _buffers(step.op.results), {i: results[i] for i in sorted(kept)})
    return by_gates(graph, gates, in_one_program=True), step.inputs, delays


def tiled_step(loop: Value, kept: Collection[int], rotation: Rotation) -> tuple[dict[str, Value], list[Value]]:
    """Like `step_graph`."""
    step, buffers = TimeStep(loop), _buffers(rotation.results)

    def stored(number: int, delay: int) -> Value:
        return b.reshape(step.read(buffers[number], delay), rotation.results[number].shape)

    def earlier(tap: p.Tap) -> Value:
        if tap.result not in rotation.late:
            return stored(tap.result, tap.delay)
        handed_on = {rotation.results[i]: stored(i, tap.delay) for i in rotation.handed_on}
        return evaluated([rotation.results[tap.result]], step.operands(tap.delay) | handed_on)[0]

    numbers, gates = sorted(kept), Gates(step.op)
    results = evaluated([rotation.results[i] for i in numbers], step.operands() | step.states(earlier))
    graph = _stores(step, gates, buffers, dict(zip(numbers, results, strict=True)))
    return by_gates(graph, gates, in_one_program=False), step.inputs


def _buffers(results: Sequence[Value]) -> list[Value]:
    return [
        Value(p.Input(result_name(i)), (), replace(y.type, shape=(y.type.size,)), y.origin)
        for i, y in enumerate(results)
    ]


def _stores(step: TimeStep, gates: Gates, buffers: Sequence[Value], results: Mapping[int, Value]) -> dict[str, Value]:
    stores = {}
    for i, result in results.items():
        for number, gate in enumerate(gates.of(b.spread(result, RUNNING))):
            op = StoredGate(by_row=True, by_slot=False, overwrites=True, begin=number * gate.type.size)
            store = Value(op, (buffers[i], gate, step.row), buffers[i].type)
            stores[f"{result_name(i)}, gate {number}"] = label(store, buffers[i].origin)
    return stores
