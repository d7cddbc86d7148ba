"""Asks memory early for what a kernel will need, where the processor would not foresee that."""

from __future__ import annotations

from collections.abc import Mapping

from sympy import Expr

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.cpu.kernel import Builder
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.statements import Prefetch
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Type, Value, storage
from brainc.lowering.ir.indices import flatten, unflatten
from brainc.lowering.schedule.steps import Step

LINE_BYTES = 64
_MOST_GATHERED_BYTES = 1024  # past this, the processor has caught on before the piece ends
_ROWS_AHEAD = 8


def streamed(step: Step) -> list[Value]:
    """The buffers of which it reads or writes one row after another."""
    members = step.group.members.values()
    read = [x for x in step.reads if any(None not in member.reads.offsets.get(x, {None}) for member in members)]
    return [x for x in (*read, *step.writes) if x.axis == step.group.axis and x.type.row_bytes >= LINE_BYTES]


def prefetch_streams(builder: Builder, distances: Mapping[Value, int], like: Type, position: Position) -> None:
    """In each of these buffers that has rows `like` those being walked, so many elements past the position."""
    addresses = builder.addresses
    for value, distance in distances.items():
        if (value.axis, value.type.size) == (like.axis, like.size):
            index = unflatten(flatten(position.index, like.shape), value.shape)
            offset, _ = addresses.offset(value, Position(position.row, index))
            builder.code.add(Prefetch(addresses.buffer(value), offset + distance, near=True))


def prefetch_gathered(
    builder: Builder, step: Step, row: Coordinate, end: e.Expression, columns: Expr | None = None
) -> None:
    """What a later row, before `end`, takes from a table by an index that is in memory: all, or some `columns`."""
    addresses = builder.addresses
    for value in step.values:
        if not isinstance(value.op, p.Gather) or value.axis != step.group.axis or len(value.inputs) > 2:
            continue
        table, index = map(storage, value.inputs)
        is_direct = table in step.reads and table not in addresses.rows_back and index in step.reads
        if is_direct and index.type.size == 1 and LINE_BYTES <= value.type.row_bytes <= _MOST_GATHERED_BYTES:
            later = addresses.row_start(index, e.smaller(row.index + _ROWS_AHEAD, end - 1))
            start = e.load(addresses.buffer(index), later) * value.type.size
            part = e.lane_numbers("lane", value.type.size) if columns is None else addresses.expression(columns)
            builder.code.add(Prefetch(addresses.buffer(table), start + part, near=True))
