"""Takes a block's step apart into its decay, the outer products that it adds, and what it reads from the state.

All of those are vectors. They are given for a whole chunk of steps at once: each step's is one row of a matrix.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Type, Value, in_order, label
from brainc.lowering.ir.primitives.blocks import DEPTH, INTERVAL, LANES, BlockStep
from brainc.lowering.states.dimensions import Unsuited

MOST_TERMS = 4  # of one matrix
Factors = tuple[Value, ...]


def in_chunk(x: Value) -> Shape:
    """The shape of a step's vector, for all steps of a chunk."""
    return INTERVAL, x.type.size


@dataclass(frozen=True)
class Term:
    """The product of some vectors and numbers, and perhaps of the state before the step or after it."""

    state: Value | None = None
    columns: Factors = ()
    rows: Factors = ()
    numbers: Factors = ()

    def times(self, other: Term) -> Term:
        if self.state and other.state:
            raise Unsuited
        state, numbers = self.state or other.state, self.numbers + other.numbers
        return Term(state, self.columns + other.columns, self.rows + other.rows, numbers)


@dataclass(frozen=True)
class Reading:
    """The sum of the state's rows, weighted by a query."""

    query: Value
    after: bool  # the step's own change is part of it


class Terms:
    """Of a step that is linear in its one state. `vectors` has the chunk's values for its operands."""

    def __init__(self, step: BlockStep, vectors: Mapping[Value, Value]) -> None:
        (self._previous,), (self._new,) = step.previous, step.news
        self._block, self._dtype = self._previous.shape, self._previous.dtype
        self._vectors, self._matrices = dict(vectors), {self._previous: [Term(self._previous)]}
        self._stand_ins: dict[Term, Value] = {}
        self.readings: dict[Value, Reading] = {}  # by the inputs that stand for them, in order

        self._follow(step.news)
        kept = [term for term in self._matrices[self._new] if term.state]
        if not kept or any(term.rows for term in kept):
            raise Unsuited
        decays = [self._product(term.columns + term.numbers) for term in kept]
        self.decay = None if kept == [Term(self._previous)] else reduce(b.add, decays)
        self.added = self._outer_products(term for term in self._matrices[self._new] if not term.state)
        self._matrices[self._new] = [Term(self._new)]
        self._follow(step.outputs)
        self.outputs = [b.broadcast(self._vectors[y], in_chunk(y)) for y in step.outputs]

    def _outer_products(self, terms: Iterable[Term]) -> list[tuple[Value, Value]]:
        """A key and a value for each. Those with one key are joined."""
        values: dict[Factors, list[Value]] = {}
        for term in terms:
            values.setdefault(term.columns, []).append(self._product(term.numbers + term.rows))
        return [(self._whole(self._product(key), DEPTH), reduce(b.add, parts)) for key, parts in values.items()]

    def _follow(self, roots: Sequence[Value]) -> None:
        def is_known(value: Value) -> bool:
            return value in self._vectors or value in self._matrices

        def inputs_of(value: Value) -> Sequence[Value]:
            return () if is_known(value) else (_sum_in(value) or value).inputs

        for value in in_order(roots, inputs_of):
            if is_known(value):
                continue
            if value.shape != self._block:
                self._vectors[value] = label(self._vector(value), value.origin)
            elif len(self._matrices.setdefault(value, self._matrix(value))) > MOST_TERMS:
                raise Unsuited

    def _terms(self, x: Value) -> list[Term]:
        if x.op == p.Constant(0):
            return []
        return self._matrices[x] if x in self._matrices else [self._factor(self._vectors[x], x.shape)]

    def _factor(self, vector: Value, shape: Shape) -> Term:
        if shape[DEPTH] > 1:
            return Term(columns=(vector,))
        return Term(rows=(vector,)) if shape[LANES] > 1 else Term(numbers=(vector,))

    def _matrix(self, value: Value) -> list[Term]:
        def scaled(x: Value, by: Term) -> list[Term]:
            return [term.times(by) for term in self._terms(x)]

        def number(x: float) -> Term:
            return Term(numbers=(b.constant(x, self._dtype, (1, 1)),))

        match value.op, value.inputs:
            case p.Constant(x), _:
                return [number(x)]
            case (p.Broadcast() | p.Stated(binding=False), (x, *_)):
                return self._terms(x)
            case p.Map("neg"), (x,):
                return scaled(x, number(-1))
            case p.Map("add"), (x, y):
                return self._terms(x) + self._terms(y)
            case p.Map("sub"), (x, y):
                return self._terms(x) + scaled(y, number(-1))
            case p.Map("mul"), (x, y):
                return [first.times(second) for first, second in product(self._terms(x), self._terms(y))]
            case p.Map("div"), (x, y) if y in self._vectors:
                return scaled(x, self._factor(b.div(1, self._vectors[y]), y.shape))
            case p.Map("where"), (condition, x, y) if condition in self._vectors:
                chosen = b.cast(self._vectors[condition], self._dtype)
                sides = (x, chosen), (y, b.sub(1, chosen))
                return [term for side, share in sides for term in scaled(side, self._factor(share, condition.shape))]
        raise Unsuited

    def _vector(self, value: Value) -> Value:
        if total := _sum_in(value):
            return self._sum(total.inputs[0], value.shape)
        if isinstance(value.op, p.Constant):
            return Value(value.op, (), replace(value.type, shape=(1, 1)))
        inputs = tuple(self._vectors[x] for x in value.inputs)
        if isinstance(value.op, p.Stated):
            inputs = tuple(b.broadcast(x, in_chunk(value)) for x in inputs)
        if isinstance(value.op, p.Map | p.Stated):
            return Value(value.op, inputs, Type(b.common_shape(*(x.shape for x in inputs)), value.dtype))
        return inputs[0]

    def _sum(self, x: Value, shape: Shape) -> Value:
        if x in self._vectors:
            return _sum_of_each(self._vectors[x], x.type.size)
        if shape[DEPTH] > 1:
            raise Unsuited
        parts = [self._product((self._down(term), *term.numbers, *term.rows)) for term in self._terms(x)]
        row = reduce(b.add, parts or [b.constant(0, self._dtype, (1, 1))])
        return row if shape[LANES] > 1 else _sum_of_each(row, self._block[LANES])

    def _down(self, term: Term) -> Value:
        """The sum down the term's state and columns."""
        query, key = self._whole(self._product(term.columns), DEPTH), Term(term.state, term.columns)
        if not term.state:
            return _sum_of_each(query, self._block[DEPTH])
        if key not in self._stand_ins:
            type = Type((INTERVAL, self._block[LANES]), self._dtype)
            self._stand_ins[key] = stand_in = Value(p.Input(f"reading {len(self.readings)}"), (), type)
            self.readings[stand_in] = Reading(query, term.state is self._new)
        return self._stand_ins[key]

    def _product(self, factors: Factors) -> Value:
        return reduce(b.mul, factors or [b.constant(1, self._dtype, (1, 1))])

    def _whole(self, x: Value, dim: int) -> Value:
        return b.broadcast(x, (INTERVAL, self._block[dim]))


def _sum_in(value: Value) -> Value | None:
    """In a block's step, each sum is followed by a reshape that gives it two dimensions again."""
    return value.inputs[0] if isinstance(value.op, p.Reshape) and isinstance(value.inputs[0].op, p.Reduce) else None


def _sum_of_each(vectors: Value, size: int) -> Value:
    return b.reduce("sum", b.broadcast(vectors, (INTERVAL, size)), [1], keep=True)
