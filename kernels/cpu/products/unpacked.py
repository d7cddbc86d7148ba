"""A product of so few rows that it is over before the weights could have been packed. It reads them as they lie."""

from __future__ import annotations

from brainc.kernels.cpu.products.operands import Operands, in_turn, pieces
from brainc.kernels.cpu.reductions import sum_of_lanes
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression

_TERMS_TOGETHER = 4  # rows of the weights, for each time that a sum is loaded and stored
STRIP_BYTES = 8192  # of a row of the weights: long enough to stream, and its sums stay in the first cache


def multiply_unpacked(
    o: Operands, first: Expression, end: Expression, low: Expression, high: Expression, time: Expression | None = None
) -> None:
    """The rows from `first` up to `end` by the panels from `low` up to `high`, in a loop at this `time` step."""
    code, panels = o.code, max(STRIP_BYTES // (o.width * o.y.dtype.bytes), 1)
    strips = code.define("strips", (high - low + (panels - 1)) // panels)
    with code.loop("strip", 0, strips) as strip, code.loop("row", first, end) as row:
        begin = code.define("begin", low + in_turn(strip, strips, time) * panels)
        stop = code.define("stop", e.smaller(begin + panels, high))
        x, y = code.define("left", o.x_row(row)), code.define("corner", o.y_row(row))
        (_by_dot_products if o.transposed else _by_rows_of_weights)(o, x, y, begin, stop)


def _by_rows_of_weights(o: Operands, x: Expression, y: Expression, low: Expression, high: Expression) -> None:
    code = o.code
    for band, count in pieces(code, "band", o.depth, _TERMS_TOGETHER, 0, -(-o.depth // _TERMS_TOGETHER)):
        top = code.define("top", band * _TERMS_TOGETHER)
        factors = [code.define("factor", e.load(o.x, x + top + k)) for k in range(count)]
        for panel, lane in o.each_panel(low, high):
            column = code.define("column", panel * o.width + lane)
            total = e.load(o.y, y + column, top > 0)
            for k, factor in enumerate(factors):
                weights = e.load(o.weights, (top + k) * o.columns + column)
                total = code.define("sum", e.call("fma", factor, weights, total))
            code.store(o.y, y + column, total, origin=o.value.origin)


def _by_dot_products(o: Operands, x: Expression, y: Expression, low: Expression, high: Expression) -> None:
    code, width = o.code, 2 * o.width
    whole, lane = o.depth - o.depth % width, e.lane_numbers("lane", width)
    with code.loop("column", low * o.width, e.smaller(high * o.width, o.columns)) as column:

        def factors(k: Expression) -> tuple[Expression, Expression]:
            return e.load(o.x, x + k), e.load(o.weights, column * o.depth + k)

        sums = code.mutable("sum", e.broadcast(e.number(0, o.y.dtype), lane.lanes), o.value.origin)
        with code.loop("k", 0, whole, width) as k:
            code.assign(sums, e.call("fma", *factors(k + lane), sums))
        if whole < o.depth:
            last = e.call("mul", *factors(whole + e.lane_numbers("lane", o.depth - whole)))
            code.assign(sums, sums + e.some_lanes(last, 0, width, 0))
        code.store(o.y, y + column, sum_of_lanes(code, sums, width))
