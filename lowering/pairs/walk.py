"""One pass over pairs: the primitive that holds it in a plan, and the view that kernels have of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sympy import Expr

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Pairing, Type, Value, in_order, substitute
from brainc.lowering.ir.indices import ZERO, Index
from brainc.lowering.pairs.heads import index_of, is_computed_on_pairs, width_of
from brainc.lowering.pairs.products import PairDot, SequenceSum, WeightedSum


def is_reduction_of_pairs(value: Value) -> bool:
    return isinstance(value.op, p.ReducePairs | WeightedSum)


def side_of(reduction: Value) -> p.Side:
    assert isinstance(reduction.op, p.ReducePairs | WeightedSum)
    return reduction.op.side


@dataclass(frozen=True, eq=False)
class PairPass(p.SeveralResults):
    """(operands, rows of the axes that it reads) -> the body's results. No value on the pairs leaves it."""

    heads: int
    results: tuple[Value, ...] = field(repr=False)
    operands: tuple[Value, ...] = field(repr=False)  # the body's inputs that stand for the pass's
    peaks: Mapping[Value, Value] = field(repr=False)  # see `PairWalk`

    def expected_type(self, y: Value) -> Type:
        p.require(all(a.type == b.type for a, b in zip(self.operands, y.inputs, strict=False)), "operands must fit")
        p.require(not any(map(p.is_on_pairs, (*y.inputs, *self.results))), "no value on pairs is stored")
        return self.results[0].type

    def result_type(self, value: Value, number: int) -> Type:
        return self.results[number].type

    def body(self) -> Graph:
        return {f"result {number}": result for number, result in enumerate(self.results)}


@dataclass(frozen=True)
class PairWalk:
    """The body of a `PairPass` with its real operands. Each list has inputs before their users.

    A value of more than one number is divided equally among the heads, which lie one after another. A result is a
    reduction, or a map of some, which it reads at its own element or at their one number for the head.
    """

    pairing: Pairing
    heads: int
    values: list[Value]  # all but the operands
    reductions: list[Value]
    peaks: dict[Value, Value]  # for each sum whose terms have the factor exp(scores - peak), that maximum of the pass
    results: dict[Value, Value]  # for each `Result` that is to be stored, its value in the body

    @property
    def sides(self) -> set[p.Side]:
        return set(map(side_of, self.reductions))

    @property
    def by_sequence(self) -> list[Value]:
        """On a CPU: the sums by query that go on to add up the queries of each sequence."""
        return [y for y in self.reductions if isinstance(y.op, SequenceSum)]

    @property
    def dots(self) -> list[Value]:
        return [x for x in self.values if isinstance(x.op, PairDot)]

    @property
    def inner(self) -> list[Value]:
        """The other reductions within a pair's sample."""
        return [x for x in self.values if isinstance(x.op, p.Reduce) and p.is_on_pairs(x)]

    @property
    def is_tiled(self) -> bool:
        """Whether it has one number for each pair and head, between dot products and weighted sums."""
        on_pairs = (*filter(is_computed_on_pairs, self.values), *(y.inputs[0] for y in self.reductions))
        return not self.inner and all(self.width(x) == 1 for x in on_pairs)

    def width(self, value: Value) -> int:
        return width_of(value, self.heads)

    def index(self, value: Value, head: Expr, element: Expr = ZERO) -> Index:
        return index_of(value, self.heads, head, element)


def walk_of(value: Value, results: list[Value]) -> PairWalk:
    """Of a `PairPass`, and those of its `Result`s that are wanted."""
    op = value.op
    assert isinstance(op, PairPass)
    body = in_order(op.results)
    actual = dict(zip(op.operands, value.inputs, strict=False))
    new = dict(zip(body, substitute({str(i): x for i, x in enumerate(body)}, actual).values(), strict=True))
    values = [new[x] for x in body if x not in actual]
    pairs = next(x for x in values if isinstance(x.op, p.Pairs))
    return PairWalk(
        replace(p.pairing_of(pairs), low=pairs.inputs[0], high=pairs.inputs[1]),
        op.heads,
        values,
        list(filter(is_reduction_of_pairs, values)),
        {new[total]: new[peak] for total, peak in op.peaks.items()},
        {y: new[op.results[y.op.number]] for y in results if isinstance(y.op, p.Result)},
    )
