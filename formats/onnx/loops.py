"""A graph of primitives as ONNX nodes. A loop is a `Scan` over its sequences, padded to the longest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import ValueInfoProto, helper

from brainc.formats.onnx.graph import OnnxGraph, element_type
from brainc.formats.onnx.layouts import LayoutTensors
from brainc.formats.onnx.ops import translate
from brainc.formats.onnx.pairs import PairGrid
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, DType, Shape, Value, in_order
from brainc.lowering.loops.building import initials_and_operands
from brainc.lowering.loops.stepping import on_running_rows
from brainc.lowering.passes.simplify import simplify
from brainc.lowering.sequences import axis_of


def emit(results: Sequence[Value], sources: Mapping[str, str], layouts: LayoutTensors) -> list[str]:
    """`sources` has a tensor for the name of each `Input`."""
    tensors: dict[Value, str] = {}
    loops: dict[Value, list[str]] = {}
    grids: dict[Axis | None, PairGrid] = {}
    for value in in_order(results):
        layouts.graph.scope = value.origin.node if value.origin else ""
        if isinstance(value.op, p.Input):
            tensors[value] = sources[value.op.name]
        elif isinstance(value.op, p.Result):
            tensors[value] = loops[value.inputs[0]][value.op.number]
        elif isinstance(value.op, p.Loop):
            loops[value] = _Scan(value, value.op, tensors, layouts).results()
        elif isinstance(value.op, p.Pairs):
            grids[value.axis] = PairGrid(value, tensors, layouts)
            tensors[value] = layouts.samples[axis_of(value)]
        else:
            grid = next((grids[x.axis] for x in value.inputs if x.axis in grids), None)
            special = grid and grid.translate(value)
            tensors[value] = special or translate(value, [tensors[x] for x in value.inputs], layouts)
    return [tensors[value] for value in results]


def _declared(name: str, dtype: DType, shape: Sequence[int | None]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


class _Scan:
    """Each step has a row for every sequence. What it computes for those that have ended is never read."""

    def __init__(self, loop: Value, op: p.Loop, tensors: Mapping[Value, str], layouts: LayoutTensors) -> None:
        self._loop, self._op, self._tensors, self._layouts = loop, op, tensors, layouts
        g, axis = layouts.graph, axis_of(loop)
        self._outer, self._body = g, OnnxGraph(outer=g)
        self._body.scope = g.scope
        self._sequences = layouts.count(PER_SEQUENCE)
        self._backwards = op.taps[0].delay < 0
        self._last = g("Sub", layouts.ends(axis), g.constant(1))
        steps = layouts.steps(axis)
        time = g.reshape(steps, (-1, 1))
        rows = g("Sub", self._last, time) if self._backwards else g("Add", layouts.starts(axis), time)
        self._rows = g("Where", g("Less", time, layouts.lengths(axis)), rows, g.constant(-1))
        self._states: dict[str, ValueInfoProto] = {}  # the body's inputs, and the tensors that they start from
        self._starts: list[str] = []
        self._streams: list[tuple[str, ValueInfoProto]] = []
        self._time = self._stream(steps, DType.INDEX, ())

    def _stream(self, tensor: str, dtype: DType, shape: Sequence[int | None]) -> str:
        self._streams.append((tensor, _declared(self._body.fresh("step"), dtype, shape)))
        return self._streams[-1][1].name

    def _state(self, start: str, dtype: DType, shape: Sequence[int | None]) -> str:
        name = self._body.fresh("state")
        self._states[name] = _declared(name, dtype, shape)
        self._starts.append(start)
        return name

    def _in_step(self, x: Value) -> str:
        """An input of the loop, as the body sees it."""
        g, tensor = self._outer, self._tensors[x]
        if x.axis != self._loop.axis:
            return tensor
        padded = g("Gather", g.with_spare_row(tensor, x.dtype, x.shape), self._rows)
        return self._stream(padded, x.dtype, (None, *x.shape))

    def _initial(self, g: OnnxGraph, initial: Value, shape: Shape) -> str:
        tensor = self._in_step(initial)
        if initial.axis:
            tensor = g.reshape(tensor, (-1, *(1,) * (len(shape) - len(initial.shape)), *initial.shape))
        return g("Expand", tensor, g.sizes(self._sequences, shape))

    def _previous(self, tap: p.Tap, initial: Value) -> tuple[str, str | None]:
        """The tap's value in the body; and the state that holds its latest results, if one step will not do."""
        g, body, delay = self._outer, self._body, abs(tap.delay)
        shape, dtype = tap.previous.shape, tap.previous.dtype
        if delay == 1 and initial.axis != self._loop.axis:
            return self._state(self._initial(g, initial, shape), dtype, (None, *shape)), None
        zeros = g.filled(0, dtype, g("Concat", g.constant([delay]), g.sizes(self._sequences, shape), axis=0))
        history = self._state(zeros, dtype, (delay, None, *shape))
        started, oldest = body("GreaterOrEqual", self._time, g.constant(delay)), body("Gather", history, g.constant(0))
        return body("Where", started, oldest, self._initial(body, initial, shape)), history

    def _step(self, tensors: Sequence[str]) -> list[str]:
        """The body's results, from a tensor for each tap and then for each operand."""
        placeholders = [*(tap.previous for tap in self._op.taps), *self._op.operands]
        given = {
            x: Value(p.Input(tensor), (), x.type if x in self._op.keys else replace(x.type, axis=x.axis and RUNNING))
            for x, tensor in zip(placeholders, tensors, strict=True)
        }
        results = simplify({str(i): y for i, y in enumerate(on_running_rows(self._op, given))})
        layouts = LayoutTensors(self._body, samples={RUNNING: tensors[0]}, outer=self._layouts)
        return emit(list(results.values()), {tensor: tensor for tensor in tensors}, layouts)

    def results(self) -> list[str]:
        g, body, op = self._outer, self._body, self._op
        initials, operands = initials_and_operands(self._loop)
        taps = list(map(self._previous, op.taps, initials))
        actual = dict(zip(op.operands, operands, strict=True))
        seen = [self._tensors[x] if own in op.keys else self._in_step(x) for own, x in actual.items()]
        results = self._step([*(previous for previous, _ in taps), *seen])
        outputs = []

        def give(tensor: str, like: ValueInfoProto) -> None:
            outputs.append(ValueInfoProto(name=body.fresh("result"), type=like.type))
            body.add("Identity", [tensor], [outputs[-1].name])

        for tap, (_, history), state in zip(op.taps, taps, self._states.values(), strict=True):
            new = results[tap.result]
            if history:
                kept = body.narrow(history, 0, 1, abs(tap.delay))
                new = body("Concat", kept, body("Unsqueeze", new, g.constant([0])), axis=0)
            give(new, state)
        for tensor, y in zip(results, op.results, strict=True):
            give(tensor, _declared("", y.dtype, (None, *y.shape)))
        step = body.finished(g.fresh("body"), [*self._states.values(), *(x for _, x in self._streams)], outputs)
        scanned = [g.fresh("Scan") for _ in outputs]
        inputs = [*self._starts, *(tensor for tensor, _ in self._streams)]
        g.add("Scan", inputs, scanned, body=step, num_scan_inputs=len(self._streams))
        places = self._places()
        pairs = zip(scanned[len(taps) :], op.results, strict=True)
        return [g("Gather", g.reshape(padded, (-1, *y.shape)), places) for padded, y in pairs]

    def _places(self) -> str:
        """Where each packed row lies among the padded ones."""
        g, layouts, axis = self._outer, self._layouts, axis_of(self._loop)
        rows, sequence = g.arange(layouts.count(axis)), layouts.sequence(axis)
        first = g("Gather", self._last if self._backwards else layouts.starts(axis), sequence)
        return g("Add", g("Mul", g("Abs", g("Sub", rows, first)), self._sequences), sequence)
