"""The two kernels that run a whole recurrence: the parallel scan, and the persistent kernel."""

from __future__ import annotations

from dataclasses import replace

from brainc.kernels.kernel import Geometry, Kernel
from brainc.kernels.triton.expressions import Block, Expressions
from brainc.kernels.triton.forms import Emitter, assemble
from brainc.kernels.triton.functions import triton_type
from brainc.kernels.triton.lanes import Coordinate, Lanes, Place, extent_of
from brainc.kernels.triton.members import Members, mask_limit
from brainc.kernels.triton.shapes import LOOP_STEP, LOOP_TILE_BYTES
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, RUNNING, DType, Value, depending_on, in_order
from brainc.lowering.ir.indices import unflatten
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.tiles import column, power_of_two
from brainc.lowering.sequences import axis_of


class ScanEmitter(Emitter):
    def emit(self) -> None:
        source, lanes, member = self.source, self.lanes, self.early[0]
        value = member.value
        assert isinstance(value.op, p.Scan)
        tile = self._program()[1]
        seq, start, end = self._whole_sequences(f"({tile})")
        columns = extent_of(lanes.coordinates(None, member.offset))
        state = source.assign("state", f"tl.zeros({lanes.shape(seq.extent | columns)}, {triton_type(value.dtype)})")
        lane, step = source.assign("lane", lanes.arange("row", "ROWS")), source.name("step")
        with self.expressions.scope(f"for {step} in range(0, tl.max({end} - {start}), ROWS)"):
            time = source.assign("time", f"{step} + {lane}")
            name = source.assign("row", f"{end} - 1 - {time}" if value.op.backwards else f"{start} + {time}")
            live = source.assign("row_ok", f"{time} < {end} - {start}")
            row = Coordinate(name, seq.extent | {("row", "ROWS")}, (live,))
            self.expressions.know_sequence(self.axis, row, seq)
            place = Place(row, unflatten(member.offset, value.shape))
            extent = extent_of(lanes.at(place))
            terms = [self.expressions.spanning(self.expressions.value(x, place), extent) for x in value.inputs]
            self.expressions.quote(value)
            # Spare lanes come after every real step, so whatever they hold reaches no result.
            follow = "follow_or_drop" if value.op.chooses else "follow"
            slope, offset = source.name("slope"), source.name("offset")
            source.line(f"{slope}, {offset} = tl.associative_scan(({', '.join(terms)}), 1, {follow})")
            y = self.expressions.define(value, f"{follow}({slope}, {state}, {slope}, {offset})[1]", extent)
            address, coordinates = lanes.address(value, place)
            lanes.write("store", address, extent, y.text, coordinates)
            source.line(f"{state} = tl.sum(tl.where({lane} == ROWS - 1, {y.text}, 0), 1, keep_dims=True)")


class _Phase:
    """One kernel's worth of a step. Its program walks the tiles of columns that a grid would share out."""

    def __init__(self, lanes: Lanes, step: Step) -> None:
        self.lanes, self.step, self.group = lanes, step, step.group
        self.expressions = Expressions(lanes, step.reads, self.group.members)
        members = list(self.group.members.values())
        self.members = Members(self.expressions, self.group, step.writes, "")
        blocks = [LOOP_STEP if self.members.is_walked(m) else power_of_two(m.local) for m in members]
        self.walks = any(map(self.members.is_walked, members))
        reduced = sum(block for block, m in zip(blocks, members, strict=True) if isinstance(m.value.op, p.Reduce))
        # Elementwise work keeps many values alive at once, where a product keeps only its weights.
        per_column = (max(reduced, *blocks) if reduced else 8 * max(blocks)) * self.group.element_bytes
        most = max(power_of_two(LOOP_TILE_BYTES // per_column + 1) // 2, self.group.split.least_columns)
        self.columns = self.group.split.columns
        self.block = min(power_of_two(self.columns), most)
        self.elements = self.block * max(blocks)

    def _define_columns(self, first: str) -> None:
        size = str(self.block)
        coordinate = self.lanes.coordinate(
            "col", first + self.lanes.arange("col", size), "col", size, mask_limit(self.columns)
        )
        self.lanes.bind(column(self.columns), coordinate)

    def prepare(self, keep_weights: bool) -> None:
        """Defines, before the loop over time, the coordinates that do not change in it."""
        if 1 < self.columns <= self.block:
            self._define_columns("")
        self.members.define_held()
        self._bindings = self.lanes.bindings()
        if keep_weights and self.columns <= self.block and not self.walks:
            self.expressions.hoist_weights(self._bindings.values())

    def emit(self, row: Coordinate) -> None:
        for expr, coordinate in self._bindings.items():
            self.lanes.bind(expr, coordinate)
        members = list(self.group.members.values())
        if self.columns <= self.block:
            self.members.emit(members, row)
            return
        start = self.lanes.source.name("col_start")
        with self.expressions.scope(f"for {start} in range(0, {self.columns}, {self.block})"):
            self._define_columns(f"{start} + ")
            self.members.emit(members, row)


def persistent_kernel(step: Step, name: str) -> Kernel:
    """Each program runs every step of its own sequences, and never meets another program.

    Phases pass values through memory, which stays in the cache; a barrier among the program's warps parts them.
    """
    assert step.recurrence is not None
    inner, axis = step.recurrence.plan, axis_of(step.writes[0])
    lanes = Lanes(["row", "col", "k"])
    source = lanes.source
    phases = [_Phase(lanes, phase) for phase in inner.steps]
    count = source.assign("n_sequences", f"tl.load({lanes.table(PER_SEQUENCE, 'count')})")
    arange = f"tl.program_id(0).to(tl.int64) * ROWS + {lanes.arange('row', 'ROWS')}"
    lane = lanes.coordinate("lane", arange, "row", "ROWS", count)
    invariants = _invariants(list(inner.outputs.values()))
    before = Expressions(lanes, (), ())
    known = {value: before.value(value, Place(lane, ())) for value in invariants}
    sequence = next(block for value, block in known.items() if value.op == p.Table("order"))
    bounds = (lanes.load(f"{lanes.table(axis, 'offsets')} + {sequence.text}{i}", [lane]) for i in (" + 1", ""))
    length = source.assign("length", " - ".join(bounds))
    weights = sum(x.type.row_bytes for x in inner.inputs.values() if x.axis is None and x.type.size > 1024)
    for phase in phases:
        phase.prepare(keep_weights=weights <= LOOP_TILE_BYTES)
    source.mark_preamble()
    time = source.name("time")
    with source.block(f"for {time} in range(0, tl.max({length}))"):
        row = replace(lane, masks=(source.assign("running", f"{length} > {time}"),))
        now = Block(source.assign("now", f"tl.cast({time}, tl.int64)"))
        for phase in phases:
            for value in phase.step.values:
                if value in known or value.op == p.Table("time"):
                    phase.expressions.remember(value, Place(row, ()), known.get(value, now))
            phase.emit(row)
            source.line("tl.debug_barrier()")
    walked = LOOP_STEP if any(phase.walks for phase in phases) else 0
    element_bytes = max(phase.group.element_bytes for phase in phases)
    geometry = Geometry(Form.LOOP, RUNNING, 1, 1, max(phase.elements for phase in phases), walked, element_bytes)
    return assemble(name, lanes, list(inner.outputs.values()), ("ROWS", "STEP")[: 1 + bool(walked)], geometry)


def _invariants(outputs: list[Value]) -> list[Value]:
    """The indices that a program needs at every step, and that are the same at each: its sequences' bounds."""
    values = in_order(outputs)
    changing = depending_on(values, lambda v: isinstance(v.op, p.Input) or v.op == p.Table("time"))
    return [
        v for v in values if v not in changing and v.type == replace(v.type, shape=(), dtype=DType.INDEX, axis=RUNNING)
    ]
