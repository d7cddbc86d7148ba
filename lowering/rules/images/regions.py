"""`ROIPooling`. A bin's size is known only at run time, so its maximum is looked up in tables of blocks.

For blocks with sides of 1, 4, 16 and so on, a table holds where the block that starts at each cell has its first
maximum. Four by four such blocks, which may overlap, cover any bin. The work is the same for small and large regions.
"""

from __future__ import annotations

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Type, Value
from brainc.lowering.rules.context import Context, lowers, shape_of
from brainc.lowering.windows import positions

FAN = 4
FAR = 2**30  # coordinates are cut off here, so that their products fit an index


def _pick(x: Value, slot: Value) -> Value:
    """The values of each sample at the positions in `slot`."""
    flat = b.reshape(x, (x.type.size,))
    return b.gather(flat, b.rows(x.axis), b.spread(slot, x.axis)) if x.axis else b.gather(flat, slot=slot)


def _best(x: Value, candidates: Value, dims: int) -> Value:
    """Of the positions along the leading `dims` dimensions, the least at which x is largest."""
    values = _pick(x, candidates)
    inputs = values, b.spread(candidates, values.axis)
    return Value(p.Reduce("argmax", tuple(range(dims))), inputs, Type(values.shape[dims:], DType.INDEX, values.axis))


def _at_most(x: Value, limit: b.Operand) -> Value:
    return b.where(b.lt(x, limit), x, limit)


def _clamped(x: Value, low: float, high: float) -> Value:
    return b.where(b.gt(x, low), _at_most(x, high), low)


def _sides(size: int) -> list[int]:
    sides = [1]
    while sides[-1] * FAN < size:
        sides.append(sides[-1] * FAN)
    return sides


def _grown(x: Value, table: Value, dim: int) -> list[Value]:
    """The table, and those for ever longer blocks along `dim`."""
    size, step = x.shape[dim], x.shape[2] if dim == 1 else 1
    cell, tables = positions(size, dim + 1, 4), [table]
    for side in _sides(size)[:-1]:
        further = _at_most(b.mul(positions(FAN, 0, 4), side), b.sub(size - 1, cell))
        tables.append(_best(x, _pick(tables[-1], b.add(b.iota(x.shape), b.mul(further, step))), 1))
    return tables


def _blocks(first: Value, last: Value, bins: Value, size: int, block: Value) -> tuple[Value, Value, Value]:
    """Along one axis: where each block of each bin starts, the number of its side, and the bin's length."""
    span, count = b.add(b.where(b.gt(last, first), b.sub(last, first), 0), 1), bins.type.size
    begin = _clamped(b.add(first, b.apply("quotient", b.mul(bins, span), count)), 0, size)
    end = _clamped(b.add(first, b.apply("quotient", b.add(b.mul(b.add(bins, 1), span), count - 1), count)), 0, size)
    length = b.sub(end, begin)
    level, side = b.constant(0, DType.INDEX), b.constant(1, DType.INDEX)
    for number, longer in list(enumerate(_sides(size)))[1:]:
        level, side = (b.where(b.ge(length, longer), new, old) for new, old in ((number, level), (longer, side)))
    start = _at_most(b.add(begin, b.mul(block, side)), b.sub(end, side))
    return b.where(b.gt(length, 0), start, 0), level, length


@lowers("ROIPooling")
def _roi_pooling(context: Context, node: Node) -> Value:
    count, channels, bins_down, bins_across = shape_of(node)
    width, height = node.inputs[0].type.shape[:2]
    image = b.reshape(context.operand(node, 0), (channels, height, width))
    x = b.stop_gradient(image)
    tables = [table for row in _grown(x, b.iota(x.shape), 2) for table in _grown(x, row, 1)]

    scaled = b.mul(b.reshape(context.operand(node, 1), (count, 1, 1, 4)), node.attrs["scale"])
    rounded = b.apply("floor", b.add(b.apply("abs", scaled), 0.5))
    corners = b.cast(_clamped(b.where(b.lt(scaled, 0), b.neg(rounded), rounded), -FAR, FAR), DType.INDEX)
    left, top, right, bottom = (b.narrow(corners, 3, i, i + 1) for i in range(4))
    down, level_down, tall = _blocks(top, bottom, positions(bins_down, 2, 4), height, positions(FAN, 0, 6))
    across, level_across, wide = _blocks(left, right, positions(bins_across, 3, 4), width, positions(FAN, 1, 6))

    table = b.add(b.mul(level_across, len(_sides(height))), level_down)
    plane = b.add(b.mul(table, channels), positions(channels, 1, 4))
    slot = b.add(b.mul(b.add(b.mul(plane, height), down), width), across)
    found = _best(x, _pick(b.concat(tables, 0), slot), 2)
    return b.where(b.both(b.gt(tall, 0), b.gt(wide, 0)), _pick(image, found), 0)
