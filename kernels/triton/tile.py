"""A Triton kernel under construction: the axes of its tile, coordinates along them, and its statements."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr

from brainc.kernels.body.places import Addresses, Coordinate
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Code, Statement
from brainc.kernels.kernel import Buffer, checks_bounds
from brainc.kernels.triton.kernel import BLOCK_NAMES, Geometry, Kernel
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType, Value
from brainc.lowering.schedule.tiles import power_of_two

SEQS, ROWS, COLS, STEP = map(gpu.block_size, BLOCK_NAMES)
PARTS = gpu.block_size("PARTS")


def mask_limit(extent: int) -> int | None:
    """Blocks are powers of two and no longer than need be, so they tile such an extent exactly."""
    return None if extent == power_of_two(extent) else extent


def lanes_along(axis: str, size: int | str) -> Expression:
    return e.lane_numbers(axis, size, DType.SMALL_INDEX)


class Tile:
    """The block of lanes that one program works on. Its axes are some of `seq`, `row`, `col` and `k`, in that order.

    Rows are counted in 64 bits. Indices within a sample have 32, unless the tile is `wide`.
    """

    def __init__(self, axes: Sequence[str], *, wide: bool = False) -> None:
        self.axes = list(axes)
        self.index_type = DType.INDEX if wide else DType.SMALL_INDEX
        self.code = Code()
        self.addresses = Addresses(self.code)
        self._preamble: list[Statement] = []
        self._wholes: dict[tuple[str, int, int], Coordinate] = {}

    def with_axis(self, axis: str) -> str:
        """Makes it the last axis, unless the tile has it."""
        if axis not in self.axes:
            self.axes.append(axis)
        return axis

    def index(self, value: int) -> Expression:
        """A constant index within a sample."""
        return e.number(value, self.index_type)

    def coordinate(self, name: str, index: Expression, limit: Operand | None) -> Coordinate:
        """Defines a coordinate, which is masked from `limit` on."""
        index = self.code.define(name, index)
        return Coordinate(index, () if limit is None else (self.code.define(f"{name}_ok", index < limit),))

    def block_of_rows(self, name: str, first: Expression, lanes: Expression, end: Expression) -> Coordinate:
        """Rows from `first` on, masked from `end` on. Their addresses and masks take 32 bits in each lane."""
        code, ((_, size),) = self.code, lanes.lanes
        left = e.cast(e.smaller(end - first, gpu.block_size(size)), DType.SMALL_INDEX)
        lanes, left = code.define(f"{name}_lane", lanes), code.define("left", left)
        index = code.define(name, first + lanes)
        self.addresses.blocks[index] = first, lanes
        return Coordinate(index, (code.define(f"{name}_ok", lanes < left),))

    def whole(self, axis: str, extent: int, block: int = 0) -> Expr:
        """An index variable whose whole extent lies along an axis. It holds everywhere in the kernel."""
        block = block or power_of_two(extent)
        if (key := (axis, extent, block)) not in self._wholes:
            with self.code.inside(self._preamble):
                lanes = e.lane_numbers(axis, block, self.index_type)
                self._wholes[key] = self.coordinate(axis, lanes, None if extent == block else extent)
        return self.addresses.variable(self._wholes[key], extent)

    def count(self, axis: Axis) -> Expression:
        name = "n_sequences" if axis == PER_SEQUENCE else "n_rows"
        return self.code.define(name, e.load(self.addresses.table(axis, "count"), 0))

    def bounds(self, axis: Axis, sequence: Coordinate) -> tuple[Expression, Expression]:
        """A sequence's first row, and the one after its last."""
        start = self.code.define("start", self.addresses.look_up(axis, "offsets", sequence))
        return start, self.code.define("end", self.addresses.look_up(axis, "offsets", sequence, ahead=1))

    def kernel(self, name: str, writes: Sequence[Value], blocks: tuple[str, ...], geometry: Geometry) -> Kernel:
        """Its arguments are what it reads, what it writes, layouts and scratch, and block sizes."""
        results = [self.addresses.buffer(value) for value in writes]
        used = self.code.pointers.values()
        reads = [pointer for pointer in used if isinstance(pointer.argument, Buffer) and pointer not in results]
        pointers = list(dict.fromkeys([*reads, *results, *used]))
        kernel = Kernel(name, self.axes, pointers, results, [*self._preamble, *self.code.statements], blocks, geometry)
        if checks_bounds():
            kernel.verify(kernel.statements)
        return kernel
