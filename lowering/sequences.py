"""Moving rows within and between axes. Each move states a gradient that needs no atomic additions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Type, Value, in_order, storage

EPSILON = {DType.FLOAT: 2.0**-23, DType.DOUBLE: 2.0**-52}
_gather = partial(b.gather, within_sequence=True)


def _move_back(dy: Value, y: Value, x: Value, inverse: Value) -> tuple[Value]:
    return (_gather(dy, inverse, holes=True),)


def move(x: Value, index: Value, inverse: Value) -> Value:
    """A gather within sequences that takes no row twice. `inverse` says where each of x's rows went, or is negative."""
    return b.stated(_gather(x, index, holes=True), _move_back, x, inverse, binding=False)


def _permute_back(dy: Value, y: Value, x: Value, inverse: Value) -> tuple[Value]:
    return (b.gather(dy, inverse),)


def permute(x: Value, index: Value, inverse: Value) -> Value:
    """A gather that takes every row of the minibatch once, from any sequence."""
    return b.stated(b.gather(x, index), _permute_back, x, inverse, binding=False)


@dataclass(frozen=True)
class Runs:
    """An ascending index within sequences: source row r stands at the rows from `low[r]` up to `high[r]`."""

    index: Value
    low: Value
    high: Value
    single: bool = False  # no row stands twice, so there is nothing to add up

    @property
    def _place(self) -> Value:
        return b.where(b.gt(self.high, self.low), self.low, -1)

    def repeat(self, x: Value) -> Value:
        if self.single:
            return b.stated(_gather(x, self.index), _move_back, x, self._place, binding=False)
        return b.stated(_gather(x, self.index), _sum_runs, x, self.index, self.low, self.high, binding=False)

    def sum(self, x: Value) -> Value:
        if self.single:
            return move(x, self._place, self.index)
        return b.stated(b.range_sum(x, self.low, self.high), _repeat_runs, x, self.index, binding=False)


def _sum_runs(dy: Value, y: Value, x: Value, index: Value, low: Value, high: Value) -> tuple[Value]:
    return (Runs(index, low, high).sum(dy),)


def _repeat_runs(dy: Value, y: Value, x: Value, index: Value) -> tuple[Value]:
    return (_gather(dy, index),)


def axis_of(x: Value) -> Axis:
    assert x.axis is not None, f"{x} has no dynamic axis"
    return x.axis


def has_step(axis: Axis, delay: int) -> Value:
    """Whether a row's sequence has a step `delay` before it."""
    row = b.sub(b.rows(axis), delay)
    return b.ge(row, b.table("start", axis)) if delay > 0 else b.lt(row, b.table("end", axis))


def _shifted_rows(axis: Axis, delay: int) -> Value:
    return b.where(has_step(axis, delay), b.sub(b.rows(axis), delay), -1)


def shift(x: Value, delay: int, initial: Value | None = None) -> Value:
    """x[t - delay] within each sequence, and `initial` (or zero) where there is no such step."""
    index = _shifted_rows(axis_of(x), delay)
    moved = move(x, index, _shifted_rows(axis_of(x), -delay))
    return moved if initial is None else b.where(b.ge(index, 0), moved, initial)


def end_of_sequence(x: Value, *, last: bool) -> Value:
    axis = axis_of(x)
    if axis == PER_SEQUENCE:
        return x
    row = b.sub(b.table("end", axis), 1) if last else b.table("start", axis)
    inverse = b.where(b.eq(b.rows(axis), row), b.table("sequence", axis), -1)
    return move(x, b.where(b.gt(b.lengths(axis), 0), row, -1), inverse)


def time_slice(x: Value, axis: Axis) -> Value:
    assert axis.window is not None
    parent, begin = axis_of(x), axis.window[0]
    start = b.table("start", parent)
    if begin < 0:
        from_end = b.add(b.table("end", parent), begin)
        first = b.where(b.gt(from_end, start), from_end, start)
    else:
        first = b.add(start, begin)
    step = b.sub(b.rows(parent), first)
    inverse = b.where(b.both(b.ge(step, 0), b.lt(step, b.lengths(axis))), b.add(b.table("start", axis), step), -1)
    return move(x, b.add(first, b.time(axis)), inverse)


def appended(earlier: Value, x: Value, axis: Axis) -> Value:
    """Each sequence of `earlier`, and then the same one of x."""
    first, piece = axis_of(earlier), axis_of(x)
    step = b.sub(b.time(axis), b.lengths(first))  # in x, if it is not negative
    is_new = b.ge(step, 0)
    inverse = b.add(b.add(b.table("start", axis), b.lengths(first)), b.time(piece))
    new = move(x, b.where(is_new, b.add(b.table("start", piece), step), -1), inverse)
    return b.where(is_new, new, _gather(earlier, b.where(is_new, -1, b.add(b.table("end", first), step)), holes=True))


def where(weights: Value, name: str, complaint: Diagnostic) -> Runs:
    """The rows of `weights` that `Where` emits, on a new axis."""
    source = axis_of(weights)
    op = p.Compact(Axis(name), EPSILON[weights.dtype], complaint)
    emitted = Value(op, (b.reshape(weights, ()),), Type((), DType.INDEX, source))
    axis = Axis(name, made_by=emitted)
    index = b.search(emitted, b.table("start", source), b.table("end", source), b.time(axis), of_counts=True)
    before = _gather(emitted, _shifted_rows(source, 1), holes=True)
    low, high = (b.add(b.table("start", axis), count) for count in (before, emitted))
    return Runs(index, low, high, is_zero_or_one(weights))


def is_zero_or_one(x: Value) -> bool:
    """Whether it is made of comparisons, by moving them about and by the logic of `BS.Boolean`."""
    leaves = (value for value in in_order([x], _logical_operands) if not _logical_operands(value))
    return all(value.dtype is DType.BOOL or value.op in (p.Constant(0), p.Constant(1)) for value in leaves)


def _logical_operands(value: Value) -> Sequence[Value]:
    """It holds only 0 and 1 if these do."""
    if value.dtype is DType.BOOL:
        return ()
    if value.op.same_memory or isinstance(value.op, p.StaticView | p.Spread | p.Gather) or p.is_cast(value):
        return value.inputs[:1]
    if value.op == p.Map("where") or (value.op == p.Map("sub") and storage(value.inputs[0]).op == p.Constant(1)):
        return value.inputs[1:]
    return value.inputs if value.op == p.Map("mul") else ()


def _agreed(axis: Axis, other: Axis, complaint: Diagnostic, *, or_single: bool = False) -> Value:
    rows = b.rows(axis)
    return Value(p.Agree(complaint, or_single), (rows, b.rows(other)), rows.type)


def onto(x: Value, axis: Axis | None, complaint: Diagnostic) -> Value:
    """x on `axis`: spread if it can be, else after a check that the lengths are equal."""
    if x.axis in (None, PER_SEQUENCE, axis):
        return b.spread(x, axis)
    assert axis is not None
    if axis.pairing:
        return b.spread(onto(x, axis.pairing.queries, complaint), axis)
    return b.relabel(x, _agreed(axis, axis_of(x), complaint))


def reconcile(x: Value, axis: Axis | None, complaint: Diagnostic) -> Value:
    """Like `onto`, but sequences that all have one sample are repeated along `axis`."""
    if axis is None or axis == PER_SEQUENCE or axis.pairing or x.axis in (None, PER_SEQUENCE, axis):
        return onto(x, axis, complaint)
    source = axis_of(x)
    single = b.eq(b.lengths(source), 1)
    start = b.table("start", axis)
    step = b.sub(_agreed(axis, source, complaint, or_single=True), start)
    low = b.add(start, b.time(source))
    index = b.add(b.table("start", source), b.where(single, 0, step))
    return Runs(index, low, b.where(single, b.table("end", axis), b.add(low, 1))).repeat(x)


def checked_index(index: Value, limit: b.Operand, complaint: Diagnostic) -> Value:
    """A user's index as an integer. One outside [0, limit) is reported, and becomes a hole meanwhile."""
    whole = b.cast(index, DType.INDEX)
    plausible = b.both(b.ge(index, 0), b.lt(index, 2**62))  # NaN and huge numbers have no integer value
    ok = b.both(plausible, b.lt(whole, limit))
    safe = b.where(ok, whole, -1)
    return Value(p.Checked(complaint), (safe, ok), safe.type)
