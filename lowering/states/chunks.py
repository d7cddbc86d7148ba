"""The chunked form of a step: `INTERVAL` steps at once, as products of small matrices.

With p[t] the product of the decays up to step t, the state after that step is

    p[t] * (the state before the chunk + the sum, over the steps j up to t, of (key[j] / p[j]) x value[j]).

So a query reads it through one product with the earlier state, and through a triangle of its products with the keys.
Where a value depends on what its own step reads, as in the delta rule, those readings solve a triangular system.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import reduce

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Gradients, Type, Value, between, label
from brainc.lowering.ir.primitives.blocks import DEPTH, INTERVAL, LANES, LIVE, BlockStep, Chunk, RunningProduct
from brainc.lowering.loops.building import replace_all
from brainc.lowering.loops.linear import affine_in
from brainc.lowering.states.dimensions import Unsuited
from brainc.lowering.states.terms import Reading, Terms, in_chunk

LEAST_SIDE = 9  # of a block, which is then padded to the 16 that tensor cores take
MOST_DEPTH, MOST_LANES = 256, 64  # or the operands of its products would not fit the shared memory
WIDEST_DECAY = 2.0**48  # over a chunk, up or down: the rest of a float's range is left for keys and gradients
LEAST_DECAY = 2.0**-7  # of one step, for its gradient, which is a difference of larger terms divided by it

_STEP = Value(p.Iota(), (), Type((INTERVAL, 1), DType.SMALL_INDEX))
_SOURCE = Value(p.Iota(), (), Type((1, INTERVAL), DType.SMALL_INDEX))  # the step that added a key


def chunk_of(step: BlockStep, changing: Container[Value]) -> Chunk | None:
    """None if the step has no such form. Operands that are not `changing` are the same at every step."""
    state = step.previous[0]
    fits = min(state.shape) >= LEAST_SIDE and state.shape[DEPTH] <= MOST_DEPTH and state.shape[LANES] <= MOST_LANES
    if not fits or len(step.previous) > 1 or any(x.shape == state.shape for x in step.operands):
        return None
    operands = [Value(x.op, (), Type(in_chunk(x), x.dtype), x.origin) if x in changing else x for x in step.operands]
    pairs = zip(step.operands, operands, strict=True)
    try:
        terms = Terms(step, {x: y if x in changing else b.reshape(y, (1, y.type.size)) for x, y in pairs})
        writer = _ChunkWriter(state, terms)
    except Unsuited:
        return None
    (new,) = writer.resolved([writer.new], step.news)
    chunk = BlockStep(step.previous, tuple(operands), (new,), writer.resolved(terms.outputs, step.outputs))
    return Chunk(chunk, *writer.conditions())


class _ChunkWriter:
    """Steps past the sequence's end have no decay, and add nothing."""

    def __init__(self, state: Value, terms: Terms) -> None:
        self._state, self._readings = state, terms.readings
        keys, values = [key for key, _ in terms.added], [value for _, value in terms.added]
        if not keys or between(terms.readings, [*keys, *filter(None, [terms.decay])]):
            raise Unsuited
        self._decay = terms.decay and b.where(LIVE, terms.decay, 1)
        self._so_far = self._decay and _running_product(self._decay)
        inverse = self._so_far and b.div(1, self._so_far)
        self._keys = [b.where(LIVE, b.mul(key, inverse) if inverse else key, 0) for key in keys]
        self._found: dict[Value, Value] = {}
        self._values = [self._live_rows(value) for value in self._solved(values)]
        added = (b.matmul(key, value, True) for key, value in zip(self._keys, self._values, strict=True))
        self.new = reduce(b.add, added, state)
        if self._so_far:
            whole = b.reduce("sum", b.where(b.eq(_STEP, INTERVAL - 1), self._so_far, 0), [0], keep=True)
            self.new = b.mul(self.new, b.transpose(whole, (1, 0)))

    def resolved(self, values: Sequence[Value], like: Sequence[Value]) -> tuple[Value, ...]:
        """With each reading in place of its stand-in."""
        for stand_in, reading in self._readings.items():
            if stand_in not in self._found:
                query, scores = self._scores(reading)
                self._found[stand_in] = self._read(query, zip(scores, self._values, strict=True))
        return tuple(label(x, y.origin) for x, y in zip(replace_all(values, self._found), like, strict=True))

    def conditions(self) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """For its values, and for its gradient."""
        if not self._decay or not self._so_far:
            return (), ()
        size = b.apply("abs", self._so_far)
        in_range = b.both(b.ge(size, 1 / WIDEST_DECAY), b.le(size, WIDEST_DECAY))
        return (in_range,), (in_range, b.ge(b.apply("abs", self._decay), LEAST_DECAY))

    def _live_rows(self, x: Value) -> Value:
        return b.broadcast(b.where(LIVE, x, 0), (INTERVAL, self._state.shape[LANES]))

    def _scores(self, reading: Reading) -> tuple[Value, list[Value]]:
        """The decayed query, and for each key how much of each step's value it reads."""
        (query,) = replace_all([reading.query], self._found)
        if self._decay and self._so_far:
            query = b.mul(query, self._so_far if reading.after else b.div(self._so_far, self._decay))
        seen = (b.le if reading.after else b.lt)(_SOURCE, _STEP)
        return query, [b.where(seen, b.matmul(query, key, False, True), 0) for key in self._keys]

    def _read(self, query: Value, parts: Iterable[tuple[Value, Value]]) -> Value:
        return reduce(b.add, (b.matmul(scores, value) for scores, value in parts), b.matmul(query, self._state))

    def _solved(self, values: Sequence[Value]) -> Sequence[Value]:
        """They may depend on one reading, if only through a number times that."""
        inside = between(self._readings, values)
        if not (fed_back := [stand_in for stand_in in self._readings if stand_in in inside]):
            return values
        stand_in, reading = fed_back[0], self._readings[fed_back[0]]
        forms = affine_in(stand_in, values)
        has_own_rule = any(isinstance(x.op, p.Stated) for x in inside)
        if len(fed_back) > 1 or not forms or has_own_rule or between(self._readings, [reading.query]):
            raise Unsuited
        if any(slope and slope.shape[1:] > (1,) for slope, _ in forms):
            raise Unsuited
        query, scores = self._scores(reading)
        offsets = [(part, self._live_rows(offset)) for part, (_, offset) in zip(scores, forms, strict=True) if offset]
        slopes = [(part, b.where(LIVE, slope, 0)) for part, (slope, _) in zip(scores, forms, strict=True) if slope]
        feedback = reduce(b.add, (b.mul(part, b.transpose(slope, (1, 0))) for part, slope in slopes))
        self._found[stand_in] = b.matmul(_with_all_echoes(feedback), self._read(query, offsets))
        return replace_all(values, self._found)


def _running_product(x: Value) -> Value:
    """Triton 3.6 cannot scan a single column that several threads hold."""
    if x.shape[1] > 1:
        product = Value(RunningProduct(), (x,), x.type)
    else:
        product = b.reduce("prod", b.where(b.le(_SOURCE, _STEP), b.transpose(x, (1, 0)), 1), [1], keep=True)
    return b.stated(product, _through_product, x)


def _through_product(dy: Value, product: Value, x: Value) -> Gradients:
    terms, is_later = b.mul(dy, product), b.ge(_SOURCE, _STEP)
    if x.shape[1] > 1:
        return (b.div(b.matmul(b.cast(is_later, x.dtype), terms), x),)
    return (b.div(b.reduce("sum", b.where(is_later, b.transpose(terms, (1, 0)), 0), [1], keep=True), x),)


def _with_all_echoes(feedback: Value) -> Value:
    """The inverse of 1 - feedback, which lies below the diagonal. It is found for blocks of 2, 4, 8, ... steps."""
    apart = b.apply("xor", _STEP, _SOURCE)
    inverse = b.where(b.eq(apart, 0), 1, b.where(b.eq(apart, 1), feedback, 0))
    for half in (2**level for level in range(1, INTERVAL.bit_length() - 1)):
        corners = b.where(b.both(b.ge(apart, half), b.lt(apart, 2 * half)), feedback, 0)
        inverse = b.add(inverse, b.matmul(b.matmul(inverse, corners), inverse))
    return b.stated(inverse, _through_inverse, feedback)


def _through_inverse(dy: Value, inverse: Value, feedback: Value) -> Gradients:
    return (b.matmul(b.matmul(inverse, dy, True), inverse, False, True),)
