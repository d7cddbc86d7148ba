"""What both frames of a pass over pairs share.

A program takes one head of some neighbouring rows, whichever sequences they are in. These are its *own* rows: the
queries or the keys, by which the pass reduces. It walks along their *partners*, the rows of the other side.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from sympy import Expr

from brainc.kernels.body.places import Coordinate, Position
from brainc.kernels.body.values import Body
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir import gpu
from brainc.kernels.ir.expressions import Expression
from brainc.kernels.ir.passes import invariants_first
from brainc.kernels.ir.statements import Statement
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.pairs.sums import PairSums
from brainc.kernels.triton.reductions import Team, merged
from brainc.kernels.triton.shapes import LEAST_TURNS
from brainc.kernels.triton.tile import ROWS, STEP, Tile, lanes_along
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType
from brainc.lowering.ir.indices import ZERO, variable
from brainc.lowering.pairs.axes import query_bounds
from brainc.lowering.pairs.products import other_side
from brainc.lowering.pairs.walk import PairWalk
from brainc.lowering.schedule.steps import Step


def has_ties(walk: PairWalk) -> bool:
    """Whether it finds an extreme, or that one's gradient, which looks for an equal value.

    Both passes must then compute the very same bits, so their sums within a pair have a fixed order.
    """
    extremes = (y for y in walk.reductions if isinstance(y.op, p.ReducePairs) and y.op.reduction in ("max", "min"))
    tests = (x for x in walk.values if x.op == p.Map("eq") and p.is_on_pairs(x))
    return any(y not in walk.peaks.values() for y in extremes) or any(
        all(x.dtype.is_real and not isinstance(x.op, p.Constant) for x in test.inputs) for test in tests
    )


class PairFrame(ABC):
    """Finds a program's rows, shares their partners among a team of programs, and stores the results."""

    def __init__(self, step: Step, walk: PairWalk, tile: Tile, body: Body) -> None:
        self.step, self.walk, self.tile, self.body = step, walk, tile, body
        self.code, self.addresses = tile.code, tile.addresses
        (self.side,), pairing = walk.sides, walk.pairing
        self.partner_side, by_query = other_side(self.side), self.side == "query"
        self.axis, self.partners = (pairing.queries, pairing.keys) if by_query else (pairing.keys, pairing.queries)
        self._bounds = (pairing.low, pairing.high) if by_query else query_bounds(pairing)

    @abstractmethod
    def kernel(self, name: str) -> Kernel: ...

    @abstractmethod
    def _elements(self, width: int) -> Expr:
        """The elements that this program computes, of a result that has so many for each head."""

    @property
    def widths(self) -> list[int]:
        return sorted({self.walk.width(y) for y in (*self.walk.reductions, *self.walk.results)})

    def find_rows(self, column_tiles: int) -> tuple[Expression, Expression]:
        """Gives their `bounds`. Heads vary fastest along the grid."""
        code, heads, self.column_tiles = self.code, self.walk.heads, column_tiles
        self._program = program = code.define("program", gpu.program_number(0))
        head = code.define("head", e.cast(program % heads, self.tile.index_type))
        self.head = self.addresses.bind(variable("head", heads), Coordinate(head)) if heads > 1 else ZERO
        self._column_tile = code.define("col_tile", e.cast(program // heads % column_tiles, self.tile.index_type))
        if self.walk.pairing.causal and self.side == "query":  # later queries have more to do, so they start first
            program = gpu.program_count(0) - 1 - program
        first = code.define(f"first_{self.side}", e.cast(program // (heads * column_tiles), DType.INDEX) * ROWS)
        self.own = self.tile.block_of_rows(self.side, first, lanes_along("row", "ROWS"), self.tile.count(self.axis))
        return self.bounds(self.own)

    def bounds(self, own: Coordinate) -> tuple[Expression, Expression]:
        """The first partner of each of those rows, and the one after its last."""
        low, high = (e.broadcast(self.body.value(x, Position(own, ())), own.index.lanes) for x in self._bounds)
        return self.code.define("low", low), self.code.define("high", high)

    def columns(self, width: int, block: int) -> Expr:
        if self.column_tiles == 1:
            return self.tile.whole("col", width, block)
        col = self.tile.coordinate("col", self._column_tile * block + lanes_along("col", block), width)
        return self.addresses.variable(col, width)

    def start_sums(self) -> PairSums:
        walk = self.walk
        elements = {width: self._elements(width) if width > 1 else ZERO for width in self.widths}
        values = (*walk.reductions, *walk.results.values())
        self.indices = {y: walk.index(y, self.head, elements[walk.width(y)]) for y in values}
        return PairSums(walk, self.body, self.own, self.indices)

    def team(self, partners: Expression) -> Team:
        """Of the programs along the grid's second dimension, as many take part as so many partners keep busy."""
        code, most = self.code, gpu.program_count(1)
        part = code.define("part", gpu.program_number(1))
        parts = e.smaller(e.larger(partners // (LEAST_TURNS * STEP), 1), most)
        parts = code.define("parts", e.cast(parts, DType.SMALL_INDEX))
        return Team(part, parts, 2 * self._program * most)

    def turns(
        self, team: Team | None, first: Expression, last: Expression
    ) -> tuple[Expression, Expression, Expression]:
        """The range of this program's loop. The team's programs take blocks of partners in turn."""
        if team is None:
            return first, last, STEP
        begin = self.code.define("begin", e.where(team.part < team.parts, first + team.part * STEP, last))
        return begin, last, team.parts * STEP

    @contextmanager
    def hoisting(self) -> Iterator[None]:
        """For the loop over partners: what is the same in every turn comes before it."""
        statements: list[Statement] = []
        with self.code.inside(statements):
            yield
        self.code.extend([*invariants_first(statements), *statements])

    @contextmanager
    def merged(self, sums: PairSums, team: Team | None) -> Iterator[None]:
        """Opens the code that runs in the one program of the team that ends up with all."""
        team = team and replace(team, parts=e.where(team.part < team.parts, team.parts, 0))
        with merged(self.tile, [sums], team, unrolled=False) if team else nullcontext():
            yield

    def store(self, sums: PairSums, *masks: Expression) -> None:
        body = sums.body
        with body.scope():
            for total in self.walk.reductions:
                body.provide(total, sums.of(total).result)
            for result, value in self.walk.results.items():
                row, index = Coordinate(sums.own.index, masks or sums.own.masks), self.indices[value]
                if self.column_tiles > 1 and self.walk.width(value) == 1:  # every tile of columns has it
                    row = Coordinate(row.index, (*row.masks, e.equal(self._column_tile, 0)))
                body.store(result, Position(row, index), body.value(value, Position(sums.own, index)))
