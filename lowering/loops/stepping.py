"""One step of a loop as a graph of its own, with a row for each sequence that is still running."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, Axis, DType, Type, Value, depending_on, in_order, label
from brainc.lowering.loops.building import initials_and_operands
from brainc.lowering.passes.products import PanelColumns, is_by_weights, tiled
from brainc.lowering.sequences import axis_of


def on_running_rows(
    op: p.Loop, given: Mapping[Value, Value], convert: Callable[[Value], Value] = lambda x: x
) -> list[Value]:
    """The body's results, with `given` values for its inputs. `convert` may rewrite each value on the way."""
    return evaluated(op.results, given, convert)


def evaluated(
    values: Sequence[Value], given: Mapping[Value, Value], convert: Callable[[Value], Value] = lambda x: x
) -> list[Value]:
    """Some values of a body on the running rows, from `given` ones."""
    new = dict(given)
    for value in in_order(values, lambda v: () if v in given else v.inputs):
        if value in new:
            continue
        inputs = tuple(new[x] for x in value.inputs)
        if isinstance(value.op, p.Spread) and inputs[0].axis:
            new[value] = inputs[0]
        elif p.is_on_pairs(value):
            axis = _running_pairs(value, *inputs) if isinstance(value.op, p.Pairs) else _pair_axis_among(inputs)
            new[value] = Value(value.op, inputs, replace(value.type, axis=axis), value.origin)
        else:
            moved = Value(value.op, inputs, replace(value.type, axis=value.axis and RUNNING), value.origin)
            new[value] = label(convert(moved), value.origin)
    return [new[value] for value in values]


def _running_pairs(pairs: Value, low: Value, high: Value) -> Axis:
    pairing = replace(p.pairing_of(pairs), queries=RUNNING, low=low, high=high)
    return Axis(f"{axis_of(pairs).name} of a step", pairing=pairing)


def _pair_axis_among(values: Sequence[Value]) -> Axis:
    return axis_of(next(filter(p.is_on_pairs, values)))


def result_name(number: int) -> str:
    return f"result {number}"


def input_name(number: int) -> str:
    return f"input {number}"


def row_indices(values: Sequence[Value]) -> list[Value]:
    """Those of a step's values that only find its rows: they follow from the layout and the time."""
    from_data = depending_on(in_order(values), lambda v: isinstance(v.op, p.Input))
    return [v for v in values if v not in from_data and v.axis == RUNNING and not v.shape and not v.dtype.is_real]


def _adds_a_bias(x: Value) -> bool:
    """One addition in each step costs less than a pass of its own over all steps."""
    return x.op == p.Map("add") and [y.axis for y in x.inputs] in ([x.axis, None], [None, x.axis])


class TimeStep:
    """Where a step stands in the loop's packed buffers, and what it reads there."""

    def __init__(self, loop: Value) -> None:
        assert isinstance(loop.op, p.Loop)
        self.loop, self.op, self.axis = loop, loop.op, axis_of(loop)
        index = Type((), DType.INDEX, RUNNING)
        rows = Value(p.Rows(), (), replace(index, axis=self.axis))
        self._sequence = Value(p.Table("order"), (rows,), index)
        self._time = Value(p.Table("time"), (b.rows(RUNNING),), index)

        def bound(column: p.Column) -> Value:
            return b.gather(Value(p.Table(column), (rows,), replace(index, axis=PER_SEQUENCE)), self._sequence)

        forwards = self.op.taps[0].delay > 0
        self.row = b.add(bound("start"), self._time) if forwards else b.sub(b.sub(bound("end"), 1), self._time)
        self._outer = {loop.inputs[-1]: 0}  # the rows, so that the loop waits for its layout

    @property
    def inputs(self) -> list[Value]:
        """The values outside the loop that the step's inputs stand for, by number."""
        return list(self._outer)

    def _started(self, delay: int) -> Value:
        return b.ge(self._time, abs(delay))

    def read(self, buffer: Value, delay: int = 0) -> Value:
        """The row of `delay` steps before, or zeros if there is none."""
        if not delay:
            return b.gather(buffer, self.row)
        return b.gather(buffer, b.where(self._started(delay), b.sub(self.row, delay), -1), holes=True)

    def outside(self, x: Value, delay: int = 0) -> Value:
        """A value from outside the loop, as this step sees it, or an earlier one."""
        if isinstance(x.op, p.Constant):
            return x
        if x.axis == self.axis and _adds_a_bias(x):
            return label(b.add(*(self.outside(term, delay) for term in x.inputs)), x.origin)
        packed = self._packed(x)
        if x.axis is None:
            return packed
        return label(self.read(packed, delay) if x.axis == self.axis else b.gather(packed, self._sequence), x.origin)

    def _packed(self, x: Value) -> Value:
        number = self._outer.setdefault(x, len(self._outer))
        return Value(p.Input(input_name(number), x.axis is None), (), x.type, x.origin)

    def operands(self, delay: int = 0) -> dict[Value, Value]:
        """For each of the body's."""
        actual = initials_and_operands(self.loop)[1]
        pairs = zip(self.op.operands, actual, strict=True)
        return {x: self._packed(y) if x in self.op.keys else self.outside(y, delay) for x, y in pairs}

    def states(self, earlier: Callable[[p.Tap], Value]) -> dict[Value, Value]:
        """For each tap: what `earlier` gives, or before the sequence's start its initial value."""
        return {
            tap.previous: label(b.where(self._started(tap.delay), earlier(tap), self.outside(x)), tap.previous.origin)
            for tap, x in zip(self.op.taps, initials_and_operands(self.loop)[0], strict=True)
        }


def step_graph(
    loop: Value, kept: Collection[int], panel_columns: PanelColumns | None, *, inline_products: bool
) -> tuple[dict[str, Value], list[Value]]:
    """Reads earlier results in their packed buffers, and writes the `kept` results there.

    Also gives the values outside the loop that the graph's inputs stand for, by number. With `panel_columns`,
    products with weights are tiled for a CPU.
    """
    step = TimeStep(loop)
    buffers = [Value(p.Input(result_name(i)), (), y.type, y.origin) for i, y in enumerate(step.op.results)]
    given = step.operands() | step.states(lambda tap: step.read(buffers[tap.result], tap.delay))
    loaded = [*given.values()]

    def generated(value: Value) -> Value:
        if panel_columns and is_by_weights(value):
            return tiled(value, panel_columns)
        if inline_products and isinstance(value.op, p.MatMul):  # without a copy, each tile of columns would compute x
            return as_reduction(value, copied=p.uncast(value.inputs[0]) not in loaded)
        return value

    results = on_running_rows(step.op, given, generated)
    put = p.Scatter(by_row=True, by_slot=False, overwrites=True)
    graph = {
        result_name(i): Value(put, (buffer, b.spread(results[i], RUNNING), step.row), buffer.type, buffer.origin)
        for i, buffer in enumerate(buffers)
        if i in kept
    }
    return graph, step.inputs


def as_reduction(product: Value, *, copied: bool = False) -> Value:
    """A kernel can hold that beside other work. If it is `copied`, the first operand is computed only once."""
    assert isinstance(product.op, p.MatMul)
    x, w = (b.cast(operand, product.dtype.computed_in) for operand in product.inputs)
    x = b.copy(x) if x.axis and copied else x
    x = b.transpose(x, (1, 0)) if product.op.transpose_a else x
    n, k = x.shape
    if product.op.transpose_b:
        return b.cast(b.reduce("sum", b.mul(b.reshape(x, (n, 1, k)), w), [2]), product.dtype)
    return b.cast(b.reduce("sum", b.mul(b.reshape(x, (n, k, 1)), w), [1]), product.dtype)
