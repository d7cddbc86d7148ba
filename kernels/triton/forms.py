"""The frame of a kernel. Each form says how programs find their work; `members` does the work."""

from __future__ import annotations

from collections.abc import Sequence

from brainc.kernels.kernel import PROGRAM_FIELDS, Buffer, Geometry, Kernel, Lengths
from brainc.kernels.triton.expressions import Expressions
from brainc.kernels.triton.lanes import BLOCK_NAMES, Coordinate, Lanes, Place, stored_in
from brainc.kernels.triton.members import Members, mask_limit
from brainc.kernels.triton.reductions import Team, merged
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Value
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.tiles import column, power_of_two


def assemble(name: str, lanes: Lanes, writes: Sequence[Value], blocks: tuple[str, ...], geometry: Geometry) -> Kernel:
    """Gives the body its signature: what it reads, what it writes, layouts and scratch, and block sizes."""
    buffers = [argument for argument in lanes.arguments if isinstance(argument, Buffer)]
    results = [Buffer(stored_in(value)) for value in writes]
    arguments = list(dict.fromkeys([*(x for x in buffers if x not in results), *results, *lanes.arguments]))
    parameters = [*(lanes.arguments[a] for a in arguments), *(f"{block}: tl.constexpr" for block in blocks)]
    signature = f"def {name}({', '.join(parameters)}):"
    if len(signature) > 120:
        signature = "\n".join([f"def {name}(", *(f"    {parameter}," for parameter in parameters), "):"])
    summary = "; ".join(
        f"{lanes.arguments[x].removesuffix('_ptr')}: {x.value.dtype}{list(x.value.shape)}"
        + ("" if x.value.axis is None else " per sequence" if x.value.axis == PER_SEQUENCE else " per sample")
        for x in results
    )
    function = "\n".join(["@triton.jit", signature, f'    """Writes {summary}."""', *lanes.source.lines, ""])
    return Kernel(name, function, tuple(arguments), blocks, geometry)


class Emitter:
    def __init__(self, step: Step) -> None:
        self.step, self.group = step, step.group
        group, form = step.group, step.group.form
        self.early = [member for member in group.members.values() if not member.late]
        self.late = [member for member in group.members.values() if member.late]
        self.shared = [member for member in self.early if member.merged]
        present = {
            "seq": form in (Form.SEQUENCES, Form.WHERE, Form.SCAN),
            "row": group.axis is not None,
            "col": group.split.columns > 1,
            "k": any(member.local > 1 for member in group.members.values()),
        }
        self.lanes = Lanes([axis for axis, there in present.items() if there] or ["col"])
        self.source = self.lanes.source
        self.expressions = Expressions(self.lanes, step.reads, group.members)
        self.index_type = ".to(tl.int64)" if step.is_wide else ""
        self.members = Members(self.expressions, group, step.writes, self.index_type)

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
        group = self.group
        walked = [m.local for m in group.members.values() if self.members.is_walked(m)]
        held = [power_of_two(m.local) for m in group.members.values() if not self.members.is_walked(m)]
        used = ("seq" in self.lanes.axes, "row" in self.lanes.axes, group.split.columns > 1, bool(walked))
        blocks = tuple(block for block, there in zip(BLOCK_NAMES, used, strict=True) if there)
        buffers = [a.value for a in self.lanes.arguments if isinstance(a, Buffer) and a.value.dtype.is_real]
        geometry = Geometry(
            group.form,
            group.axis,
            group.split.columns,
            group.split.least_columns,
            held=max(held, default=1),
            walked=min(walked, default=0),
            element_bytes=max(buffers, key=lambda v: v.type.size).dtype.bytes if buffers else 4,
            searches=any(isinstance(value.op, p.Search) for value in group.members),
        )
        return assemble(name, self.lanes, self.step.writes, blocks, geometry)

    @property
    def axis(self) -> Axis:
        assert self.group.axis is not None
        return self.group.axis

    def _program(self) -> tuple[str, str]:
        """Defines the columns. Gives the program's number, and its number apart from its tile of columns."""
        program = self.source.assign("program", "tl.program_id(0)")
        columns = self.group.split.columns
        if columns == 1:
            return program, program
        tiles = self.source.assign("col_tiles", f"({columns} + COLS - 1) // COLS")
        first = f"({program} % {tiles}){self.index_type} * COLS"
        coordinate = self.lanes.coordinate(
            "col", f"{first} + {self.lanes.arange('col', 'COLS')}", "col", "COLS", mask_limit(columns)
        )
        self.lanes.bind(column(columns), coordinate)
        return program, f"{program} // {tiles}"

    def _count(self, axis: Axis) -> str:
        prefix = "n_sequences" if axis == PER_SEQUENCE else "n_rows"
        return self.source.assign(prefix, f"tl.load({self.lanes.table(axis, 'count')})")

    def _rows(self, first: str, limit: str) -> Coordinate:
        return self.lanes.coordinate(
            "row", f"{first} + {self.lanes.arange('row', 'ROWS')}.to(tl.int64)", "row", "ROWS", limit
        )

    def _tile_of_rows(self) -> tuple[str, Coordinate | None]:
        program, tile = self._program()
        self.members.define_held()
        if self.group.axis is None:
            return program, None
        first = f"({tile})" if tile != program else tile
        return program, self._rows(f"{first}.to(tl.int64) * ROWS", self._count(self.axis))

    def _tiles(self) -> None:
        self.members.emit(self.early, self._tile_of_rows()[1])

    def _team_along_grid(self, program: str) -> Team:
        part, parts = self.source.assign("part", "tl.program_id(1)"), self.source.assign("parts", "tl.num_programs(1)")
        return Team(part, parts, f"2 * {program} * {parts}")

    def _conclude(self, axis: str, team: Team, row: Coordinate | None) -> None:
        accumulators = [self.members.accumulators[member.value] for member in self.shared]
        for accumulator in accumulators:
            accumulator.collapse(axis)
        with merged(self.expressions, accumulators, team):
            for member in self.shared:
                self.members.finish(member, row)
            self.members.emit(self.late, row)

    def _long_rows(self) -> None:
        program, row = self._tile_of_rows()
        team = self._team_along_grid(program)
        for member in self.shared:
            self.members.start(member, row.extent if row else frozenset())
        self.members.walk(self.early, row, f"{team.part}{self.index_type} * STEP", f"{team.parts} * STEP")
        self._conclude("k", team, row)

    def _batch(self) -> None:
        team = self._team_along_grid(self._program()[0])
        self.members.define_held()
        count, start = self._count(self.axis), self.source.name("row_start")
        for member in self.shared:
            self.members.start(member, frozenset([("row", "ROWS")]))
        with self.expressions.scope(f"for {start} in range({team.part} * ROWS, {count}, {team.parts} * ROWS)"):
            self.members.emit(self.early, self._rows(start, count))
        self._conclude("row", team, None)

    def _bounds(self, seq: Coordinate) -> tuple[str, str]:
        offsets = self.lanes.table(self.axis, "offsets")
        return self.lanes.load(f"{offsets} + {seq.text}", [seq]), self.lanes.load(f"{offsets} + {seq.text} + 1", [seq])

    def _steps(self, start: str, end: str) -> tuple[str, str]:
        """The header of a loop along sequences, and the first row of each turn."""
        step = self.source.name("step")
        return f"for {step} in range(0, tl.max({end} - {start}), ROWS)", f"{start} + {step}"

    def _rows_of(self, seq: Coordinate, first: str, end: str) -> Coordinate:
        row = self._rows(first, end)
        row = Coordinate(row.text, row.extent | seq.extent, row.masks)
        self.expressions.know_sequence(self.axis, row, seq)
        return row

    def _sequences(self) -> None:
        source = self.source
        program, share = self._program()
        self.members.define_held()
        entry = source.assign("entry", f"{self.lanes.table(self.axis, 'programs')} + {share} * {len(PROGRAM_FIELDS)}")
        fields = [source.assign(name, f"tl.load({entry} + {i})") for i, name in enumerate(PROGRAM_FIELDS)]
        first_seq, end_seq, first_row, end_row, part, parts = fields
        if share == program:
            first_slot = f"2 * ({program} - {part})"
        else:  # each tile of columns has a stretch of the scratch to itself
            tiles = share.split()[-1]
            first_slot = f"2 * ({program} % {tiles} * (tl.num_programs(0) // {tiles}) + {share} - {part})"
        seq_start = source.name("seq_start")
        with self.expressions.scope(f"for {seq_start} in range({first_seq}, {end_seq}, SEQS)"):
            arange = f"{seq_start} + {self.lanes.arange('seq', 'SEQS')}.to(tl.int64)"
            seq = self.lanes.coordinate("seq", arange, "seq", "SEQS", end_seq)
            low, high = self._bounds(seq)
            start = source.assign("start", f"tl.maximum({low}, {first_row})")
            end = source.assign("end", f"tl.minimum({high}, {end_row})")
            for member in self.shared:
                self.members.start(member, seq.extent | {("row", "ROWS")})
            header, first = self._steps(start, end)
            with self.expressions.scope(header):
                self.members.emit(self.early, self._rows_of(seq, first, end))
            self._conclude("row", Team(part, parts, first_slot), seq)

    def _whole_sequences(self, tile: str) -> tuple[Coordinate, str, str]:
        arange = f"{tile}.to(tl.int64) * SEQS + {self.lanes.arange('seq', 'SEQS')}"
        seq = self.lanes.coordinate("seq", arange, "seq", "SEQS", self._count(PER_SEQUENCE))
        low, high = self._bounds(seq)
        return seq, self.source.assign("start", low), self.source.assign("end", high)

    def _where(self) -> None:
        source, lanes, value = self.source, self.lanes, self.early[0].value
        assert isinstance(value.op, p.Compact)
        seq, start, end = self._whole_sequences("tl.program_id(0)")
        lane = source.assign("lane", lanes.arange("row", "ROWS"))
        total = source.assign("total", "tl.zeros([SEQS, 1], tl.float64)")
        emitted = source.assign("emitted", "tl.zeros([SEQS, 1], tl.int64)")
        header, first = self._steps(start, end)
        with self.expressions.scope(header):
            row = self._rows_of(seq, first, end)
            place, live = Place(row, ()), row.masks[0]
            weight = self.expressions.value(value.inputs[0], place).text
            self.expressions.quote(value)
            terms = source.assign("terms", f"tl.where({live}, {weight}.to(tl.float64), 0)")
            sums = source.assign("sums", f"tl.cumsum(tl.where({lane} == 0, {total} + {terms}, {terms}), 1)")
            due = source.assign("due", f"tl.ceil({sums} * tl.full([], {1 - value.op.epsilon!r}, tl.float64))")
            due = source.assign("due", f"tl.where({due} > 0, tl.minimum({due}, {p.COMPACT_CEILING}.0), 0).to(tl.int64)")
            source.line("# a negative weight takes back nothing that has been emitted")
            counts = source.assign("counts", f"larger(tl.associative_scan({due}, 1, larger), {emitted})")
            lanes.write("store", lanes.address(value, place)[0], row.extent, counts, [row])
            source.line(f"{total} = tl.sum(tl.where({lane} == ROWS - 1, {sums}, 0), 1, keep_dims=True)")
            source.line(f"{emitted} = tl.max({counts}, 1, keep_dims=True)")
        lanes.write("store", f"{lanes.argument(Lengths(), 'lengths')} + {seq.text}", seq.extent, emitted, [seq])
