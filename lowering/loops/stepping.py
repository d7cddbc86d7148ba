"""One step of a loop as a graph of its own, with a row for each sequence that is still running."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, DType, Type, Value, in_order, label
from brainc.lowering.loops.building import initials_and_operands
from brainc.lowering.passes.products import is_by_weights, tiled
from brainc.lowering.sequences import axis_of


def on_running_rows(
    op: p.Loop, given: Mapping[Value, Value], convert: Callable[[Value], Value] = lambda x: x
) -> list[Value]:
    """The body's results, with `given` values for its inputs. `convert` may rewrite each value on the way."""
    new = dict(given)
    for value in in_order(op.results):
        if value in new:
            continue
        inputs = tuple(new[x] for x in value.inputs)
        if isinstance(value.op, p.Spread) and inputs[0].axis:
            new[value] = inputs[0]
        else:
            moved = Value(value.op, inputs, replace(value.type, axis=value.axis and RUNNING), value.origin)
            new[value] = label(convert(moved), value.origin)
    return [new[result] for result in op.results]


def result_name(number: int) -> str:
    return f"result {number}"


def input_name(number: int) -> str:
    return f"input {number}"


def _adds_a_bias(x: Value) -> bool:
    """One addition in each step costs less than a pass of its own over all steps."""
    return x.op == p.Map("add") and [y.axis for y in x.inputs] in ([x.axis, None], [None, x.axis])


def step_graph(
    loop: Value, kept: Collection[int], panel_columns: Callable[[int], int] | None, *, inline_products: bool
) -> tuple[dict[str, Value], list[Value]]:
    """Reads earlier results in their packed buffers, and writes the `kept` results there.

    Also gives the values outside the loop that the graph's inputs stand for, by number. With `panel_columns`,
    products with weights are tiled for a CPU.
    """
    op, axis = loop.op, axis_of(loop)
    assert isinstance(op, p.Loop)
    index = Type((), DType.INDEX, RUNNING)
    rows = Value(p.Rows(), (), replace(index, axis=axis))
    sequence = Value(p.Table("order"), (rows,), index)
    time = Value(p.Table("time"), (b.rows(RUNNING),), index)

    def bound(column: p.Column) -> Value:
        return b.gather(Value(p.Table(column), (rows,), replace(index, axis=PER_SEQUENCE)), sequence)

    row = b.add(bound("start"), time) if op.taps[0].delay > 0 else b.sub(b.sub(bound("end"), 1), time)

    outer = {loop.inputs[-1]: 0}  # the rows, so that the loop waits for its layout

    def current(x: Value) -> Value:
        if isinstance(x.op, p.Constant):
            return x
        if x.axis == axis and _adds_a_bias(x):
            return label(b.add(*map(current, x.inputs)), x.origin)
        number = outer.setdefault(x, len(outer))
        packed = Value(p.Input(input_name(number), x.axis is None), (), x.type, x.origin)
        return packed if x.axis is None else label(b.gather(packed, row if x.axis == axis else sequence), x.origin)

    buffers = [Value(p.Input(result_name(i)), (), y.type, y.origin) for i, y in enumerate(op.results)]
    initials, operands = initials_and_operands(loop)
    given = dict(zip(op.operands, map(current, operands), strict=True))
    for tap, initial in zip(op.taps, initials, strict=True):
        started = b.ge(time, abs(tap.delay))
        earlier = b.gather(buffers[tap.result], b.where(started, b.sub(row, tap.delay), -1), holes=True)
        given[tap.previous] = label(b.where(started, earlier, current(initial)), tap.previous.origin)
    loaded = [*given.values()]

    def generated(value: Value) -> Value:
        if panel_columns and is_by_weights(value):
            return tiled(value, panel_columns)
        return _inline_product(value, loaded) if inline_products else value

    results = on_running_rows(op, given, generated)
    put = p.Scatter(by_row=True, by_slot=False, overwrites=True)
    graph = {
        result_name(i): Value(put, (buffers[i], b.spread(results[i], RUNNING), row), buffers[i].type, buffers[i].origin)
        for i in sorted(kept)
    }
    return graph, list(outer)


def _inline_product(value: Value, loaded: Sequence[Value]) -> Value:
    """A product as a reduction, which a kernel can hold beside other work."""
    if not isinstance(value.op, p.MatMul):
        return value
    real = value.dtype.computed_in
    x, w = (b.cast(operand, real) for operand in value.inputs)
    if x.axis and p.uncast(value.inputs[0]) not in loaded:  # else every tile of columns would compute it again
        x = b.copy(x)
    x = b.transpose(x, (1, 0)) if value.op.transpose_a else x
    n, k = x.shape
    if value.op.transpose_b:
        return b.cast(b.reduce("sum", b.mul(b.reshape(x, (n, 1, k)), w), [2]), value.dtype)
    return b.cast(b.reduce("sum", b.mul(b.reshape(x, (n, k, 1)), w), [1]), value.dtype)
