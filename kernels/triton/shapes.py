"""Launch shapes, by rule: block sizes from a kernel's geometry, and grids from the number of rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from brainc.kernels.triton.kernel import Geometry, Kernel
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.target import GPU
from brainc.lowering.schedule.tiles import power_of_two

PROCESSORS = 132  # an H100's; on other GPUs the grids below are merely somewhat fuller or emptier
BYTES_PER_THREAD = 32  # two 128-bit loads of each operand in flight
LOOP_TILE_BYTES = GPU.loop_weight_bytes  # of weights, that a persistent kernel holds at a time
LOOP_STEP = 512
INTERPRETER_TILE = 2**18  # its cost follows the number of operations, hardly their size
BY_SEQUENCE = (Form.SEQUENCES, Form.WHERE, Form.SCAN)


@dataclass(frozen=True)
class LaunchShape:
    """The sizes of a tile along its axes, and the threads that hold it."""

    SEQS: int = 1
    ROWS: int = 1
    COLS: int = 1
    STEP: int = 1
    warps: int = 4
    programs: int = 1  # a shared reduction is split until the grid has about this many

    def blocks(self, kernel: Kernel) -> dict[str, int]:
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


def gpu_shape(geometry: Geometry, scale: float = 1) -> LaunchShape:
    """`scale` varies the size of the tile, for tuning."""
    form, per_thread = geometry.form, min(BYTES_PER_THREAD // geometry.element_bytes, 8 if geometry.held > 1 else 16)
    per_thread = 1 if geometry.searches else per_thread
    if form is Form.WHERE:  # doubles are added strictly in order: a tree would round some sums differently
        return LaunchShape(SEQS=128) if geometry.element_bytes == 8 else LaunchShape(SEQS=4, ROWS=128)
    if form is Form.LOOP:  # one sequence a program: a step's latency is what counts, and sequences are few
        rows = max(int(scale), 1)
        return LaunchShape(ROWS=rows, STEP=LOOP_STEP, warps=8 if geometry.held * rows > 2048 else 4)
    if form is Form.SCAN:  # narrow, so that even a few sequences give every processor a program
        columns = _columns(geometry.columns, 64 // geometry.element_bytes)
        return LaunchShape(ROWS=min(int(4 * 32 * per_thread * scale) // columns, 256), COLS=columns)
    warps = 8 if geometry.walked or form is Form.BATCH else 4
    tile = int(warps * 32 * per_thread * scale)
    shape = _fill(geometry, tile, 128 if form in (Form.BATCH, Form.SEQUENCES) else tile)
    if form is Form.SEQUENCES and shape.ROWS > 64:
        shape = replace(shape, SEQS=min(shape.ROWS // 64, 4), ROWS=64)
    elements = shape.SEQS * shape.ROWS * shape.COLS * max(shape.STEP, geometry.held)
    warps = min(max(int(elements / (32 * per_thread * scale)), 1), 16)
    return replace(shape, warps=warps, programs=PROCESSORS * 32 // warps)


def interpreter_shape(geometry: Geometry, rows: int, sequences: int) -> LaunchShape:
    """Nothing is compiled here, so blocks can follow the data."""
    if geometry.form is Form.LOOP:
        return LaunchShape(ROWS=min(max(2**20 // geometry.held, 1), power_of_two(rows)), STEP=LOOP_STEP)
    shape = _fill(geometry, INTERPRETER_TILE, INTERPRETER_TILE)
    if geometry.form not in BY_SEQUENCE:
        return replace(shape, ROWS=min(shape.ROWS, power_of_two(rows)), programs=2)
    steps = min(shape.ROWS, power_of_two(rows // max(sequences, 1) * 2))
    return replace(shape, SEQS=min(shape.ROWS // steps, power_of_two(sequences)), ROWS=steps)


def grid(geometry: Geometry, shape: LaunchShape, units: int) -> tuple[int, int, int]:
    """`units` counts rows; or for a scan sequences, and for a sequence reduction the rows of its programs table.

    Whatever grows with the data is on the first axis, the only one that may exceed 65,535.
    """
    column_tiles = divided_up(geometry.columns, shape.COLS)
    match geometry.form:
        case Form.WHERE | Form.SCAN:
            return divided_up(units, shape.SEQS) * column_tiles, 1, 1
        case Form.SEQUENCES:
            return units * column_tiles, 1, 1
        case Form.BATCH:
            return column_tiles, max(min(shape.programs // column_tiles, units // (2 * shape.ROWS)), 1), 1
    tiles = divided_up(units, shape.ROWS) * column_tiles
    if geometry.form is Form.LONG:
        return tiles, max(min(divided_up(shape.programs, max(tiles, 1)), geometry.walked // (2 * shape.STEP)), 1), 1
    return tiles, 1, 1
