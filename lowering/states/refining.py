"""Splits the dimensions of a step's values until every reshape among them keeps each dimension whole.

A state may be held flat and reshaped to be read, and `Times` merges the dimensions that it keeps.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Value, label
from brainc.lowering.states.dimensions import Unsuited, matching_dims


class Refinement:
    """Of some `values`, inputs first. Those of a pair that is `alike` have one shape, and keep it so."""

    def __init__(self, values: Sequence[Value], alike: Collection[tuple[Value, Value]]) -> None:
        # For each value, the distances in memory at which a dimension begins.
        self._strides = {value: {_stride(value, d) for d in range(-1, len(value.shape))} for value in values}
        pairs = [(value, x) for value in values for x in value.inputs if x in self._strides]
        while sum([self._share(*pair) for pair in (*pairs, *alike)]):
            pass
        if any(far % near for strides in self._strides.values() for near, far in pairwise(sorted(strides))):
            raise Unsuited
        self.new: dict[Value, Value] = {}
        for value in values:
            self.new[value] = label(self._rewritten(value), value.origin)

    def _share(self, value: Value, x: Value) -> bool:
        """Gives whether either has learnt of a stride."""
        ours, theirs = self._strides[value], self._strides[x]
        before = len(ours) + len(theirs)
        if isinstance(value.op, p.Reshape) or (value.shape == x.shape and not isinstance(value.op, p.Transpose)):
            ours |= theirs
            theirs |= ours
        else:
            for their_dim, our_dim in matching_dims(value, x).items():
                within = {*self._within(value, our_dim), *self._within(x, their_dim)}
                ours.update(n * _stride(value, our_dim) for n in within)
                theirs.update(n * _stride(x, their_dim) for n in within)
        return len(ours) + len(theirs) > before

    def _within(self, value: Value, dim: int) -> list[int]:
        """The strides within a dimension, in its own steps: from its size down to 1."""
        near, far = _stride(value, dim), _stride(value, dim - 1)
        return sorted((n // near for n in self._strides[value] if near <= n <= far), reverse=True)

    def _pieces(self, value: Value) -> list[Shape]:
        """What each dimension is split into."""
        return [tuple(a // b for a, b in pairwise(self._within(value, d))) for d in range(len(value.shape))]

    def operand(self, x: Value, of: Value) -> Value:
        """x, which broadcasts to that value, so that it broadcasts to the new one."""
        pairs = zip(b.with_rank(x, len(of.shape)).shape, self._pieces(of), strict=True)
        return b.reshape(self.new.get(x, x), _joined(ns if size > 1 else (1,) * len(ns) for size, ns in pairs))

    def _rewritten(self, value: Value) -> Value:
        op, type = value.op, replace(value.type, shape=_joined(self._pieces(value)))
        if not value.inputs:
            return Value(op, (), type)
        x = value.inputs[0]
        if isinstance(op, p.Map | p.Stated | p.Broadcast):
            return Value(op, tuple(self.operand(x, value) for x in value.inputs), type)
        if isinstance(op, p.Reshape):
            return b.reshape(self.new.get(x, x), type.shape)
        ends = [0, *accumulate(map(len, self._pieces(x)))]
        dims = [range(begin, end) for begin, end in pairwise(ends)]
        if isinstance(op, p.Transpose):
            return b.transpose(self.new[x], _joined(dims[d] for d in op.order))
        assert isinstance(op, p.Reduce)
        return b.reduce(op.reduction, self.new[x], _joined(dims[d] for d in op.dims))


def _stride(value: Value, dim: int) -> int:
    return math.prod(value.shape[dim + 1 :])


def _joined(pieces: Iterable[Iterable[int]]) -> Shape:
    return tuple(n for piece in pieces for n in piece)
