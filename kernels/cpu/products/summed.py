"""The sum over all rows of a^T b, which is the gradient of weights.

Rows are taken a block at a time. The block's part of b is packed in panels that stay in the second cache, and a few
columns of a in a strip that stays in the first. Threads share the strips, so each sum is made by one, in order.
"""

from __future__ import annotations

from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.cpu.products.frames import TERMS_AN_OPERATION
from brainc.kernels.cpu.products.operands import pieces
from brainc.kernels.cpu.products.tiles import TILE_ROWS
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Code, Prefetch
from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.schedule.steps import Step

_BLOCK_ROWS = 256
_BLOCK_BYTES = 192 * 1024  # of b, packed


def emit_summed_product(builder: Builder, step: Step) -> None:
    value, code = step.writes[0], builder.code
    a, b, y = (builder.addresses.buffer(storage(x)) for x in (*value.inputs, value))
    (height, columns), width = value.shape, builder.target.panel_columns(value.dtype.bytes)
    strips, panels = -(-height // TILE_ROWS), -(-columns // width)
    together = min(_BLOCK_BYTES // (_BLOCK_ROWS * width * value.dtype.bytes), panels)
    packed = builder.scratch("panels", value.dtype, together * _BLOCK_ROWS * width)
    strip = builder.scratch("strip", value.dtype, _BLOCK_ROWS * TILE_ROWS)
    rows = code.define("rows", builder.count(value.inputs[0].axis) * value.inputs[0].shape[0])
    blocks = code.define("blocks", rows // _BLOCK_ROWS + 1)  # with no rows, one block writes the zeros

    with builder.parallel(builder.workers_for(rows * (value.type.size // TERMS_AN_OPERATION), strips)) as share:
        own_packed, own_strip = (
            code.define("own_panels", builder.slot(packed)),
            code.define("own_strip", builder.slot(strip)),
        )
        with code.loop("low", 0, panels, together) as low, code.loop("block", 0, blocks) as block:
            high, first = (
                code.define("high", e.smaller(low + together, panels)),
                code.define("first", rows * block // blocks),
            )
            depth = code.define("depth", rows * (block + 1) // blocks - first)
            with code.loop("k", 0, depth) as k:
                for panel, count in pieces(code, "panel", columns, width, low, high):
                    lane = e.lane_numbers("lane", count)
                    at = own_packed + ((panel - low) * depth + k) * width + lane
                    code.store(packed, at, e.load(b, (first + k) * columns + panel * width + lane))
            for number, tall in pieces(code, "strip", height, TILE_ROWS, *share.of(strips)):
                top, lane = code.define("top", number * TILE_ROWS), e.lane_numbers("lane", tall)
                with code.loop("k", 0, depth) as k:
                    code.store(strip, own_strip + k * TILE_ROWS + lane, e.load(a, (first + k) * height + top + lane))
                for panel, count in pieces(code, "panel", columns, width, low, high):
                    lane, start = (
                        e.lane_numbers("lane", count),
                        code.define("start", own_packed + (panel - low) * depth * width),
                    )
                    sums = _sums(code, value, tall, lane)
                    for i in range(tall):
                        code.add(Prefetch(y, (top + i) * columns + panel * width + lane, near=True))
                    with code.loop("k", 0, depth) as k:
                        terms = code.define("terms", e.load(packed, start + k * width + lane))
                        for i, total in enumerate(sums):
                            code.assign(
                                total, e.call("fma", e.load(strip, own_strip + k * TILE_ROWS + i), terms, total)
                            )
                    for i, total in enumerate(sums):
                        at = code.define("at", (top + i) * columns + panel * width + lane)
                        code.store(y, at, e.load(y, at, block > 0) + total)


def _sums(code: Code, value: Value, count: int, lane: Expression) -> list[e.Variable]:
    zeros = e.broadcast(e.number(0, value.dtype), lane.lanes)
    return [code.mutable("sum", zeros, value.origin) for _ in range(count)]
