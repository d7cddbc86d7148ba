"""How many samples `Where` has emitted up to each row. That also gives its axis its lengths."""

from __future__ import annotations

from onnx import helper

from brainc.formats.onnx.graph import OnnxGraph, element_type
from brainc.formats.onnx.layouts import LayoutTensors
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.sequences import axis_of, is_zero_or_one


def emitted(value: Value, op: p.Compact, weights: str, layouts: LayoutTensors) -> str:
    g, source, (operand,) = layouts.graph, axis_of(value), value.inputs
    if is_zero_or_one(operand):
        running = g("CumSum", g.cast(weights, DType.INDEX), g.constant(0))
        before = g("Concat", g.constant([0]), running, axis=0)
        low, high = (g("Gather", before, rows) for rows in (layouts.starts(source), layouts.ends(source)))
        layouts.given[op.axis] = g("Sub", high, low)
        return g("Sub", running, g("Gather", low, layouts.sequence(source)))

    def number(x: float) -> str:
        return g.constant(x, DType.DOUBLE)

    # Each sequence has a running sum of its own, so they are padded: (steps, sequences).
    rows = g("Transpose", layouts.padded_rows(source))
    sums = g(
        "CumSum", g("Gather", g.with_spare_row(g.cast(weights, DType.DOUBLE), DType.DOUBLE, ()), rows), g.constant(0)
    )
    least = g("Max", g("Mul", sums, number(1 - op.epsilon)), g("Sub", sums, number(p.COMPACT_SLACK)))
    least = g("Min", g("Where", g("Greater", sums, number(0)), least, number(0)), number(p.COMPACT_CEILING))
    whole = g.cast(least, DType.INDEX)
    due = g("Add", whole, g.cast(g("Less", g.cast(whole, DType.DOUBLE), least), DType.INDEX))
    layouts.given[op.axis], counts = _running_maximum(g, due, g("Mul", layouts.lengths(source), g.constant(0)))
    sequence = layouts.sequence(source)
    step = g("Sub", g.arange(layouts.count(source)), g("Gather", layouts.starts(source), sequence))
    return g("Gather", g.reshape(counts, (-1,)), g("Add", g("Mul", step, g.length(layouts.lengths(source))), sequence))


def _running_maximum(g: OnnxGraph, x: str, start: str) -> list[str]:
    """The last one and all of them, along the first dimension. A negative weight takes back no sample."""
    before, current, after, shown = (g.fresh(name) for name in ("before", "current", "after", "shown"))
    nodes = [helper.make_node("Max", [before, current], [after]), helper.make_node("Identity", [after], [shown])]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element_type(DType.INDEX), [None]) for name in names]
        for names in ((before, current), (after, shown))
    )
    results = [g.fresh("Scan") for _ in range(2)]
    g.add(
        "Scan", [start, x], results, body=helper.make_graph(nodes, g.fresh("step"), inputs, outputs), num_scan_inputs=1
    )
    return results
