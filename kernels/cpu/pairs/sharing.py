"""How threads share a pass over pairs: by sequence, by head, and where no sum is by key by blocks of queries."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sympy import Expr

from brainc.kernels.body.places import Coordinate
from brainc.kernels.cpu.kernel import Builder, Share
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Operand
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, Pairing
from brainc.lowering.ir.indices import variable
from brainc.lowering.pairs.walk import PairWalk

_OVERHEAD = 4  # rows that a block is charged beyond its own
_FAR = 2**30  # steps: past the end of any block, and still a 32-bit number


@dataclass(frozen=True)
class Band:
    """Step a is paired with the steps of the other side from a + `low` up to a + `high`. None is no limit."""

    low: Expression | None
    high: Expression | None

    def reversed(self) -> Band:
        """As the other side sees it."""
        return Band(None if self.high is None else 1 - self.high, None if self.low is None else 1 - self.low)

    def shifted(self, by: Expression) -> Band:
        return Band(*(None if bound is None else bound + by for bound in (self.low, self.high)))

    def begin(self, step: Expression, least: Operand) -> Expression:
        return e.as_expression(least) if self.low is None else e.larger(step + self.low, least)

    def end(self, step: Expression, most: Operand) -> Expression:
        return e.as_expression(most) if self.high is None else e.smaller(step + self.high, most)

    def tests(self, distance: Expression) -> list[Expression]:
        """Of the other side's step less this side's, within a block."""
        bounds = (None if x is None else e.smaller(e.larger(x, -_FAR), _FAR) for x in (self.low, self.high))
        low, high = (None if x is None else e.cast(x, distance.dtype) for x in bounds)
        return [*([] if low is None else [distance >= low]), *([] if high is None else [distance < high])]


@dataclass(frozen=True)
class Span:
    """The rows of one sequence on one axis."""

    start: Expression
    length: Expression

    def row(self, step: Expression) -> Coordinate:
        return Coordinate(self.start + step)


@dataclass(frozen=True)
class Unit:
    """One head of one sequence, of which a thread is to take the blocks of queries from turn `first` up to `end`."""

    sequence: Coordinate
    head: Expr
    queries: Span
    keys: Span
    band: Band  # for a query
    blocks: Expression
    first: Expression
    end: Expression

    @contextmanager
    def each_block(self, code: Code, size: int) -> Iterator[tuple[Expression, Expression]]:
        """Gives its first query and their count. Early and late blocks alternate, since causal ones differ in work."""
        with code.loop("turn", self.first, self.end) as turn:
            block = e.where(e.equal(turn % 2, 0), turn // 2, self.blocks - 1 - turn // 2)
            top = code.define("top", block * size)
            yield top, code.define("queries", e.smaller(self.queries.length - top, size))


class Sharing:
    """Each thread finds its own units, from the lengths. No sum is shared, so results do not depend on the threads."""

    def __init__(self, builder: Builder, walk: PairWalk, block: int) -> None:
        self._builder, self._walk, self._block = builder, walk, block
        self._is_whole = "key" in walk.sides or bool(walk.by_sequence)
        code = builder.code
        self._sequences = builder.count(PER_SEQUENCE)
        cost, pieces, longest = (code.mutable(name, 0) for name in ("cost", "pieces", "longest"))
        with code.loop("sequence", 0, self._sequences) as sequence:
            _, keys, _, count, each = self._measured(sequence)
            code.assign(cost, cost + count * each * walk.heads)
            code.assign(pieces, pieces + count * walk.heads)
            code.assign(longest, e.larger(longest, keys.length))
        self._cost, self._pieces = code.define("cost", cost), code.define("pieces", pieces)
        builder.longest[walk.pairing.keys] = code.define("longest", longest)

    def workers(self, work_of_pair: int) -> Expression:
        return self._builder.workers_for(self._cost * work_of_pair, self._pieces)

    def _span(self, axis: Axis, sequence: Expression) -> Span:
        code = self._builder.code
        start = code.define("start", self._builder.first_row(axis, sequence))
        return Span(start, code.define("length", self._builder.first_row(axis, sequence + 1) - start))

    def _measured(self, sequence: Expression) -> tuple[Span, Span, Expression, Expression, Expression]:
        """Its queries, keys and blocks; and for one head, the pieces that threads may share, and the cost of each."""
        code, pairing = self._builder.code, self._walk.pairing
        queries, keys = self._span(pairing.queries, sequence), self._span(pairing.keys, sequence)
        blocks = code.define("blocks", (queries.length + (self._block - 1)) // self._block)
        rows = queries.length if self._is_whole else e.smaller(queries.length, self._block)
        partners = e.smaller(keys.length, 2 * pairing.window + self._block) if pairing.window else keys.length
        each = code.define("each", (rows + _OVERHEAD) * (partners + _OVERHEAD))
        return queries, keys, blocks, e.number(1) if self._is_whole else blocks, each

    @contextmanager
    def each_unit(self, share: Share) -> Iterator[Unit]:
        code, heads = self._builder.code, self._walk.heads
        bounds = [code.define("bound", bound) for bound in share.of(self._cost)]
        before = code.mutable("before", 0)
        with code.loop("sequence", 0, self._sequences) as sequence:
            queries, keys, blocks, count, each = self._measured(sequence)
            first, end = (
                code.define("piece", e.smaller(e.larger(bound - before + each // 2, 0) // each, count * heads))
                for bound in bounds
            )
            code.assign(before, before + count * each * heads)
            with code.when(first < end), code.loop("head", first // count, (end + count - 1) // count) as head:
                turns = e.larger(first - head * count, 0), e.smaller(end - head * count, count)
                yield Unit(
                    Coordinate(sequence),
                    bound_head(self._builder, heads, head),
                    queries,
                    keys,
                    _band(self._walk.pairing, queries, keys),
                    blocks,
                    *((e.number(0), blocks) if self._is_whole else turns),
                )


def bound_head(builder: Builder, heads: int, head: Expression) -> Expr:
    return builder.addresses.bind(variable("head", heads), Coordinate(head)) if heads > 1 else variable("head", 1)


def _band(pairing: Pairing, queries: Span, keys: Span) -> Band:
    low = e.number(1 - pairing.window) if pairing.window else None
    high = e.number(1 if pairing.causal else pairing.window) if pairing.causal or pairing.window else None
    return Band(low, high).shifted(keys.length - queries.length if pairing.from_end else e.number(0))
