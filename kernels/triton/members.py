"""Emits a kernel's tasks for one tile of rows and columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Lanes
from brainc.kernels.triton.reductions import Accumulator
from brainc.kernels.triton.tile import STEP, Tile, mask_limit
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value
from brainc.lowering.ir.indices import unflatten
from brainc.lowering.schedule.groups import Form, Group, Member
from brainc.lowering.schedule.tiles import column, local, power_of_two


class Members:
    """Puts a group's tasks in order, with the loops and running states that their local parts need."""

    def __init__(
        self, tile: Tile, body: Body, group: Group, stored: Collection[Value], *, walks_all: bool = False
    ) -> None:
        self._walks_all = walks_all or group.form is Form.LONG
        self.tile, self.body, self.group, self.stored = tile, body, group, stored
        self._domains = {task.value: task.domain for task in group.tasks}
        self.accumulators: dict[Value, Accumulator] = {}

    def is_walked(self, member: Member) -> bool:
        """Whether its local part is too large for the chip, or is shared with other programs."""
        return member.local > 1 and (self._walks_all or not self.group.on_chip(member.local))

    def define_held(self) -> None:
        """The coordinates of the local parts that stay on chip."""
        for extent in sorted({m.local for m in self.group.members.values() if not self.is_walked(m)} - {1}):
            self._define_local(extent, e.lane_numbers("k", power_of_two(extent), self.tile.index_type))

    def _define_local(self, extent: int, index: Expression) -> None:
        self.tile.addresses.bind(local(extent), self.tile.coordinate("k", index, mask_limit(extent)))

    def _position(self, member: Member, row: Coordinate | None) -> Position:
        return Position(row, unflatten(member.offset, self._domains[member.value].shape))

    def start(self, member: Member, rows: Lanes) -> None:
        """Clears a reduction's state, which has a lane for each lane of the tile."""
        lanes = rows | lanes_at(self.tile.addresses.coordinates(None, column(self.group.split.columns)))
        if member.local > 1:
            lanes |= {("k", "STEP" if self.is_walked(member) else power_of_two(member.local))}
        self.accumulators[member.value] = Accumulator(self.body, member.value, lanes)
        self.accumulators[member.value].start()

    def emit(self, members: Sequence[Member], row: Coordinate | None) -> None:
        """Tasks go in passes. Those that walk a long row share one loop, unless one needs another's result."""
        passes: dict[Value, int] = {}
        for member in members:
            before = (self.group.members[x] for x in member.reads.offsets if x in passes)
            earliest = (passes[m.value] + 1 if self._needs_own_pass(m) else passes[m.value] for m in before)
            passes[member.value] = max(earliest, default=0)
        for number in sorted(set(passes.values())):
            now = [member for member in members if passes[member.value] == number]
            for member in now:
                if not self.is_walked(member):
                    self._emit_one(member, row)
            wanted = [m for m in now if self.is_walked(m) and (m.value in self.stored or _has_effect(m))]
            for extent in sorted({member.local for member in wanted}):
                self._walk_alone([member for member in wanted if member.local == extent], row)

    def _needs_own_pass(self, member: Member) -> bool:
        return self.is_walked(member) and isinstance(member.value.op, p.Reduce)

    def _walk_alone(self, members: Sequence[Member], row: Coordinate | None) -> None:
        reductions = [member for member in members if isinstance(member.value.op, p.Reduce)]
        for member in reductions:
            self.start(member, row.index.lanes if row else e.SCALAR)
        self.walk(members, row, self.tile.index(0), STEP)
        for member in reductions:
            self.accumulators[member.value].collapse("k")
            self.finish(member, row)

    def walk(self, members: Sequence[Member], row: Coordinate | None, begin: Expression, stride: Expression) -> None:
        extent = members[0].local
        needed = {member.value for member in members}
        for member in reversed(self.group.members.values()):  # maps of an earlier pass are computed again
            if member.value in needed:
                earlier = (self.group.members[x] for x in member.reads.offsets if x in self.group.members)
                needed.update(m.value for m in earlier if self.is_walked(m) and not self._needs_own_pass(m))
        with self.tile.code.loop("k_start", begin, self.tile.index(extent), stride) as start, self.body.scope():
            self._define_local(extent, start + e.lane_numbers("k", "STEP", self.tile.index_type))
            for member in self.group.members.values():
                if any(member is m for m in members):
                    self._emit_one(member, row)
                elif member.value in needed:
                    self.body.provide(member.value, self.body.value(member.value, self._position(member, row)))

    def _emit_one(self, member: Member, row: Coordinate | None) -> None:
        value, position = member.value, self._position(member, row)
        if value in self.accumulators:
            self.accumulators[value].add(position)
        elif isinstance(value.op, p.Reduce):
            accumulator = Accumulator(self.body, value, lanes_at(self.tile.addresses.at(position)))
            self.publish(member, row, accumulator.reduce_tile(position))
        elif isinstance(value.op, p.Scatter):
            self.body.scatter(value, position)
        else:
            self.publish(member, row, self.body.value(value, position))
            if isinstance(value.op, p.Checked):
                self.body.check(value, position)

    def finish(self, member: Member, row: Coordinate | None) -> None:
        self.publish(member, row, self.accumulators[member.value].result())

    def publish(self, member: Member, row: Coordinate | None, result: Expression) -> None:
        value = member.value
        self.body.provide(value, result)
        if value in self.stored:
            if old := self.tile.addresses.overwritten.get(value):  # later members are to see what was there before
                self.body.provide(old, self.body.value(old, Position(row, unflatten(member.result_offset, old.shape))))
            self.body.store(value, Position(row, unflatten(member.result_offset, value.shape)), result)


def _has_effect(member: Member) -> bool:
    return isinstance(member.value.op, p.Reduce | p.Scatter | p.Checked)
