"""Rewrites a loop's step so that more of it is independent of the state, and can be computed for all steps at once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, depending_on, label, since, with_inputs


def separate(roots: Sequence[Value], previous: Collection[Value], *, factors: bool) -> list[Value]:
    """With `factors`, products are regrouped as sums are. That could overflow what a user has ordered with care."""
    values = since(previous, roots)
    uses = Counter([*(x for value in values for x in value.inputs), *roots])
    inside = depending_on(values, previous.__contains__)
    rewriter = _Rewriter(previous, factors)
    new: dict[Value, Value] = {}
    for value in values:
        if value in inside:
            result = rewriter.improve(with_inputs(value, (new.get(x, x) for x in value.inputs)))
            new[value] = label(result, value.origin)
            if uses[value] > 1:
                rewriter.forget(result)
    return [new.get(root, root) for root in roots]


class _Rewriter:
    """Follows a step's sums and products, and keeps what needs the state apart from what does not."""

    def __init__(self, previous: Collection[Value], factors: bool) -> None:
        self._inside, self._regroups = set(previous), factors
        self._factors: dict[Value, tuple[Value, Value]] = {}
        self._sums: dict[Value, tuple[Value, Value]] = {}  # a value as (what needs the state) + (what does not)

    def forget(self, value: Value) -> None:
        """The value is needed as it is, so taking it apart would only add work."""
        self._sums.pop(value, None)
        self._factors.pop(value, None)

    def improve(self, value: Value) -> Value:
        op = value.op
        if op in (p.Map("add"), p.Map("sub")):
            value = self._sum(value)
        elif op == p.Map("mul") and self._regroups and not self._inside.issuperset(value.inputs):
            recurrent, rest = sorted(value.inputs, key=lambda x: x not in self._inside)
            if recurrent in self._factors:
                recurrent, other = self._factors[recurrent]
                rest = b.mul(other, rest)
                value = b.mul(recurrent, rest)
            self._factors[value] = recurrent, rest
        elif isinstance(op, p.MatMul):
            value = self._product(value)
        elif value.inputs and value.inputs[0] in self._sums and (isinstance(op, p.Reshape) or _widens(value)):
            parts = self._sums[value.inputs[0]]
            if all(x.type == value.inputs[0].type for x in parts):
                value = self._joined(*(Value(op, (x,), value.type) for x in parts))
        self._inside.add(value)
        return value

    def _joined(self, recurrent: Value, rest: Value) -> Value:
        total = b.add(recurrent, rest)
        self._sums[total] = recurrent, rest
        return total

    def _sum(self, value: Value) -> Value:
        """Gathers the independent terms of a sum into one."""
        sides = [self._sums.get(x) or ((x, None) if x in self._inside else (None, x)) for x in value.inputs]

        def combined(x: Value | None, y: Value | None) -> Value | None:
            if x is None or y is None:
                return x or (b.neg(y) if y and value.op == p.Map("sub") else y)
            return b.add(x, y) if value.op == p.Map("add") else b.sub(x, y)

        if value.op == p.Map("sub") and not any(x in self._sums for x in value.inputs):
            return value
        recurrent, rest = (combined(*pair) for pair in zip(*sides, strict=True))
        return self._joined(recurrent, rest) if recurrent and rest else value

    def _product(self, value: Value) -> Value:
        """W * Splice (x : previous) is the sum of two products, each with a part of W."""
        assert isinstance(value.op, p.MatMul)
        x, weights, transposed = p.uncast(value.inputs[0]), value.inputs[1], value.op.transpose_b
        if not isinstance(x.op, p.Concat) or math.prod(x.shape[: x.op.dim]) > 1 or value.shape[0] > 1:
            return value
        if weights in self._inside or value.op.transpose_a or not value.axis or self._inside.issuperset(x.inputs):
            return value
        terms: dict[bool, Value] = {}
        begin = 0
        for recurrent, run in groupby(x.inputs, self._inside.__contains__):
            piece = b.cast(b.concat(list(run), x.op.dim), weights.dtype)
            end = begin + piece.type.size
            part = b.narrow(weights, 1 if transposed else 0, begin, end)
            term = b.spread(b.matmul(b.reshape(piece, (1, end - begin)), part, False, transposed), value.axis)
            term = b.cast(term, value.dtype.computed_in)
            terms[recurrent] = b.add(terms[recurrent], term) if recurrent in terms else term
            begin = end
        return b.cast(self._joined(terms[True], terms[False]), value.dtype)


def _widens(value: Value) -> bool:
    return value.op == p.Map("cast") and value.dtype is value.inputs[0].dtype.computed_in
