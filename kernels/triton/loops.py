"""The persistent kernel, which runs every step of a recurrence."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from brainc.kernels.body.places import Addresses, Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Barrier, Statement
from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.kernels.triton.members import Members
from brainc.kernels.triton.shapes import LOOP_STEP, LOOP_TILE_BYTES
from brainc.kernels.triton.tile import ROWS, Tile, lanes_along, mask_limit
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, DType, Value, depending_on, in_order
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.tiles import column, power_of_two
from brainc.lowering.sequences import axis_of


class _StepBody(Body):
    """A weight that is read at `fixed` coordinates is loaded once, in the `preamble`, which precedes the time loop."""

    def __init__(self, addresses: Addresses, loaded: Collection[Value], preamble: list[Statement]) -> None:
        super().__init__(addresses, loaded)
        self._preamble = preamble
        self.fixed: set[Coordinate] | None = None

    def load(self, value: Value, position: Position) -> Expression:
        if self.fixed is None or value.axis or not self.fixed.issuperset(self.addresses.offset(value, position)[1]):
            return super().load(value, position)
        with self.code.inside(self._preamble):
            return super().load(value, position)


class _Phase:
    """One kernel's worth of a step. Its program walks the tiles of columns that a grid would share out."""

    def __init__(self, tile: Tile, step: Step, preamble: list[Statement]) -> None:
        self.tile, self.step, self.group = tile, step, step.group
        self.body = _StepBody(tile.addresses, step.reads, preamble)
        members = list(self.group.members.values())
        self.members = Members(tile, self.body, self.group, step.writes)
        blocks = [LOOP_STEP if self.members.is_walked(m) else power_of_two(m.local) for m in members]
        self.walks = any(map(self.members.is_walked, members))
        reduced = sum(block for block, m in zip(blocks, members, strict=True) if isinstance(m.value.op, p.Reduce))
        # Elementwise work keeps many values alive at once, where a product keeps only its weights.
        per_column = (max(reduced, *blocks) if reduced else 8 * max(blocks)) * self.group.element_bytes
        most = max(power_of_two(LOOP_TILE_BYTES // per_column + 1) // 2, self.group.split.least_columns)
        self.columns = self.group.split.columns
        self.block = min(power_of_two(self.columns), most)
        self.elements = self.block * max(blocks)

    def _define_columns(self, first: Expression) -> None:
        coordinate = self.tile.coordinate(
            f"col_of_{self.columns}", first + lanes_along("col", self.block), mask_limit(self.columns)
        )
        self.tile.addresses.bind(column(self.columns), coordinate)

    def prepare(self, keep_weights: bool) -> None:
        """Defines, before the loop over time, the coordinates that do not change in it."""
        if 1 < self.columns <= self.block:
            self._define_columns(gpu.small(0))
        self.members.define_held()
        self._bound = dict(self.tile.addresses.bound)
        if keep_weights and self.columns <= self.block and not self.walks:
            self.body.fixed = set(self._bound.values())

    def emit(self, row: Coordinate) -> None:
        self.tile.addresses.bound.update(self._bound)
        members = list(self.group.members.values())
        if self.columns <= self.block:
            self.members.emit(members, row)
            return
        bounds = map(gpu.small, (0, self.columns, self.block))
        with self.tile.code.loop("col_start", *bounds) as start, self.body.scope():
            self._define_columns(start)
            self.members.emit(members, row)


def persistent_kernel(step: Step, name: str) -> Kernel:
    """Each program runs every step of its own sequences, and never meets another program.

    Phases pass values through memory, which stays in the cache; a barrier among the program's warps parts them.
    """
    assert step.recurrence is not None
    inner, axis = step.recurrence.plan, axis_of(step.writes[0])
    results = list(inner.outputs.values())
    tile, preamble = Tile(["row", "col", "k"]), list[Statement]()
    code, phases = tile.code, [_Phase(tile, phase, preamble) for phase in inner.steps]
    index = e.cast(gpu.program_number(0), DType.INDEX) * ROWS + lanes_along("row", "ROWS")
    lane = tile.coordinate("lane", index, tile.count(PER_SEQUENCE))
    before = Body(tile.addresses, ())
    known = {value: before.value(value, Position(lane, ())) for value in _invariants(results)}
    sequence = next(x for value, x in known.items() if value.op == p.Table("order"))
    start, end = tile.bounds(axis, Coordinate(sequence, lane.masks))
    length = code.define("length", end - start)
    weights = sum(x.type.row_bytes for x in inner.inputs.values() if x.axis is None and x.type.size > 1024)
    for phase in phases:
        phase.prepare(keep_weights=weights <= LOOP_TILE_BYTES)
    with code.loop("step", 0, e.largest_lane(length), delayed=tuple(map(tile.addresses.buffer, results))) as counter:
        # An interpreted counter is Python's integer, whose arithmetic is not Triton's.
        time = code.define("time", e.Call(DType.INDEX, e.SCALAR, "cast", (counter,)))
        row = Coordinate(lane.index, (code.define("running", time < length),))
        for phase in phases:
            for value in phase.step.values:
                if value in known or value.op == p.Table("time"):
                    phase.body.provide(value, known.get(value, time))
            phase.emit(row)
            code.add(Barrier())
    code.statements[-1:-1] = preamble
    walked = LOOP_STEP if any(phase.walks for phase in phases) else 0
    element_bytes = max(phase.group.element_bytes for phase in phases)
    geometry = Geometry(Form.LOOP, RUNNING, 1, 1, max(phase.elements for phase in phases), walked, element_bytes)
    return tile.kernel(name, results, ("ROWS", "STEP") if walked else ("ROWS",), geometry)


def _invariants(outputs: list[Value]) -> list[Value]:
    """The indices that a program needs at every step, and that are the same at each: its sequences' bounds."""
    values = in_order(outputs)
    changing = depending_on(values, lambda v: isinstance(v.op, p.Input) or v.op == p.Table("time"))
    return [
        v for v in values if v not in changing and v.type == replace(v.type, shape=(), dtype=DType.INDEX, axis=RUNNING)
    ]
