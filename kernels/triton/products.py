"""The kernel of one time step of a large cell: products over a tile of sequences and units, and then the cell."""

from __future__ import annotations

from collections.abc import Sequence

from brainc.kernels.body.names import stem_of
from brainc.kernels.body.places import Coordinate, Position, lanes_at
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Variable
from brainc.kernels.ir.passes import loads_first
from brainc.kernels.ir.statements import For, Statement
from brainc.kernels.ir.traversal import expressions_in
from brainc.kernels.triton.kernel import PRODUCT_OPTIONS, Geometry, Kernel
from brainc.kernels.triton.members import Members
from brainc.kernels.triton.tile import COLS, PARTS, ROWS, STEP, Tile, lanes_along
from brainc.lowering.ir.graph import RUNNING, DType, Value
from brainc.lowering.ir.indices import ZERO, variable
from brainc.lowering.loops.gates import CellProduct, terms_of
from brainc.lowering.loops.stepping import row_indices
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Step
from brainc.lowering.schedule.tiles import column, power_of_two

_WIDEST_BLOCK = 256  # along the units, and along a product's depth, unless a block is as long as they are


def _limit(extent: int) -> int | None:
    return None if extent == power_of_two(extent) >= _WIDEST_BLOCK else extent


class _Products:
    """Tiles have three axes: `part`, and a matrix's two. Each warp takes a part of a product's depth.

    A tile of units is so narrow that warps which shared it out would repeat each other's work.
    """

    def __init__(self, tile: Tile, body: Body, row: Coordinate, units: int) -> None:
        self._tile, self._body, self._row, self._unit = tile, body, row, column(units)
        self.sums: dict[Value, Variable] = {}

    def walk(self, products: Sequence[Value], depth: int) -> None:
        """Products of one depth share a loop, and so any operand that they have in common."""
        code, addresses = self._tile.code, self._tile.addresses
        col, part = addresses.bound[self._unit], lanes_along("part", "PARTS")
        for value in products:
            zeros = e.broadcast(e.number(0, value.dtype), e.lanes_of([part, self._row.index, col.index]))
            self.sums[value] = code.mutable(f"{stem_of(value)}_parts", zeros)
        loop = code.loop("k_start", self._tile.index(0), self._tile.index(depth), PARTS * STEP, pipelined=True)
        with loop as start, self._body.scope():
            first = code.define("k_first", start + part * STEP)
            across = self._tile.coordinate("k", first + lanes_along("col", "STEP"), _limit(depth))
            down = self._tile.coordinate("k_down", first + lanes_along("row", "STEP"), _limit(depth))
            in_operand = Position(self._row, (addresses.bind(variable("k", depth), across), ZERO))
            in_weights = Position(None, (addresses.bind(variable("k down", depth), down), self._unit))
            operands = dict.fromkeys(x for value in products for x, _ in terms_of(value))
            left = {x: self._matrix(x, in_operand, across) for x in operands}
            for value in products:
                for x, weights in terms_of(value):
                    right = self._matrix(weights, in_weights, down)
                    code.assign(self.sums[value], gpu.dot(left[x], right, self.sums[value]), value.origin)

    def _matrix(self, x: Value, position: Position, depth: Coordinate) -> Expression:
        """Zero past the product's depth."""
        matrix = e.broadcast(self._body.value(x, position), lanes_at(self._tile.addresses.at(position)))
        if not depth.masks or self._body.is_only_loaded(x):
            return matrix
        return self._tile.code.define("operand", e.where(depth.masks[0], matrix, 0))

    def total(self, value: Value) -> Expression:
        return self._body.define(value, gpu.reduction("add", "part", self.sums[value]))


def _factors(loops: Sequence[Statement]) -> tuple[int, int]:
    """The most loads in one loop that have a tile's rows, and the most that have its units."""

    def most(lanes: tuple[str, str]) -> int:
        bodies = (loop.body for loop in loops if isinstance(loop, For))
        loads = ([x for s in body for x in expressions_in(s) if isinstance(x, e.Load)] for body in bodies)
        return max(sum(lanes in load.lanes for load in of_loop) for of_loop in loads)

    return most(("row", "ROWS")), most(("col", "COLS"))


def cell_kernel(step: Step, name: str) -> Kernel:
    group, units = step.group, step.group.split.columns
    tile = Tile(["part", "row", "col"], wide=step.is_wide)
    code, body = tile.code, Body(tile.addresses, step.reads)
    program = code.define("program", gpu.program_number(0))
    tiles = code.define("col_tiles", (tile.index(units) + COLS - 1) // COLS)
    first_row = code.define("first_row", e.cast(program // tiles, DType.INDEX) * ROWS)
    count = tile.count(RUNNING)
    depths = {value: value.inputs[1].shape[0] for value in group.members if isinstance(value.op, CellProduct)}
    with code.when(first_row < count):  # a replayed graph has spare programs, and spare time steps
        col = tile.coordinate("col", program % tiles * COLS + lanes_along("col", "COLS"), _limit(units))
        tile.addresses.bind(column(units), col)
        row = tile.coordinate("lane", first_row + lanes_along("row", "ROWS"), count)
        for index in row_indices(step.values):
            body.value(index, Position(row, ()))
        products, members = _Products(tile, body, row, units), Members(tile, body, group, step.writes)
        loops, cell = list[Statement](), list[Statement]()
        with code.inside(loops):
            for depth in sorted(set(depths.values())):
                products.walk([value for value in depths if depths[value] == depth], depth)
        with code.inside(cell):
            for value in depths:
                members.publish(group.members[value], row, products.total(value))
            members.emit([member for member in group.members.values() if member.value not in depths], row)
        loads, cell = loads_first(cell, products.sums.values())  # they are then under way during the products
        code.extend([*loads, *loops, *cell])
    element_bytes = max(value.inputs[1].dtype.bytes for value in depths)
    geometry = Geometry(Form.CELL, RUNNING, units, 1, 1, max(depths.values()), element_bytes, factors=_factors(loops))
    return tile.kernel(name, step.writes, ("ROWS", "COLS", "STEP", *PRODUCT_OPTIONS), geometry)
