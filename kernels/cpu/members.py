"""Emits a kernel's members for one row, in as many passes over it as their reductions need."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.cpu.kernel import Builder, Share
from brainc.kernels.cpu.prefetching import prefetch_streams, streamed
from brainc.kernels.cpu.reductions import Accumulator
from brainc.kernels.cpu.runs import MOST_REGISTERS, SHORTEST, Run, divide, walk
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Pointer
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import RUNNING, DType, Value
from brainc.lowering.ir.indices import ZERO, flatten, substituted, unflatten, variable
from brainc.lowering.schedule.groups import Member
from brainc.lowering.schedule.steps import Step
from brainc.lowering.schedule.tiles import column, local

MOST_TERMS = 2048  # of a float sum in one lane; a longer one is kept in double precision
LEAST_AHEAD, MOST_AHEAD = 1024, 128 * 1024  # bytes of a row that is worth prefetching, and that the cache has room for
STREAM_AHEAD = 4096  # bytes, where there is only one pass; the processor's own prefetching stops at the end of a page


class Special(Protocol):
    """The frame's way of computing a member that needs other rows than the current one."""

    def before_pass(self, member: Member, at: Callable[[], Position]) -> None: ...

    def emit(self, member: Member, position: Position) -> Expression | None:
        """The member's value, if it has one yet."""


class Members:
    """Vectors run along the local part of a sample if that is innermost in memory, and else along its columns."""

    def __init__(
        self, builder: Builder, body: Body, step: Step, members: Sequence[Member], merged: Collection[Value] = ()
    ) -> None:
        """The `merged` members are reductions over rows that only remain to be finished."""
        self._builder, self._code, self.body, self._step = builder, builder.code, body, step
        self._members, self._merged = members, merged
        self._domains = {task.value: task.domain for task in step.group.tasks}
        split = step.group.split
        self.columns = split.columns
        size, is_local = split.runs[-1] if split.runs else (1, True)
        self.along_columns = self.columns > 1 and (not is_local or (size < SHORTEST and self.columns >= 2 * SHORTEST))
        real_bytes = 8 if any(value.dtype is DType.DOUBLE for value in step.values) else 4
        self.lanes = builder.target.vector_bytes // real_bytes
        self._passes = self._number_passes()
        self._kept: dict[Value, Pointer] = {}
        self._divided: dict[tuple[Value, ...], list[Run]] = {}

    @property
    def work(self) -> int:
        """About how many operations a row takes."""
        return sum(self.columns * member.local * member.reads.work for member in self._members)

    def _number_passes(self) -> dict[Value, int]:
        passes: dict[Value, int] = {}
        for member in self._members:
            needed = () if member.value in self._merged else member.reads.offsets
            ready = (passes[x] + 1 if isinstance(x.op, p.Reduce) else passes[x] for x in needed if x in passes)
            passes[member.value] = max(ready, default=0)
        return passes

    def _position(self, member: Member, row: Coordinate | None, col: Expr, k: Expr) -> Position:
        offset = member.offset
        for old, new in ((column(self.columns), col), (local(member.local), k)):
            offset = offset if old is ZERO or old == new else substituted(offset, old, new)
        return Position(row, unflatten(offset, self._domains[member.value].shape))

    def _runs(self, members: Sequence[Member], extent: int, row: Coordinate | None) -> list[Run]:
        def work(body: Body, element: Expr) -> None:
            for member in members:
                col, k = (element, local(member.local)) if self.along_columns else (column(self.columns), element)
                position, value = self._position(member, row, col, k), member.value
                if value in self._merged:
                    body.load(value, position)
                elif isinstance(value.op, p.Scatter):
                    body.scatter(value, position)
                elif isinstance(value.op, p.Reduce | p.ReduceRows | p.Scan):
                    for x in value.inputs:
                        body.operand(x, position)
                else:
                    body.value(value, position)

        own = [m.value for m in members if not isinstance(m.value.op, p.Reduce) and m.value not in self._merged]
        key = tuple(member.value for member in members)
        if key not in self._divided:
            loaded = [*self._step.reads, *(x for x in self._step.group.members if x not in own)]
            runs = divide(extent, work, loaded, self.lanes)
            if any(isinstance(x.op, p.Reduce | p.ReduceRows) and x.op.reduction != "sum" for x in key):
                half = MOST_REGISTERS * self.lanes // 2  # merging takes registers too
                runs = [replace(run, width=min(run.width, half)) for run in runs]
            self._divided[key] = runs
        return self._divided[key]

    def emit(self, row: Coordinate | None, share: Share | None = None, special: Special | None = None) -> None:
        """With a `share`, only that part of the columns."""
        if self.along_columns:
            for col in self.each_vector(row, share):
                self.emit_columns(row, col, special)
            return
        with self._scalar_loop("col", self.columns, share) as col:
            self.emit_columns(row, col, special)

    def each_vector(self, row: Coordinate | None, share: Share | None = None) -> Iterator[Expr]:
        """Opens the loops along the columns of a row like this one, and gives the index of each few."""
        return walk(self._builder, self.body, self._runs(self._members, self.columns, row), share)

    def element(self, member: Member, col: Expr) -> Expr:
        """Of a member that has no local part, at those columns."""
        return flatten(self._position(member, None, col, ZERO).index, member.value.shape)

    @contextmanager
    def _scalar_loop(self, name: str, extent: int, share: Share | None = None) -> Iterator[Expr]:
        if extent == 1 and not share:
            with self.body.scope():
                yield ZERO
            return
        with self._code.loop(name, *(share.of(extent) if share else (0, extent))) as index, self.body.scope():
            yield self._builder.addresses.bind(variable(name, extent), Coordinate(index))

    def emit_columns(self, row: Coordinate | None, col: Expr, special: Special | None) -> None:
        """All passes, for those columns of the row."""
        if row and self.along_columns and self._members[0].local == 1:
            self._prefetch(self._members[0], self._position(self._members[0], row, col, ZERO))
        for new, old in self._step.overwrites.items():  # every member is to see what was there before
            element = flatten(self._position(self._step.group.members[new], row, col, ZERO).index, new.shape)
            self.body.provide(old, self.body.load(old, Position(row, unflatten(element, old.shape))))
        for number in sorted(set(self._passes.values())):
            now = [member for member in self._members if self._passes[member.value] == number]
            for member in now:
                if special and member.local == 1 and _is_special(member):
                    special.before_pass(member, partial(self._position, member, row, col, ZERO))
                if member.local == 1:
                    self._emit_one(member, self._position(member, row, col, ZERO), special)
            for extent in sorted({member.local for member in now} - {1}):
                self._emit_pass([member for member in now if member.local == extent], row, col, special)

    def _emit_pass(self, members: Sequence[Member], row: Coordinate | None, col: Expr, special: Special | None) -> None:
        """One loop over the local part."""
        extent, addresses = members[0].local, self._builder.addresses
        runs = [] if self.along_columns else self._runs(members, extent, row)
        column_lanes = lanes_at(addresses.coordinates(None, col))
        accumulators: dict[Value, Accumulator] = {}
        for member in members:
            value = member.value
            if isinstance(value.op, p.Reduce) and runs:
                width = max(2, *(run.width for run in runs))
                wide = extent > MOST_TERMS * width
                accumulators[value] = Accumulator.across_lanes(self._code, value, name_of(value), width, wide=wide)
            elif isinstance(value.op, p.Reduce):
                wide = extent > MOST_TERMS
                accumulators[value] = Accumulator(self._code, value, name_of(value), column_lanes, wide=wide)
            elif special and _is_special(member):
                special.before_pass(member, partial(self._position, member, row, col, ZERO))

        for k in walk(self._builder, self.body, runs) if runs else self._each_local(extent):
            lanes = lanes_at(addresses.coordinates(None, k, col))
            self._start_turn(members, row, col, k)
            for member in members:
                value, position = member.value, self._position(member, row, col, k)
                if value not in accumulators:
                    self._keep(member, self._emit_one(member, position, special), col, k)
                elif runs:
                    accumulators[value].merge_lanes([self.body.operand(x, position) for x in value.inputs], lanes)
                else:
                    accumulators[value].merge([self.body.operand(x, position) for x in value.inputs])

        for value, accumulator in accumulators.items():
            result = self.body.define(value, accumulator.result_of_all_lanes() if runs else accumulator.result())
            self._publish(value, Position(row, unflatten(col, value.shape)), result)

    def _start_turn(self, members: Sequence[Member], row: Coordinate | None, col: Expr, k: Expr) -> None:
        self._recall(members, row, col, k)
        if row and not self.along_columns:
            self._prefetch(members[0], self._position(members[0], row, col, k))

    def _prefetch(self, member: Member, position: Position) -> None:
        builder, domain, number = self._builder, self._domains[member.value], self._passes[member.value]
        if self._merged:
            return
        if number == 0:
            distances = {value: rows * domain.size for value, rows in builder.ahead.items()}
            if not builder.block and domain.axis != RUNNING and not any(self._passes.values()):
                distances = dict.fromkeys(streamed(self._step), STREAM_AHEAD // domain.dtype.bytes)
            prefetch_streams(builder, distances, domain, position)
        elif number == 1 and not builder.block and LEAST_AHEAD <= member.local * domain.dtype.bytes <= MOST_AHEAD:
            # This pass finds its row in the cache, so memory is free to bring the next one, and the results' lines.
            distances = {value: 0 if self._passes.get(value, 0) > 1 else member.local for value in streamed(self._step)}
            prefetch_streams(builder, distances, domain, position)

    def _each_local(self, extent: int) -> Iterator[Expr]:
        with self._scalar_loop("k", extent) as k:
            yield k

    def _emit_one(self, member: Member, position: Position, special: Special | None) -> Expression | None:
        value = member.value
        if isinstance(value.op, p.Scatter):
            self.body.scatter(value, position)
            return None
        if special and _is_special(member):
            result = special.emit(member, position)
        else:
            result = self.body.compute(value, position)
        if isinstance(value.op, p.Checked):
            self.body.check(value, position)
        if result is not None:
            self._publish(value, position, result)
        return result

    def _publish(self, value: Value, position: Position, result: Expression) -> None:
        self.body.provide(value, result)
        if value in self._step.writes:
            self.body.store(value, position, result)

    def _scratch_offset(self, scratch: Pointer, col: Expr, k: Expr) -> Expression:
        """The scratch holds the local part of the current columns."""
        addresses = self._builder.addresses
        offset = addresses.expression(k)
        if lanes := lanes_at(addresses.coordinates(None, col)):
            ((axis, width),) = lanes
            offset = offset * int(width) + e.lane_numbers(axis, width)
        return self._builder.slot(scratch) + offset

    def _keep(self, member: Member, result: Expression | None, col: Expr, k: Expr) -> None:
        """Stores what a later pass reads, unless that goes to its buffer anyway."""
        value = member.value
        later = (other for other in self._members if self._passes[other.value] > self._passes[value])
        if result is None or value in self._step.writes or not any(value in m.reads.offsets for m in later):
            return
        room = self._room_for(member)
        self._code.store(room, self._scratch_offset(room, col, k), result, origin=value.origin)

    def _room_for(self, member: Member) -> Pointer:
        value = member.value
        if value not in self._kept:
            elements = member.local * (MOST_REGISTERS * self.lanes if self.along_columns else 1)
            self._kept[value] = self._builder.scratch(f"{name_of(value)}_row", value.dtype, elements)
        return self._kept[value]

    def _recall(self, members: Sequence[Member], row: Coordinate | None, col: Expr, k: Expr) -> None:
        """Loads what these members read of the maps of earlier passes."""
        for earlier in self._members:
            value = earlier.value
            is_map = earlier.local > 1 and not isinstance(value.op, p.Reduce)
            is_read = any(value in member.reads.offsets for member in members)
            if is_map and is_read and self._passes[value] < self._passes[members[0].value]:
                if value in self._kept:
                    again = e.load(self._kept[value], self._scratch_offset(self._kept[value], col, k))
                    self.body.provide(value, self._code.define(name_of(value), again))
                else:
                    self.body.provide(value, self.body.load(value, self._position(earlier, row, col, k)))


def _is_special(member: Member) -> bool:
    return member.merged or isinstance(member.value.op, p.Scan)
