"""Finds the dot products and the weighted sums among the work on pairs. Kernels compute those in tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import (
    PER_SEQUENCE,
    RUNNING,
    Graph,
    Placement,
    Primitive,
    Read,
    Shape,
    Type,
    Value,
    rewrite,
    storage,
    with_inputs,
)
from brainc.lowering.ir.indices import Index, unknown
from brainc.lowering.ir.primitives.pairs import axis_of_side, pairs_of
from brainc.lowering.pairs.factors import DEEPEST, factors, leads, product
from brainc.lowering.pairs.sides import hoisted, on_side, one_sided
from brainc.lowering.sequences import axis_of

LARGE_SUM = 512  # elements of a sum over pairs that are too many to keep for each of several queries
FEW_TERMS = 64  # of a sum within a pair's sample, which may as well wait until the pairs have been added


def other_side(side: p.Side) -> p.Side:
    return "key" if side == "query" else "query"


@dataclass(frozen=True)
class PairDot(Primitive):
    """(a, b, pairs) -> for each pair, the dot products of its query's rows of a with its key's rows of b."""

    placement = Placement.ANCHOR
    gradient = p.never_differentiated

    def expected_type(self, y: Value) -> Type:
        of_query, of_key, pairs = y.inputs
        p.require(len(of_query.shape) == 2 and of_query.shape == of_key.shape, "the operands must be equal matrices")
        sides = axis_of_side(pairs, "query"), axis_of_side(pairs, "key")
        p.require((of_query.axis, of_key.axis) == sides, "the operands must be on the queries and the keys")
        return Type(of_query.shape[:1], of_query.dtype, pairs.axis)

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(x, (*index, unknown(x.shape[1])), own_row=False) for x in y.inputs[:2]]

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


@dataclass(frozen=True)
class WeightedSum(Primitive):
    """(weights, x, pairs) -> for each query, or key, the sum of x at its partners. Each row of x has one weight."""

    side: p.Side

    placement = Placement.ANCHOR
    gradient = p.never_differentiated

    def expected_type(self, y: Value) -> Type:
        weights, x, pairs = y.inputs
        p.require(len(x.shape) == 2 and weights.shape == x.shape[:1], "each row of x needs a weight")
        p.require(weights.axis == pairs.axis, "the weights must be on the pairs")
        p.require(x.axis == axis_of_side(pairs, other_side(self.side)), "x must be on the other side")
        return replace(x.type, axis=axis_of_side(pairs, self.side))

    def reads(self, y: Value, index: Index) -> list[Read]:
        return [Read(y.inputs[0], index[:1], own_row=False), Read(y.inputs[1], index, own_row=False)]

    def keeps_to_its_row(self, y: Value) -> bool:
        return self.side == "query"


@dataclass(frozen=True)
class SequenceSum(p.ReducePairs):
    """(x, pairs) -> the sum over all pairs of each sequence."""

    def expected_type(self, y: Value) -> Type:
        return replace(super().expected_type(y), axis=PER_SEQUENCE)


def sum_by_sequence(graph: Graph) -> dict[str, Value]:
    """The gradient of large weights would otherwise be stored for each query."""

    def rule(total: Value) -> Value:
        if total.op != p.ReduceRows("sum") or total.axis or total.type.size <= LARGE_SUM:
            return total
        (x,) = total.inputs
        if x.op != p.ReducePairs("sum", "query"):
            return total
        sums = Value(SequenceSum("sum", "query"), x.inputs, replace(x.type, axis=PER_SEQUENCE), x.origin)
        return with_inputs(total, [sums])

    return rewrite(graph, rule)


def find_products(graph: Graph) -> dict[str, Value]:
    """Takes a simplified graph."""

    def rule(value: Value) -> Value:
        if (
            isinstance(value.op, p.ReducePairs)
            and value.op.reduction == "sum"
            and not isinstance(value.op, SequenceSum)
        ):
            return _weighted(value.inputs[0], value.op.side) or value
        if not p.is_on_pairs(value):
            return value
        if not isinstance(value.op, p.Reduce):
            return hoisted(value)
        value = value if p.pairing_of(value).queries == RUNNING else hoisted(value)  # a step would do it for all keys
        return (_dot(value, value.op.dims) or value) if p.is_sum(value) and isinstance(value.op, p.Reduce) else value

    return rewrite(graph, rule)


def _varies(x: Value, shape: Shape, dims: Sequence[int]) -> bool:
    """Along any of those dimensions of a shape that it broadcasts to."""
    sizes = (1,) * (len(shape) - len(x.shape)) + x.shape
    return any(sizes[d] > 1 for d in dims)


def _as_matrix(x: Value, shape: Shape, rows: Sequence[int], columns: Sequence[int]) -> Value:
    sizes = (math.prod(shape[d] for d in dims) for dims in (rows, columns))
    return b.reshape(b.transpose(b.broadcast(x, shape), [*rows, *columns]), tuple(sizes))


def _dot(total: Value, dims: Sequence[int]) -> Value | None:
    shape = total.inputs[0].shape
    parts = factors(total.inputs[0])
    summed = [x for x in parts if _varies(x, shape, dims)]
    of_query, of_key = ([y for x in summed if (y := on_side(x, side))] for side in ("query", "key"))
    shared = [x for x in summed if x.axis is None]
    if not of_query or not of_key or len(of_query) + len(of_key) + len(shared) < len(summed):
        return None
    kept = [d for d in range(len(shape)) if d not in dims]
    operands = [_as_matrix(x, shape, kept, dims) for x in map(product, (of_query + shared, of_key)) if x]
    dot = Value(PairDot(), (*operands, pairs_of(axis_of(total))), replace(total.type, shape=(total.type.size,)))
    result = b.reshape(dot, tuple(1 if d in dims else size for d, size in enumerate(shape)))
    scale = product(x for x in parts if x not in summed)
    return b.reshape(b.mul(result, scale) if scale else result, total.shape)


def _weighted(x: Value, side: p.Side, depth: int = DEEPEST) -> Value | None:
    """The sum of x over the pairs of each query or key, if that can be had from weighted sums."""
    if not p.is_on_pairs(x) or not depth:
        return None
    if isinstance(x.op, p.Reshape | p.Broadcast) or x.op == p.Map("neg") or p.is_sum(x):
        inner = _weighted(x.inputs[0], side, depth - 1)
        if inner is None and p.is_sum(x) and x.inputs[0].type.size <= FEW_TERMS:  # so that heads stay apart
            inner = b.reduce_pairs("sum", x.inputs[0], side)
        return inner and Value(x.op, (inner,), replace(x.type, axis=inner.axis))
    if isinstance(x.op, p.Map) and x.op.function in ("add", "sub"):
        terms = [_weighted(term, side, depth - 1) for term in x.inputs]
        if not any(terms):
            return None
        plain = (b.reduce_pairs("sum", b.spread(term, x.axis), side) for term in x.inputs)
        return b.apply(x.op.function, *(term or other for term, other in zip(terms, plain, strict=True)))
    return _weighted_product(x, side)


def _weighted_product(x: Value, side: p.Side) -> Value | None:
    shape, parts = x.shape, factors(x)
    of_both = [part for part in parts if part.axis and not one_sided(part)]
    rows = [d for d in range(len(shape)) if any(_varies(part, shape, [d]) for part in of_both)]
    columns = [d for d in range(len(shape)) if d not in rows]
    wide = [part for part in parts if _varies(part, shape, columns)]
    vectors = [y for part in wide if (y := on_side(part, other_side(side)))]
    if not vectors:
        return None
    narrow = product(part for part in parts if part not in wide) or b.constant(1, x.dtype)
    vector = product([*vectors, *(part for part in wide if part.axis is None)])
    assert vector is not None
    matrix = _as_matrix(vector, shape, rows, columns)
    weights = b.reshape(b.spread(narrow, x.axis), matrix.shape[:1])
    result = replace(matrix.type, axis=axis_of_side(x, side))
    total, order = Value(WeightedSum(side), (weights, matrix, pairs_of(axis_of(x))), result), [*rows, *columns]
    total = b.transpose(b.reshape(total, tuple(shape[d] for d in order)), [order.index(d) for d in range(len(order))])
    return product([total, *(y for part in wide if (y := on_side(part, side)))])


def round_operands(graph: Graph) -> dict[str, Value]:
    """In a half type the matrices of products are rounded, as a library call's are.

    A factor for each row is first moved to the pairs, since it may make a gradient too small for that type.
    """

    def rule(value: Value) -> Value:
        if not isinstance(value.op, PairDot | WeightedSum):
            return value
        *operands, pairs = value.inputs
        stored, axis = p.pairing_of(pairs).stored, axis_of(pairs)
        if stored is stored.computed_in:
            return value
        sides: list[p.Side] = [other_side(value.op.side)] if isinstance(value.op, WeightedSum) else ["query", "key"]
        parts = [_unscaled(x) for x in operands[-len(sides) :]]
        matrices = [b.cast(b.cast(x, stored), x.dtype) for x, _ in parts]
        scales = [b.paired(x, axis, side) for (_, x), side in zip(parts, sides, strict=True) if x]
        if isinstance(value.op, WeightedSum):
            return with_inputs(value, (reduce(b.mul, scales, operands[0]), *matrices, pairs))
        return reduce(b.mul, scales, with_inputs(value, (*matrices, pairs)))

    return rewrite(graph, rule)


def _unscaled(matrix: Value) -> tuple[Value, Value | None]:
    """A matrix, and a factor for each of its rows if it has one."""
    whole = storage(matrix)
    if whole.op == p.Map("mul") and matrix.shape[1] > 1:
        scale, x = sorted(whole.inputs, key=lambda x: x.type.size)
        is_by_rows = scale.type.size == matrix.shape[0] and leads(scale, whole)
        if is_by_rows and x.type == whole.type and scale.axis:
            return b.reshape(x, matrix.shape), b.reshape(scale, matrix.shape[:1])
    return matrix, None
