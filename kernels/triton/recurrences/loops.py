"""A persistent kernel runs every step of a recurrence. This one is for a cell that is too large for registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Pointer
from brainc.kernels.ir.statements import Barrier
from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.kernels.triton.members import Members
from brainc.kernels.triton.shapes import LOOP_TILE_BYTES
from brainc.kernels.triton.tile import ROWS, Tile, lanes_along, mask_limit
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, DType, depending_on, in_order
from brainc.lowering.loops.stepping import row_indices
from brainc.lowering.schedule.groups import Form, Group
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.steps import Heads
from brainc.lowering.schedule.tiles import column, power_of_two
from brainc.lowering.sequences import axis_of

LOOP_STEP = 512  # of a row that is too long for the chip
WARP_STEP = 128  # what one warp loads at once; several warps would have to meet for each sum


class Sequences:
    """The sequences of one program of a persistent kernel, and its loop over their time steps."""

    def __init__(self, tile: Tile, step: Step) -> None:
        assert step.recurrence is not None
        self._code, self.addresses, self.axis = tile.code, tile.addresses, axis_of(step.writes[0])
        self.values = in_order(step.recurrence.plan.outputs.values())
        heads = step.recurrence.heads.count if step.recurrence.heads else 1
        index = e.cast(gpu.program_number(0) // heads, DType.INDEX) * ROWS + lanes_along("row", "ROWS")
        self._lane = lane = tile.coordinate("lane", index, tile.count(PER_SEQUENCE))
        self._times = [value for value in self.values if value.op == p.Table("time")]
        changing, before = depending_on(self.values, self._times.__contains__), Body(tile.addresses, ())
        bounds = [value for value in row_indices(self.values) if value not in changing]
        self._known = {value: before.value(value, Position(lane, ())) for value in bounds}
        sequence = next(x for value, x in self._known.items() if value.op == p.Table("order"))
        start, end = tile.bounds(self.axis, Coordinate(sequence, lane.masks))
        self._length = self._code.define("length", end - start)

    @contextmanager
    def time_steps(self, delayed: tuple[Pointer, ...] = ()) -> Iterator[Expression]:
        with self._code.loop("step", 0, e.largest_lane(self._length), delayed=delayed) as counter:
            # An interpreted counter is Python's integer, whose arithmetic is not Triton's.
            yield self._code.define("time", e.Call(DType.INDEX, e.SCALAR, "cast", (counter,)))

    def at(self, body: Body, time: Expression, name: str = "running") -> Coordinate:
        """Makes `body` compute the step at that time, and gives the row for its positions."""
        for value, known in (self._known | dict.fromkeys(self._times, time)).items():
            body.provide(value, known)
        return Coordinate(self._lane.index, (self._code.define(name, time < self._length),))


def _is_transposed_product(group: Group) -> bool:
    """Whether it sums many long runs of neighbouring elements, as a backward step does."""
    long = [member for member in group.members.values() if member.local > 1]
    all_sums = bool(long) and all(isinstance(m.value.op, p.Reduce) and m.local > WARP_STEP for m in long)
    return all_sums and group.split.least_columns == 1 and group.split.columns >= 32


class _Phase:
    """One kernel's worth of a step. Its program walks the tiles of columns that a grid would share out.

    With several `heads` it takes only its own head's columns, which lie in so many `rounds`.
    """

    def __init__(self, tile: Tile, step: Step, heads: int, rounds: int) -> None:
        self._heads, self._rounds = heads, rounds
        self.tile, self.step, self.group = tile, step, step.group
        self.body = Body(tile.addresses, step.reads)
        members = list(self.group.members.values())
        in_warps = _is_transposed_product(self.group)
        self.members = Members(tile, self.body, self.group, step.writes, walks_all=in_warps)
        self.walked = (WARP_STEP if in_warps else LOOP_STEP) if any(map(self.members.is_walked, members)) else 0
        blocks = [self.walked if self.members.is_walked(m) else power_of_two(m.local) for m in members]
        reduced = sum(block for block, m in zip(blocks, members, strict=True) if isinstance(m.value.op, p.Reduce))
        # Elementwise work keeps many values alive at once, where a product keeps only its weights.
        per_column = (max(reduced, *blocks) if reduced else 8 * max(blocks)) * self.group.element_bytes
        if in_warps and self.group.element_bytes == 8:  # its running sums would not fit beside the weights
            per_column *= 2
        most = max(power_of_two(LOOP_TILE_BYTES // per_column + 1) // 2, self.group.split.least_columns)
        self.columns = self.group.split.columns // heads
        self.block = min(power_of_two(self.columns), most)
        self.elements = self.block * max(blocks)
        if (
            self.group.split.columns > 1 and self.columns <= self.block
        ):  # these coordinates are defined once, before the loop over time
            self._define_columns(gpu.small(0))
        self.members.define_held()
        self._bound = dict(tile.addresses.bound)

    def _define_columns(self, first: Expression) -> None:
        coordinate = self.tile.coordinate(
            f"col_of_{self.columns}", first + lanes_along("col", self.block), mask_limit(self.columns)
        )
        if self._heads > 1:
            own, run = coordinate.index, self.columns // self._rounds
            within = own if self._rounds == 1 else own // run * (run * self._heads) + own % run
            index = self.tile.code.define("col", gpu.program_number(0) % self._heads * run + within)
            coordinate = Coordinate(index, coordinate.masks)
        self.tile.addresses.bind(column(self.group.split.columns), coordinate)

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
    """Each program runs every step of its own sequences, or of one head of them, and never meets another program.

    Phases pass values through memory, which stays in the cache; a barrier among the program's warps parts them.
    """
    assert step.recurrence is not None
    inner, tile = step.recurrence.plan, Tile(["row", "col", "k"])
    results, sequences = list(inner.outputs.values()), Sequences(tile, step)
    heads = step.recurrence.heads or Heads(1, (1,) * len(inner.steps))
    phases = [_Phase(tile, phase, heads.count, n) for phase, n in zip(inner.steps, heads.rounds, strict=True)]
    with sequences.time_steps(tuple(map(tile.addresses.buffer, results))) as time:
        for phase in phases:
            phase.emit(sequences.at(phase.body, time))
            tile.code.add(Barrier())
    walked = min((phase.walked for phase in phases if phase.walked), default=0)
    element_bytes = max(phase.group.element_bytes for phase in phases)
    held = max(phase.elements for phase in phases)
    geometry = Geometry(Form.LOOP, RUNNING, heads.count, 1, held, walked, element_bytes)
    return tile.kernel(name, results, ("ROWS", "STEP") if walked else ("ROWS",), geometry)
