"""Emits a kernel's tasks for one tile of rows and columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from brainc.kernels.kernel import Flag
from brainc.kernels.triton.expressions import Block, Expressions, constant
from brainc.kernels.triton.lanes import Coordinate, Extent, Place, extent_of
from brainc.kernels.triton.reductions import Accumulator
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.ir.indices import unflatten
from brainc.lowering.schedule.groups import Form, Group, Member
from brainc.lowering.schedule.tiles import column, local, power_of_two


class Members:
    def __init__(self, expressions: Expressions, group: Group, stored: Collection[Value], index_type: str) -> None:
        self.expressions, self.lanes, self.source = expressions, expressions.lanes, expressions.source
        self.group, self.stored = group, stored
        self._index_type = index_type
        self._domains = {task.value: task.domain for task in group.tasks}
        self.accumulators: dict[Value, Accumulator] = {}

    def is_walked(self, member: Member) -> bool:
        """Whether its local part is too large for the chip, or is shared with other programs."""
        return member.local > 1 and (self.group.form is Form.LONG or not self.group.on_chip(member.local))

    def define_held(self) -> None:
        """The coordinates of the local parts that stay on chip."""
        for extent in sorted({m.local for m in self.group.members.values() if not self.is_walked(m)} - {1}):
            size = power_of_two(extent)
            arange = self.lanes.arange("k", str(size)) + self._index_type
            self.lanes.bind(local(extent), self.lanes.coordinate("k", arange, "k", str(size), mask_limit(extent)))

    def _place(self, member: Member, row: Coordinate | None) -> Place:
        return Place(row, unflatten(member.offset, self._domains[member.value].shape))

    def start(self, member: Member, rows: Extent) -> Accumulator:
        """Clears a reduction's state, which has a lane for each lane of the tile."""
        extent = rows | extent_of(self.lanes.coordinates(None, column(self.group.split.columns)))
        if member.local > 1:
            extent |= {("k", "STEP" if self.is_walked(member) else str(power_of_two(member.local)))}
        self.accumulators[member.value] = Accumulator(self.expressions, member.value, extent)
        self.accumulators[member.value].clear()
        return self.accumulators[member.value]

    def emit(self, members: Sequence[Member], row: Coordinate | None) -> None:
        """Tasks go in passes. Those that walk a long row share one loop, unless one needs another's result."""
        passes: dict[Value, int] = {}
        for member in members:
            before = (self.group.members[x] for x in member.reads.offsets if x in passes)
            passes[member.value] = max((passes[m.value] + self._needs_own_pass(m) for m in before), default=0)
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
            self.start(member, row.extent if row else frozenset())
        self.walk(members, row, "0", "STEP")
        for member in reductions:
            self.accumulators[member.value].collapse("k")
            self.finish(member, row)

    def walk(self, members: Sequence[Member], row: Coordinate | None, begin: str, stride: str) -> None:
        extent, start = members[0].local, self.source.name("k_start")
        needed = {member.value for member in members}
        for member in reversed(self.group.members.values()):  # maps of an earlier pass are computed again
            if member.value in needed:
                earlier = (self.group.members[x] for x in member.reads.offsets if x in self.group.members)
                needed.update(m.value for m in earlier if self.is_walked(m) and not self._needs_own_pass(m))
        # Triton takes a bare number from 2^31 on for a uint32, which a loop would then widen as a negative one.
        end = constant(extent, DType.INDEX)
        with self.expressions.scope(f"for {start} in range({begin}, {end.plain or end.text}, {stride})"):
            arange = f"{start} + {self.lanes.arange('k', 'STEP')}{self._index_type}"
            self.lanes.bind(local(extent), self.lanes.coordinate("k", arange, "k", "STEP", mask_limit(extent)))
            for member in self.group.members.values():
                if any(member is m for m in members):
                    self._emit_one(member, row)
                elif member.value in needed:
                    self.expressions.value(member.value, self._place(member, row))

    def _emit_one(self, member: Member, row: Coordinate | None) -> None:
        value, place = member.value, self._place(member, row)
        if value in self.accumulators:
            self.accumulators[value].merge(self.accumulators[value].element(place))
        elif isinstance(value.op, p.Reduce):
            block = Accumulator(self.expressions, value, extent_of(self.lanes.at(place))).reduce_tile(place)
            self._publish(member, row, block)
        elif isinstance(value.op, p.Scatter):
            self._scatter(value, value.op, place)
        else:
            self._publish(member, row, self.expressions.value(value, place))
            if isinstance(value.op, p.Checked):
                self._check(value, value.op, place)

    def finish(self, member: Member, row: Coordinate | None) -> None:
        self._publish(member, row, self.accumulators[member.value].result())

    def _publish(self, member: Member, row: Coordinate | None, block: Block) -> None:
        value = member.value
        place = Place(row, unflatten(member.result_offset, value.shape))
        self.expressions.remember(value, place, block)
        if value in self.stored:
            address, coordinates = self.lanes.address(value, place)
            self.lanes.write("store", address, extent_of(coordinates), block.text, coordinates)

    def _scatter(self, value: Value, op: p.Scatter, place: Place) -> None:
        block = self.expressions.value(value.inputs[1], place)
        at, indices = self.expressions.destination(value, op, value.inputs[2:], place)
        address, coordinates = self.lanes.address(value, at)
        self.expressions.quote(value)
        function = "store" if op.overwrites else "atomic_add"
        self.lanes.write(function, address, extent_of(coordinates), block.text, [*self.lanes.at(place), *indices])

    def _check(self, value: Value, op: p.Checked, place: Place) -> None:
        ok = self.expressions.operand(value.inputs[1], place)
        bad = Coordinate("", ok.extent, (self.source.assign("bad", f"~{ok.text}"),))
        flag = self.lanes.argument(Flag(op.complaint), "fault")
        self.lanes.write("store", flag, frozenset(), "1", [*self.lanes.at(place), bad])


def mask_limit(extent: int) -> int | None:
    """Blocks are powers of two and no longer than need be, so they tile such an extent exactly."""
    return None if extent == power_of_two(extent) else extent


def _has_effect(member: Member) -> bool:
    return isinstance(member.value.op, p.Reduce | p.Scatter | p.Checked)
