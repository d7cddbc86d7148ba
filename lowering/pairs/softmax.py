"""A softmax over the keys, however it is written, as sums that one pass can find.

Whatever is subtracted from the scores, be it their maximum or their log-sum, exp(s - c) is exp(s - peak) times
exp(peak - c). The second factor is the same for all keys, so it moves out of each sum. Only the peak is then needed
before the sums, and a kernel can rescale them as it rises. This is done before differentiation, which then gives a
backward pass that needs no sum of its own before the others.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value, storage
from brainc.lowering.pairs.axes import where_paired
from brainc.lowering.pairs.factors import DEEPEST, factors, product
from brainc.lowering.pairs.sides import hoisted, on_side

LOWEST = {DType.FLOAT: -3.4028234663852886e38, DType.DOUBLE: -sys.float_info.max}


class _Exponentials(NamedTuple):
    """Of some scores. No gradient flows through the first two."""

    peak: Value
    shift: Value  # the peak, if that is not minus infinity
    terms: Value  # exp(scores - shift)


def peak_of(terms: Value) -> Value | None:
    """If they are the `_Exponentials` of some scores, in a simplified graph: the maximum of those."""
    if terms.op != p.Map("exp") or terms.inputs[0].op != p.Map("sub"):
        return None
    scores, shift = terms.inputs[0].inputs[0], on_side(terms.inputs[0].inputs[1], "query")
    if shift is None or shift.op != p.Map("maximum") or shift.inputs[1].op != p.Constant(LOWEST[terms.dtype]):
        return None
    peak = shift.inputs[0]
    return peak if peak.op == p.ReducePairs("max", "query", is_peak=True) and peak.inputs[0] is scores else None


class Softmaxes:
    """Makes the maxima, log-sums and sums over the keys, and knows them again when they are subtracted."""

    def __init__(self) -> None:
        self._scores: dict[Value, Value] = {}  # of each maximum and log-sum
        self._exponentials: dict[Value, _Exponentials] = {}  # by their scores
        self._terms: set[Value] = set()
        self._shifted: dict[Value, Value] = {}  # the scores of each result of `exponential`
        self._summed: dict[Value, Value] = {}  # the terms of each sum

    def maximum(self, x: Value) -> Value:
        peak = b.reduce_pairs("max", x)
        self._scores[peak] = x
        return peak

    def log_sum(self, x: Value) -> Value:
        scores, offsets = self._peeled(x)
        peak, _, terms = self._exponentials_of(scores)
        total, top = b.reduce_pairs("sum", terms), _less(peak, offsets)
        result = b.where(b.eq(peak, math.inf), top, b.add(top, b.apply("log", b.where(b.eq(total, 0), 1, total))))
        result = where_paired(x, result, -math.inf) if offsets else result
        self._scores[result] = scores
        return result

    def exponential(self, x: Value) -> Value | None:
        """exp(x), if x is some scores less their maximum or log-sum."""
        scores, offsets = self._peeled(x)
        if not offsets:
            return None
        assert x.axis is not None
        _, shift, terms = self._exponentials_of(scores)
        result = b.mul(terms, b.paired(b.exp(_less(shift, offsets)), x.axis, "query"))
        self._shifted[result] = scores
        return result

    def quotient(self, x: Value, divisor: Value) -> Value | None:
        """The softmax, if x is such exponentials and the divisor is their sum. What they were shifted by cancels."""
        scores, summed = self._shifted.get(x), self._summed.get(divisor)
        if scores is None or summed is None or self._shifted.get(summed) is not scores or not _are_equal(x, summed):
            return None
        assert x.axis is not None
        peak, shift, terms = self._exponentials_of(scores)
        log_total = b.add(b.sub(peak, shift), b.apply("log", b.reduce_pairs("sum", terms)))
        return b.mul(terms, b.paired(b.exp(b.neg(log_total)), x.axis, "query"))

    def sum(self, x: Value) -> Value:
        total = self._scaled_sum(x)
        self._summed[total] = x
        return total

    def _scaled_sum(self, x: Value) -> Value:
        parts = self._factors(x)
        shared = {part: of_query for part in parts if (of_query := on_side(part, "query"))}
        rest = product(part for part in parts if part not in shared)
        if self._terms.isdisjoint(parts) or not shared or rest is None:
            return b.reduce_pairs("sum", x)
        scale = product(shared[part] for part in parts if part in shared)
        assert scale is not None
        total, safe = b.reduce_pairs("sum", rest), where_paired(x, scale, 0)
        y = b.broadcast(b.mul(total, safe), x.shape)
        if scale.op == p.Map("exp") and y.shape == total.shape:
            return b.stated(y, _scaled_gradient, total, scale.inputs[0], safe, binding=False)
        return y

    def _factors(self, x: Value, depth: int = 3) -> list[Value]:
        """Also those behind a division by the total, and behind a mask, such as dropout's."""
        if not depth:
            return factors(x)
        found: list[Value] = []
        for part in factors(x):
            if part.op == p.Map("div") and on_side(part.inputs[1], "query"):
                found += [*self._factors(part.inputs[0], depth - 1), hoisted(b.div(1, part.inputs[1]))]
            elif part.op == p.Map("where") and part.inputs[1].op == p.Constant(0):
                found += self._masked(part, 2, depth)
            elif part.op == p.Map("where") and part.inputs[2].op == p.Constant(0):
                found += self._masked(part, 1, depth)
            else:
                found.append(part)
        return found

    def _masked(self, choice: Value, position: int, depth: int) -> list[Value]:
        """The factors of a choice between zero and its input at `position`.

        A softmax of nothing but minus infinity has the scale NaN, which a mask may be there to hide. So the scale
        stays under a mask that is the same for all keys, and leaves no other but dropout's.
        """
        condition, parts = choice.inputs[0], self._factors(choice.inputs[position], depth - 1)
        is_by_query = condition.axis is None or on_side(condition, "query") is not None
        if self._terms.isdisjoint(parts) or not (is_by_query or _is_drawn(condition)):
            return [choice]

        def masked(some: Iterable[Value]) -> Value:
            inputs = list(choice.inputs)
            inputs[position] = product(some) or b.constant(1, choice.dtype)
            return hoisted(b.where(*inputs))

        terms, scales = [x for x in parts if x in self._terms], [x for x in parts if on_side(x, "query")]
        rest = masked(x for x in parts if x not in (*terms, *scales))
        return [*terms, *([masked(scales)] if is_by_query else scales), rest]

    def _peeled(self, x: Value, depth: int = DEEPEST) -> tuple[Value, list[Value]]:
        """Some scores, and those of their maxima and log-sums that x is them less."""
        if depth and x.op == p.Map("sub") and (offset := on_side(x.inputs[1], "query")) and offset.shape == x.shape:
            scores, offsets = self._peeled(x.inputs[0], depth - 1)
            if (of := self._scores.get(storage(offset))) and _are_equal(of, scores) and scores.shape == x.shape:
                is_stopped = isinstance(offset.op, p.Stated) and len(offset.inputs) == 1
                is_peak = is_stopped and isinstance(storage(offset).op, p.ReducePairs)
                return of, [*offsets, self._exponentials_of(of).peak if is_peak else offset]
        return x, []

    def _exponentials_of(self, scores: Value) -> _Exponentials:
        if scores not in self._exponentials:
            peak = b.reduce_pairs("max", scores, is_peak=True)
            shift = b.apply("maximum", peak, LOWEST[scores.dtype])
            self._exponentials[scores] = _Exponentials(peak, shift, b.exp(b.sub(scores, shift)))
            self._terms.add(self._exponentials[scores].terms)
        return self._exponentials[scores]


def _is_drawn(condition: Value) -> bool:
    """Whether it is dropout's, which compares random words. A user's conditions are on real values."""
    return condition.op == p.Map("ge") and condition.inputs[0].dtype is DType.INDEX


def _are_equal(x: Value, y: Value, depth: int = 8) -> bool:
    """The user may have written the scores twice."""
    if x is y:
        return True
    alike = (
        depth > 0 and (x.op, x.type, len(x.inputs)) == (y.op, y.type, len(y.inputs)) and not isinstance(x.op, p.Input)
    )
    return alike and all(_are_equal(*pair, depth - 1) for pair in zip(x.inputs, y.inputs, strict=True))


def _less(x: Value, offsets: Sequence[Value]) -> Value:
    for offset in offsets:
        x = b.sub(x, offset)
    return x


def _scaled_gradient(dy: Value, y: Value, total: Value, exponent: Value, scale: Value) -> tuple[Value, Value]:
    """It reads y in place of the total, which therefore need not be stored."""
    return b.mul(dy, scale), b.mul(dy, y)
