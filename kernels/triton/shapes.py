"""Launch shapes, by rule: block sizes from a kernel's geometry, and grids from the number of rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from brainc.kernels.triton.kernel import Geometry, Kernel, PairSizes
from brainc.lowering.ir.graph import RUNNING
from brainc.lowering.schedule.chunks import LEAST_SLOT, most_slots
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.target import GPU, TILE_SEQUENCES
from brainc.lowering.schedule.tiles import power_of_two

PROCESSORS = 132  # an H100's
REGISTERS = 65536  # of one processor
RESIDENT_WARPS = 32  # on one processor, among which a reduction is shared if their registers fit
BLOCK_WARPS = 16  # on one processor, of a loop over a matrix state, whose threads take about 128 registers
BYTES_PER_THREAD = 32  # two 128-bit loads of each operand in flight
LOOP_TILE_BYTES = GPU.loop_weight_bytes  # of weights, that a persistent kernel holds at a time
INTERPRETER_TILE = 2**18  # its cost follows the number of operations, hardly their size
TURN_BYTES = 24 * 1024  # that one turn of a product's loop loads; three turns fit the shared memory of sm_80 and later
LEAST_TURNS = 4  # of a loop over pairs, for each program that shares it
_SCANS = (Form.SCAN, Form.CHUNKS)
SHARED_BY_GRID = (Form.BATCH, Form.LONG)  # the forms whose grids follow a shape's `programs`
BY_SEQUENCE = (Form.SEQUENCES, Form.WHERE, Form.SCAN)


@dataclass(frozen=True)
class LaunchShape:
    """The sizes of a tile along its axes, and the threads that hold it."""

    SEQS: int = 1
    ROWS: int = 1
    COLS: int = 1
    STEP: int = 1
    PARTS: int = 1  # into which warps divide a product's depth
    STAGES: int = 1  # turns of a product's loop whose loads are under way together
    PRECISION: str = "tf32x3"  # of a product of floats: three passes through the tensor cores give a float's accuracy
    warps: int = 4
    programs: int = 1  # a shared reduction is split until the grid has about this many

    def blocks(self, kernel: Kernel) -> dict[str, int | str]:
        return {name: getattr(self, name) for name in kernel.blocks}

    def elements(self, tile: tuple[str, ...]) -> int:
        return math.prod(int(size) if size.isdigit() else getattr(self, size) for size in tile)


def divided_up(n: int, by: int) -> int:
    return (n + by - 1) // by


def _columns(extent: int, most: int) -> int:
    """The widest block that leaves at most an eighth of its lanes spare, unless that would be very narrow."""
    block = min(power_of_two(extent), max(most, 1))
    while block > 32 and divided_up(extent, block) * block > extent * 9 // 8:
        block //= 2
    return block


def _fill(geometry: Geometry, tile: int, most_columns: int) -> LaunchShape:
    """Spends a tile's elements on the local part first, then on columns, then on rows."""
    step = min(power_of_two(geometry.walked), tile // geometry.least_columns)
    local = max(step, geometry.held)
    columns = _columns(geometry.columns, max(min(tile // local, most_columns), geometry.least_columns))
    rows = max(tile // (local * columns), 1) if geometry.axis else 1
    return LaunchShape(ROWS=rows, COLS=columns, STEP=step)


def _cell_shape(geometry: Geometry) -> LaunchShape:
    """The tensor cores' least tile, unless that gives more programs than processors. It is bound by its loads."""
    columns = min(max(power_of_two(divided_up(geometry.columns, PROCESSORS)), 8), 32)
    shape = LaunchShape(ROWS=TILE_SEQUENCES, COLS=columns, STEP=16, PARTS=4)
    operands, matrices = geometry.factors

    def turn_bytes(shape: LaunchShape) -> int:
        return shape.PARTS * shape.STEP * (operands * shape.ROWS + matrices * shape.COLS) * geometry.element_bytes

    while 2 * turn_bytes(shape) <= TURN_BYTES and geometry.walked >= 4 * shape.PARTS * shape.STEP:
        shape = replace(shape, STEP=2 * shape.STEP)
    return replace(shape, STAGES=max(min(3 * TURN_BYTES // turn_bytes(shape), 3), 1))


def _pairs_shape(geometry: Geometry, scale: float) -> LaunchShape:
    """Of the general frame. In a loop's step there are few rows, so each gets a program."""
    pairs = min(max(int(scale * 8192) // (geometry.held * geometry.element_bytes), 1), 512)
    rows = 1 if geometry.axis == RUNNING else min(max(pairs // 4, 1), 32)
    warps = 8 if geometry.held * geometry.element_bytes > 8192 else 4
    return LaunchShape(ROWS=rows, STEP=min(pairs // rows, 128), warps=warps, programs=4 * PROCESSORS)


def _pair_tiles_shape(geometry: Geometry, sizes: PairSizes, scale: float) -> LaunchShape:
    """A warp takes 16 or 32 whole rows, so that its scores stay in its registers from one product to the next."""
    rows, warps = 64, 4
    if geometry.element_bytes > 2:
        step, stages = 32 if sizes.sums <= 64 and geometry.element_bytes == 4 and sizes.dots < 2 else 16, 2
    else:
        step, stages = 32 if sizes.sums >= 128 and sizes.dots > 1 else 64, 3
        if max(sizes.depth, sizes.sums // max(sizes.dots, 1)) >= 128 and scale >= 1:
            rows, warps = 128, 8
        elif sizes.dots < 2 and scale >= 1:
            rows = 128
    return LaunchShape(ROWS=rows, STEP=step * max(int(scale), 1), STAGES=stages, warps=warps, programs=2 * PROCESSORS)


def leaner(geometry: Geometry, shape: LaunchShape, *, in_memory: bool) -> LaunchShape | None:
    """One with the same grid that needs fewer registers, or less shared memory; None if there is none."""
    if not geometry.pairs or not geometry.pairs.is_tiled:
        return None
    fewest_stages = 2 if shape.STEP > 16 else 1
    if in_memory and fewest_stages < shape.STAGES:
        return replace(shape, STAGES=shape.STAGES - 1)
    return replace(shape, STEP=shape.STEP // 2) if shape.STEP > 16 else None


def gpu_shape(geometry: Geometry, scale: float = 1) -> LaunchShape:
    """`scale` varies the size of the tile, for tuning."""
    form, per_thread = geometry.form, min(BYTES_PER_THREAD // geometry.element_bytes, 8 if geometry.held > 1 else 16)
    per_thread = 1 if geometry.searches else per_thread
    if form is Form.WHERE:  # doubles are added strictly in order: a tree would round some sums differently
        return LaunchShape(SEQS=128) if geometry.element_bytes == 8 else LaunchShape(SEQS=4, ROWS=128)
    if form is Form.CELL:
        return _cell_shape(geometry)
    if sizes := geometry.pairs:
        return _pair_tiles_shape(geometry, sizes, scale) if sizes.is_tiled else _pairs_shape(geometry, scale)
    if geometry.warps:
        return LaunchShape(warps=geometry.warps)
    if form is Form.LOOP:  # one sequence a program: a step's latency is what counts, and sequences are few
        rows = max(int(scale), 1)
        return LaunchShape(ROWS=rows, STEP=geometry.walked, warps=8 if geometry.held * rows > 2048 else 4)
    if form in _SCANS:  # one 128-bit load of each operand for each thread and step
        warps = max(int(scale), 1)
        tile = warps * 32 * 16 // geometry.element_bytes
        columns = _columns(geometry.columns, tile)
        return LaunchShape(SEQS=min(tile // columns, 32 * warps), COLS=columns, warps=warps)
    warps = 8 if geometry.walked or form is Form.BATCH else 4
    tile = int(warps * 32 * per_thread * scale)
    shape = _fill(geometry, tile, 128 if form in (Form.BATCH, Form.SEQUENCES) else tile)
    if form is Form.SEQUENCES and shape.ROWS > 64:
        shape = replace(shape, SEQS=min(shape.ROWS // 64, 4), ROWS=64)
    elements = shape.SEQS * shape.ROWS * shape.COLS * max(shape.STEP, geometry.held)
    warps = min(max(int(elements / (32 * per_thread * scale)), 1), 16)
    if form is Form.SEQUENCES and geometry.running > 3:  # narrow samples: fewer rows for a thread to keep all that for
        warps = max(warps, min(shape.SEQS * shape.ROWS // 64, 8))
    return replace(shape, warps=warps, programs=PROCESSORS * RESIDENT_WARPS // warps)


def fitted(shape: LaunchShape, registers: int, processors: int) -> LaunchShape:
    """Shares a reduction among only as many programs as run at once, since any more would run on an idle GPU."""
    per_warp = divided_up(max(registers, 1), 8) * 8 * 32
    resident = max(min(REGISTERS // 4 // per_warp * 4, RESIDENT_WARPS) // shape.warps, 1)  # in four banks
    fullness = shape.programs * shape.warps / (PROCESSORS * RESIDENT_WARPS)  # 1, unless tuning chose otherwise
    return replace(shape, programs=max(int(fullness * resident * processors), 1))


def interpreter_shape(geometry: Geometry, rows: int, sequences: int) -> LaunchShape:
    """Nothing is compiled here, so blocks can follow the data."""
    if geometry.form is Form.ALGORITHM:
        return gpu_shape(geometry)
    if geometry.form is Form.LOOP:
        return LaunchShape(ROWS=min(max(2**20 // geometry.held, 1), power_of_two(rows)), STEP=geometry.walked)
    if geometry.form is Form.CELL:
        columns, depth = (min(power_of_two(n), 512) for n in (geometry.columns, geometry.walked))
        return LaunchShape(ROWS=min(power_of_two(rows), 512), COLS=columns, STEP=depth)
    if geometry.pairs:
        step = 256 if geometry.pairs.is_tiled else max(min(INTERPRETER_TILE // (16 * geometry.held), 32), 1)
        return LaunchShape(
            ROWS=min(power_of_two(rows), 256, max(INTERPRETER_TILE // (step * geometry.held), 1)), STEP=step
        )
    shape = _fill(geometry, INTERPRETER_TILE, INTERPRETER_TILE)
    if geometry.form in _SCANS:
        chunks = power_of_two(sequences + _slots(geometry, rows))
        return LaunchShape(SEQS=min(shape.ROWS, chunks), COLS=shape.COLS)
    if geometry.form not in BY_SEQUENCE:
        return replace(shape, ROWS=min(shape.ROWS, power_of_two(rows)), programs=2)
    steps = min(shape.ROWS, power_of_two(rows // max(sequences, 1) * 2))
    return replace(shape, SEQS=min(shape.ROWS // steps, power_of_two(sequences)), ROWS=steps)


def _slots(geometry: Geometry, rows: int) -> int:
    """Of a scan: the most that so many rows fill."""
    return min(most_slots(geometry.columns), divided_up(rows, LEAST_SLOT))


def grid(geometry: Geometry, shape: LaunchShape, units: int, rows: int) -> tuple[int, int, int]:
    """`units` counts rows; or for a scan sequences, and for a sequence reduction the rows of its programs table.

    For a pass over pairs, `rows` counts the partners.
    Whatever grows with the data is on the first axis, the only one that may exceed 65,535.
    """
    if geometry.takes_blocks:  # no more programs than run at once, since each has a tape
        return min(units * geometry.columns, PROCESSORS * BLOCK_WARPS // geometry.warps), 1, 1
    column_tiles = divided_up(geometry.columns, shape.COLS)
    match geometry.form:
        case Form.WHERE:
            return divided_up(units, shape.SEQS), 1, 1
        case Form.SCAN | Form.CHUNKS:
            chunks = _slots(geometry, rows) + (units if geometry.form is Form.SCAN else 0)
            return divided_up(chunks, shape.SEQS) * column_tiles, 1, 1
        case Form.SEQUENCES:
            return units * column_tiles, 1, 1
        case Form.BATCH:
            return column_tiles, max(min(shape.programs // column_tiles, units // (2 * shape.ROWS)), 1), 1
    tiles = divided_up(units, shape.ROWS) * column_tiles
    if (
        geometry.pairs and geometry.pairs.has_teams
    ):  # few rows with many partners, as in a stream, would leave the GPU idle
        return tiles, max(min(shape.programs // max(tiles, 1), rows // (LEAST_TURNS * shape.STEP)), 1), 1
    if geometry.form is Form.LONG:
        return tiles, max(min(divided_up(shape.programs, max(tiles, 1)), geometry.walked // (2 * shape.STEP)), 1), 1
    return tiles, 1, 1
