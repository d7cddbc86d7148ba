"""Copies weights into panels, so that a tile reads them in order."""

from __future__ import annotations

from brainc.kernels.cpu.products.operands import Operands
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Code, Prefetch

_ROWS_TOGETHER = 8  # of the weights: few enough for the processor to follow each, and enough to write long stretches
_LEAST_SQUARE = 4  # the side of the blocks that are transposed in registers


def pack(operands: Operands, low: Expression, high: Expression) -> None:
    """The panels from `low` up to `high`."""
    (_pack_transposed if operands.transposed else _pack_rows)(operands, low, high)


def _pack_rows(o: Operands, low: Expression, high: Expression) -> None:
    code = o.code
    with code.loop("top", o.top, o.bottom, _ROWS_TOGETHER) as top:
        for panel, lane in o.each_panel(low, high):
            with code.loop("k", top, e.smaller(top + _ROWS_TOGETHER, o.bottom)) as k:
                row = code.define("weights", e.load(o.weights, o.weight_at(k, panel * o.width + lane)))
                at = o.start_of(panel) + k * o.width + e.lane_numbers("lane", o.width)
                _make_room(o, at + o.panel_size)
                code.store(o.packed, at, e.some_lanes(row, 0, o.width, 0), origin=o.value.origin)


def _pack_transposed(o: Operands, low: Expression, high: Expression) -> None:
    """Only AVX-512 shuffles whole vectors as quickly as their quarters, and has the registers for a square of them."""
    code, vector_bytes = o.code, o.builder.target.vector_bytes
    side = vector_bytes // o.packed.dtype.bytes if vector_bytes >= 64 else _LEAST_SQUARE
    lane, whole = e.lane_numbers("lane", side), o.depth - o.depth % side

    def column_of(column: Expression, k: Expression) -> Expression:
        is_there = column < o.columns if o.columns % o.width else None
        return code.define("weights", e.load(o.weights, o.weight_at(k, column), is_there))

    with code.loop("panel", low, high) as panel, code.loop("left", 0, o.width, side) as left:
        first, corner = code.define("first", panel * o.width + left), code.define("corner", o.start_of(panel) + left)
        with code.loop("k", o.top, e.smaller(o.bottom, whole), side) as k:
            rows = transposed(code, [column_of(first + j, k + lane) for j in range(side)])
            for i, row in enumerate(rows):
                _make_room(o, corner + (k + i + side) * o.width + lane)
                code.store(o.packed, corner + (k + i) * o.width + lane, row, origin=o.value.origin)
        if whole < o.depth:
            with code.loop("k", whole, o.bottom) as k, code.loop("j", 0, side) as j:
                code.store(o.packed, corner + k * o.width + j, column_of(first + j, k))


def _make_room(o: Operands, place: Expression) -> None:
    """Asks for what will be written next, since stores wait for their lines one after another."""
    if o.kept:
        o.code.add(Prefetch(o.packed, place, near=True))


def transposed(code: Code, vectors: list[Expression]) -> list[Expression]:
    """A square in registers, whose side is a power of two."""
    size, half = len(vectors), len(vectors) // 2
    orders = [tuple(n + k for n in range(first, first + half) for k in (0, size)) for first in (0, half)]
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [code.define("mixed", e.shuffle(a, b, order)) for a, b in pairs for order in orders]
    return vectors
