"""The frame of a kernel. Each form says how programs find their work; `members` does the work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.statements import Comment
from brainc.kernels.kernel import PROGRAM_FIELDS, Buffer, Lengths
from brainc.kernels.triton.kernel import BLOCK_NAMES, Geometry, Kernel
from brainc.kernels.triton.members import Members
from brainc.kernels.triton.reductions import Team, merged
from brainc.kernels.triton.tile import COLS, ROWS, SEQS, STEP, Tile, lanes_along, mask_limit
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.tiles import column, power_of_two

_ROW_LANES = lanes_along("row", "ROWS")


class Program(NamedTuple):
    """Where a program stands in the grid's first dimension, along which tiles of columns vary fastest."""

    number: Expression
    column_tiles: Expression

    @property
    def share(self) -> Expression:
        """Its number among those that have its columns."""
        return self.number // self.column_tiles


class Emitter:
    """Makes the kernel of one step that is not a loop."""

    def __init__(self, step: Step) -> None:
        self.step, self.group = step, step.group
        group, form = step.group, step.group.form
        self.early = [member for member in group.members.values() if not member.late]
        self.late = [member for member in group.members.values() if member.late]
        self.shared = [member for member in self.early if member.merged]
        present = {
            "seq": form in (Form.SEQUENCES, Form.WHERE, Form.SCAN, Form.CHUNKS),
            "row": group.axis is not None and form not in (Form.SCAN, Form.CHUNKS),
            "col": group.split.columns > 1,
            "k": any(member.local > 1 for member in group.members.values()),
        }
        self.tile = Tile([axis for axis, there in present.items() if there], wide=step.is_wide)
        self.code, self.addresses = self.tile.code, self.tile.addresses
        self.addresses.overwritten = step.overwrites
        self.body = Body(self.addresses, step.reads)
        self.members = Members(self.tile, self.body, group, step.writes)

    def emit(self) -> None:
        forms = {
            Form.TILES: self._tiles,
            Form.LONG: self._long_rows,
            Form.BATCH: self._batch,
            Form.SEQUENCES: self._sequences,
            Form.WHERE: self._where,
        }
        forms[self.group.form]()

    def kernel(self, name: str) -> Kernel:
        self.emit()
        group, axes = self.group, self.tile.axes
        walked = [m.local for m in group.members.values() if self.members.is_walked(m)]
        held = [power_of_two(m.local) for m in group.members.values() if not self.members.is_walked(m)]
        used = ("seq" in axes, "row" in axes, "col" in axes, bool(walked))
        blocks = tuple(block for block, there in zip(BLOCK_NAMES, used, strict=True) if there)
        buffers = [a.value for a in self.code.pointers if isinstance(a, Buffer) and a.value.dtype.is_real]
        geometry = Geometry(
            group.form,
            group.axis,
            group.split.columns,
            group.split.least_columns,
            held=max(held, default=1),
            walked=min(walked, default=0),
            element_bytes=max(buffers, key=lambda v: v.type.size).dtype.bytes if buffers else 4,
            searches=any(isinstance(value.op, p.Search) for value in group.members),
            running=sum(len(self.members.accumulators[member.value].names) for member in self.shared),
        )
        return self.tile.kernel(name, self.step.writes, blocks, geometry)

    @property
    def axis(self) -> Axis:
        assert self.group.axis is not None
        return self.group.axis

    def _program(self) -> Program:
        """Also defines the columns."""
        number, columns = self.code.define("program", gpu.program_number(0)), self.group.split.columns
        if columns == 1:
            return Program(number, gpu.small(1))
        tiles = self.code.define("col_tiles", (self.tile.index(columns) + COLS - 1) // COLS)
        index = number % tiles * COLS + lanes_along("col", "COLS")
        self.addresses.bind(column(columns), self.tile.coordinate("col", index, mask_limit(columns)))
        return Program(number, tiles)

    def _tile_of_rows(self) -> tuple[Program, Coordinate | None]:
        program = self._program()
        self.members.define_held()
        if self.group.axis is None:
            return program, None
        index = e.cast(program.share, DType.INDEX) * ROWS + _ROW_LANES
        return program, self.tile.coordinate("row", index, self.tile.count(self.axis))

    def _tiles(self) -> None:
        self.members.emit(self.early, self._tile_of_rows()[1])

    def _team_along_grid(self, program: Program) -> Team:
        part, parts = self.code.define("part", gpu.program_number(1)), self.code.define("parts", gpu.program_count(1))
        return Team(part, parts, 2 * program.number * parts)

    def _conclude(self, axis: str, team: Team, row: Coordinate | None) -> None:
        accumulators = [self.members.accumulators[member.value] for member in self.shared]
        for accumulator in accumulators:
            accumulator.collapse(axis, mutable=True)
        with merged(self.tile, accumulators, team), self.body.scope():
            for member in self.shared:
                self.members.finish(member, row)
            self.members.emit(self.late, row)

    def _long_rows(self) -> None:
        program, row = self._tile_of_rows()
        team = self._team_along_grid(program)
        for member in self.shared:
            self.members.start(member, row.index.lanes if row else e.SCALAR)
        self.members.walk(self.early, row, e.cast(team.part, self.tile.index_type) * STEP, team.parts * STEP)
        self._conclude("k", team, row)

    def _batch(self) -> None:
        team = self._team_along_grid(self._program())
        self.members.define_held()
        count = self.tile.count(self.axis)
        for member in self.shared:
            self.members.start(member, _ROW_LANES.lanes)
        with self.code.loop("row_start", team.part * ROWS, count, team.parts * ROWS) as start, self.body.scope():
            self.members.emit(self.early, self.tile.coordinate("row", start + e.lane_numbers("row", "ROWS"), count))
        self._conclude("row", team, None)

    @contextmanager
    def _steps(self, start: Expression, end: Expression) -> Iterator[Expression]:
        """A loop along sequences, with a block of steps in each turn. Gives the number of the first of them."""
        with self.code.loop("step", 0, e.largest_lane(end - start), ROWS) as step, self.body.scope():
            yield step

    def _rows_of(self, seq: Coordinate, index: Expression, end: Expression) -> Coordinate:
        row = self.tile.coordinate("row", index, end)
        self.body.know_sequence(self.axis, row, seq)
        return row

    def _sequences(self) -> None:
        code, program = self.code, self._program()
        self.members.define_held()
        table = self.addresses.table(self.axis, "programs")
        record = code.define("record", program.share * len(PROGRAM_FIELDS))
        fields = [code.define(name, e.load(table, record + i)) for i, name in enumerate(PROGRAM_FIELDS)]
        first_seq, end_seq, first_row, end_row, part, parts = fields
        place = program.share
        if self.group.split.columns > 1:  # each tile of columns has a stretch of the scratch to itself
            place = program.number % program.column_tiles * (gpu.program_count(0) // program.column_tiles) + place
        with code.loop("seq_start", first_seq, end_seq, SEQS) as seq_start, self.body.scope():
            seq = self.tile.coordinate("seq", seq_start + e.lane_numbers("seq", "SEQS"), end_seq)
            start, end = self.tile.bounds(self.axis, seq)
            start, end = code.define("start", e.larger(start, first_row)), code.define("end", e.smaller(end, end_row))
            for member in self.shared:
                self.members.start(member, seq.index.lanes | _ROW_LANES.lanes)
            with self._steps(start, end) as step:
                self.members.emit(self.early, self._rows_of(seq, start + step + _ROW_LANES, end))
            self._conclude("row", Team(part, parts, 2 * (place - part)), seq)

    def _where(self) -> None:
        code, value = self.code, self.early[0].value
        assert isinstance(value.op, p.Compact)
        index = e.cast(gpu.program_number(0), DType.INDEX) * SEQS + lanes_along("seq", "SEQS")
        seq = self.tile.coordinate("seq", index, self.tile.count(PER_SEQUENCE))
        start, end = self.tile.bounds(self.axis, seq)
        lane = code.define("lane", _ROW_LANES)
        total = code.mutable("total", e.broadcast(e.number(0, DType.DOUBLE), seq.index.lanes))
        emitted = code.mutable("emitted", e.broadcast(e.number(0), seq.index.lanes))
        with self._steps(start, end) as step:
            row = self._rows_of(seq, start + step + lane, end)
            weight = e.cast(self.body.value(value.inputs[0], Position(row, ())), DType.DOUBLE)
            terms = code.define("terms", e.where(row.masks[0], weight, 0), value.origin)
            terms = e.where(e.equal(lane, 0), total + terms, terms)
            sums = code.define("sums", gpu.scan("add", "row", terms), value.origin)
            least = e.larger(sums * (1 - value.op.epsilon), sums - p.COMPACT_SLACK)
            due = code.define("due", e.call("ceil", least), value.origin)
            due = e.cast(e.where(due > 0, e.smaller(due, p.COMPACT_CEILING), 0), DType.INDEX)
            due = code.define("due", due, value.origin)
            code.add(Comment("a negative weight takes back nothing that has been emitted"))
            counts = code.define("counts", e.larger(gpu.scan("maximum", "row", due), emitted))
            self.body.store(value, Position(row, ()), counts)
            code.assign(total, gpu.reduction("add", "row", e.where(e.equal(lane, ROWS - 1), sums, 0)))
            code.assign(emitted, gpu.reduction("maximum", "row", counts))
        code.store(code.pointer(Lengths(), "lengths"), seq.index, emitted, seq.masks[0])
