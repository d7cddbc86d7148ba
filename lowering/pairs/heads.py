"""Heads: equal parts of a pair's sample that never meet, and so can be computed apart."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sympy import Expr, divisors

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.ir.indices import ZERO, Index, flatten, quotient, unflatten, variable
from brainc.lowering.pairs.products import PairDot, WeightedSum


def is_computed_on_pairs(value: Value) -> bool:
    """Not counting a test of one number against several, such as a table's positions, which any head may repeat."""
    if not p.is_on_pairs(value) or isinstance(value.op, p.Paired | p.Pairs):
        return False
    is_tests = value.dtype is DType.BOOL and value.type.size > 1
    return not is_tests or any(x.type.size > 1 for x in value.inputs if x.axis)


def width_of(value: Value, heads: int) -> int:
    """The elements that it has for one head. A single number is shared by all."""
    return max(value.type.size // heads, 1)


def index_of(value: Value, heads: int, head: Expr, element: Expr = ZERO) -> Index:
    return unflatten(head * width_of(value, heads) + element if value.type.size > 1 else ZERO, value.shape)


def operand_index(total: Value, index: Index, term: Expr) -> Index:
    """Where one term of a `Reduce` is, for the result at `index`."""
    assert isinstance(total.op, p.Reduce)
    shape, dims = total.inputs[0].shape, total.op.dims
    kept, reduced = iter(index), iter(unflatten(term, tuple(shape[d] for d in dims)))
    return tuple(next(reduced if d in dims else kept) for d in range(len(shape)))


def count_heads(reductions: Sequence[Value], computed: Sequence[Value]) -> int:
    """`computed` is all that the reductions compute on the pairs. With no product or sum there, it is one head."""
    sums = [x for x in computed if isinstance(x.op, PairDot | p.Reduce)]
    if not sums and not any(isinstance(y.op, WeightedSum) for y in reductions):
        return 1
    wide = [x for x in computed if x.type.size > 1]
    if any(x.type.size > 1 for y in computed if y.type.size == 1 for x in filter(is_computed_on_pairs, y.inputs)):
        return 1
    most = math.gcd(*(x.type.size for x in (*sums, *wide, *(y.inputs[0] for y in reductions))))
    return next(n for n in reversed(divisors(most)) if n == 1 or all(_keeps_to_its_head(x, n) for x in wide))


def _keeps_to_its_head(value: Value, heads: int) -> bool:
    head = variable("head", heads)
    index = index_of(value, heads, head, variable("element", width_of(value, heads)))
    if isinstance(value.op, p.Reduce):
        index = operand_index(value, index, variable("term", value.inputs[0].type.size // value.type.size))
    reads = (read for read in value.op.reads(value, index) if is_computed_on_pairs(read.value))
    return all(x.type.size == 1 or quotient(flatten(at, x.shape), width_of(x, heads)) == head for x, at, _ in reads)


def reads_in_place(value: Value, x: Value, heads: int) -> bool:
    """Whether a map or reshape reads x only at the element that it computes, or at x's one number for that head."""
    if x.type.size == value.type.size:
        return True
    head = variable("head", heads)
    index = index_of(value, heads, head, variable("element", width_of(value, heads)))
    offsets = {flatten(at, x.shape) for read, at, _ in value.op.reads(value, index) if read is x}
    return x.type.size == heads and offsets == {head}
