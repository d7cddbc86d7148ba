"""Kernels that go over a call's lengths and indices. NumPy would take longer at that than many a plan does."""

from __future__ import annotations

from brainc.kernels.cpu.kernel import Builder, CpuKernel
from brainc.kernels.ir import expressions as e
from brainc.kernels.kernel import LayoutTable, Scratch
from brainc.lowering.ir.graph import Axis, DType
from brainc.lowering.schedule.target import Target

SPARE_ROWS = 16
_NUMBERS = Axis("numbers")


def _arguments(builder: Builder, *names: str) -> tuple[e.Expression, list[e.Pointer]]:
    """After the number of threads, each kernel takes a count and some arrays of integers."""
    count = e.load(builder.code.pointer(LayoutTable(_NUMBERS, "count"), "count"), 0)
    return builder.code.define("count", count), [builder.code.pointer(Scratch(DType.INDEX, 0), name) for name in names]


def offsets_kernel(target: Target) -> CpuKernel:
    """Turns lengths into offsets where they lie, and adds two numbers: their sum, and the bits that any of them has."""
    builder = Builder(target)
    code, (count, (table,)) = builder.code, _arguments(builder, "table")
    total, bits = code.mutable("total", 0), code.mutable("bits", 0)
    with code.loop("sequence", 0, count) as sequence:
        length = code.define("length", e.load(table, sequence))
        code.store(table, sequence, total)
        code.assign(total, total + length)
        code.assign(bits, bits | length)
    code.store(table, count, total)
    code.store(table, count + 1, bits)
    return builder.kernel("offsets")


def sequence_kernel(target: Target) -> CpuKernel:
    """From the offsets, the sequence of each row. It writes whole vectors, so the table needs room for one more."""
    builder = Builder(target)
    code, (count, (offsets, table)) = builder.code, _arguments(builder, "offsets", "table")
    with code.loop("sequence", 0, count) as sequence:
        start, end = (code.define("bound", e.load(offsets, sequence + ahead)) for ahead in (0, 1))
        with code.loop("first", start, end, SPARE_ROWS) as first:
            code.store(table, first + e.lane_numbers("lane", SPARE_ROWS), sequence)
    return builder.kernel("sequences")


def range_kernel(target: Target) -> CpuKernel:
    """Its first array holds the largest index allowed, and is left negative if one of the second's is out of range."""
    builder = Builder(target)
    code, (count, (limit, indices)) = builder.code, _arguments(builder, "limit", "indices")
    largest, first = code.define("largest", e.load(limit, 0)), e.as_expression(0)
    for width in (4 * target.vector_bytes // DType.INDEX.bytes, 1):
        lanes = e.lane_numbers("lane", width) if width > 1 else e.number(0)
        end, signs = (
            code.define("end", count - count % width),
            code.mutable("signs", e.broadcast(lanes * 0, lanes.lanes)),
        )
        with code.loop("first", first, end, width) as start:
            index = code.define("index", e.load(indices, start + lanes))
            code.assign(signs, signs | index | (largest - index))
        for lane in range(width):
            sign = e.some_lanes(signs, lane, 1, 0) if width > 1 else signs
            code.store(limit, 0, e.load(limit, 0) | sign)
        first = end
    return builder.kernel("in_range")
