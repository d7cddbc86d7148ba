"""Vectors that one program holds in registers, and their products with weights that it holds too.

Triton chooses how a block lies among threads, and converts through shared memory wherever two choices meet. So every
vector here has a lane for each thread, which leaves it one choice: a short vector repeats each element in a few
neighbouring lanes. Those threads then share the element's sum in a product.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sympy import Expr

from brainc.kernels.body.names import name_of
from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression, Lanes
from brainc.kernels.ir.statements import Statement
from brainc.kernels.triton.tile import Tile, lanes_along, mask_limit
from brainc.lowering.ir.graph import DType, Value, in_order
from brainc.lowering.ir.indices import ZERO, variable
from brainc.lowering.schedule.tiles import power_of_two

WARP = 32
_RUN = 4  # neighbouring elements of an operand that a thread takes, which one read of shared memory can bring
_ROWS = lanes_along("row", "ROWS").lanes


@dataclass(frozen=True)
class _Terms:
    """How the terms of a product's sums lie in a tile: each lane along `col` adds up its own, along `k`."""

    depth: int
    units: int
    operands: int  # a power of two; their elements take turns among the terms
    parts: int  # lanes that share the sum of a unit

    @property
    def count(self) -> int:
        return power_of_two(self.depth) * self.operands

    @property
    def steps(self) -> int:
        return max(self.count // self.parts, 1)

    @property
    def width(self) -> int:
        return power_of_two(self.units) * self.parts

    @property
    def lanes(self) -> Lanes:
        return frozenset([("k", self.steps), ("col", self.width)])

    def number(self, step: Expression, lane: Expression) -> Expression:
        """Of the term that a lane takes at a step of its sum."""
        run = min(self.steps, _RUN)
        return step if self.parts == 1 else step // run * (run * self.parts) + lane % self.parts * run + step % run


class Vectors:
    """The coordinates of a program's vectors, which lie along `col`. They are defined in the `preamble`."""

    def __init__(self, tile: Tile, threads: int, *, has_products: bool) -> None:
        self._tile, self._code, self._threads, self._has_products = tile, tile.code, threads, has_products
        self.preamble: list[Statement] = []  # what precedes the loop over time
        self.fixed: set[Coordinate] = set()
        self._operands: dict[object, Expression] = {}

    def fix(self, name: str, index_variable: Expr, index: Expression, limit: int | None) -> Expr:
        """Binds a variable for all time steps."""
        if index_variable != ZERO and index_variable not in self._tile.addresses.bound:
            with self._code.inside(self.preamble):
                self.fixed.add(coordinate := self._tile.coordinate(name, index, limit))
            self._tile.addresses.bind(index_variable, coordinate)
        return index_variable

    def repeats(self, size: int) -> int:
        """In how many lanes each element stands."""
        return min(max(self._threads // power_of_two(size), 1), WARP) if size > 1 else 1

    def _lane(self, size: int) -> Expression:
        """Triton would give a thread neighbouring elements, to load them together, and a product cannot follow that."""
        lane = lanes_along("col", power_of_two(size) * self.repeats(size))
        return e.call("one_by_one", lane) if self._has_products and self.repeats(size) == 1 else lane

    def lanes(self, size: int) -> Lanes:
        return _ROWS | self._lane(size).lanes if size > 1 else _ROWS

    def unit(self, size: int) -> Expr:
        """The index of each lane's element."""
        index = self._lane(size) // self.repeats(size)
        return self.fix(f"unit_of_{size}", variable("unit", size), index, mask_limit(size))

    def is_first(self, size: int) -> Expression | None:
        """Of the lanes that repeat an element."""
        return e.equal(self._lane(size) % self.repeats(size), 0) if self.repeats(size) > 1 else None

    @staticmethod
    def picked(vector: Expression, lane: Expression, lanes: Lanes = e.SCALAR) -> Expression:
        index = e.broadcast(e.cast(lane, DType.SMALL_INDEX), _ROWS | lanes)
        return gpu.Picked(vector.dtype, index.lanes, vector, index)

    def product(self, operands: Sequence[Expression], weights: Sequence[Value], body: Body) -> Expression:
        """The sum of each operand times its matrix, which `body` loads. Operands change threads several at a time."""
        depth, units = weights[0].shape
        at_once, parts, sums = self.repeats(depth), self.repeats(units), list[Expression]()
        for first in range(0, len(operands), at_once):
            some = slice(first, first + at_once)
            terms = _Terms(depth, units, power_of_two(len(operands[some])), parts)
            with self._code.inside(self.preamble):
                matrix = self._matrix(weights[some], terms, body)
            sums.append(gpu.reduction("add", "k", self._operand(tuple(operands[some]), terms) * matrix))
        total = sum(sums[1:], sums[0])
        return total if parts == 1 else e.call("sum_of_neighbours", total, gpu.small(parts))

    def _operand(self, operands: tuple[Expression, ...], terms: _Terms) -> Expression:
        """Products that share their operands share this, too."""
        if (operands, terms) not in self._operands:
            with self._code.inside(self.preamble):
                term = terms.number(lanes_along("k", terms.steps), lanes_along("col", terms.width))
                term, repeats = term % terms.count if terms.parts > terms.count else term, self.repeats(terms.depth)
                if repeats > terms.operands:
                    term = term // terms.operands * repeats + term % terms.operands
                source = self._code.define("source_lane", term)
            moved = self.picked(self._side_by_side(operands, terms.depth), source, terms.lanes)
            if terms.parts > terms.count:  # an infinity times a spare weight would give NaN
                moved = e.where(lanes_along("col", terms.width) % terms.parts < terms.count, moved, 0)
            self._operands[operands, terms] = self._code.define("operand", moved)
        return self._operands[operands, terms]

    def _matrix(self, weights: Sequence[Value], terms: _Terms, body: Body) -> Expression:
        """It is loaded as one long vector, whose lanes Triton deals out to the threads in turn."""
        code, depth, units, dtype = self._code, terms.depth, terms.units, weights[0].dtype.computed_in
        flat = code.define("flat", e.call("one_by_one", lanes_along("col", terms.steps * terms.width)))
        term = code.define("term", terms.number(flat // terms.width, flat % terms.width))
        limit = None if terms.steps * terms.parts == depth * terms.operands else depth
        k = self.fix("k", variable(f"k of {terms}", depth), term // terms.operands, limit)
        unit = self.fix(
            "unit", variable(f"unit of {terms}", units), flat % terms.width // terms.parts, mask_limit(units)
        )
        matrix, *others = (e.cast(body.value(x, Position(None, (k, unit))), dtype) for x in weights)
        for number, x in enumerate(others, 1):
            matrix = e.where(e.equal(term % terms.operands, number), x, matrix)
        if mask_limit(len(weights)):
            matrix = e.where(term % terms.operands < len(weights), matrix, 0)
        if limit and not all(map(body.is_only_loaded, weights)):
            matrix = e.where(term // terms.operands < depth, matrix, 0)
        matrix = gpu.Rearranged(dtype, terms.lanes, e.broadcast(matrix, flat.lanes))
        return code.define(name_of(in_order(weights[:1])[0]), matrix)

    def _side_by_side(self, operands: Sequence[Expression], size: int) -> Expression:
        """Each in another of the lanes that repeat an element, with zeros in all lanes that have no element."""
        number, (joined, *others) = self._lane(size) % self.repeats(size), operands
        for position, x in enumerate(others, 1):
            joined = e.where(e.equal(number, position), x, joined)
        masks = list(self._tile.addresses.bound[self.unit(size)].masks)
        if mask_limit(len(operands)):
            masks.append(number < len(operands))
        joined = joined if (mask := e.all_of(masks)) is None else e.where(mask, joined, 0)
        return self._code.define("operands", e.broadcast(joined, self.lanes(size)), temporary=True)
