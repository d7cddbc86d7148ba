"""Moves that pair the steps of sequences, compute on the pairs, and reduce them. No later move picks a pair's value."""

from programs import within_samples
from programs.builder import SEQUENCE, Known, common_shape

LARGEST = 70  # values in a sample of the queries and of the keys


def _small(b, x):
    return x if x.size <= LARGEST else b.reshaped(x, [b.size()])


class Pairs:
    """A pair axis. Its keys are on the queries' axis, on that of another value, or on one of their own."""

    def __init__(self, b, like, outside):
        """The keys are made from the `outside` values, which depend on no state that is being defined."""
        self.b, self.like, self.axis, b.has_pairs = b, like, f"pairs {len(b.lines)}", True
        self.options = f"causal={b.choose('false', 'true')}, window={b.choose(0, 0, 0, 1, 2, 3, 7, 40)}"
        self.declared = None
        if b.one_in(4):
            self.declared = b.name("axis")
            b.lines[self.declared] = "DynamicAxis ()"
            self.sources = [self._leaf(like.shape), self._leaf(like.shape[:1])]
        else:
            axis = b.choose(like.axis, like.axis, b.choose(*[x.axis for x in outside if x.axis]))
            self.sources = [x for x in reversed(outside) if x.axis == axis][:4]

    def _leaf(self, shape, role=None):
        return self.b.leaf(shape, self.declared or "*", role, f", dynamicAxis={self.declared}" * bool(self.declared))

    def seen(self, x):
        return self.b.define(f"Across ({x}, {self.like}, {self.options})", x.shape, self.axis, x.exact)

    def key(self, shape):
        return self.seen(self.b.reshaped(self.b.choose(*self.sources), shape))

    def computed(self, query):
        """A value that depends on both sides."""
        b = self.b
        key = self.key(b.choose(query.shape, query.shape, query.shape[:1], (1, b.choose(2, 3))[: len(query.shape) + 1]))
        if len(query.shape) > 1 and key.shape[1:] not in ((), query.shape[1:]):
            key = self.key(query.shape)
        form = b.choose("{} .* {}", "{} .* {}", "{} - {}", "Tanh ({} + {})", "{1} .* Sigmoid ({0})")
        b.define(form.format(query, key), common_shape(query, key), self.axis)
        for _ in range(b.choose(0, 0, 1, 1, 2, 4)):
            b.attempt(b.choose(*within_samples.MOVES), self.latest())
        return self.latest()

    def latest(self):
        return self.b.pick(lambda x: x.axis == self.axis)

    def _steady(self, x):
        """Each key has noise of its own, if it can."""
        b = self.b
        if x.exact:
            return x
        if b.precision == "double" and (self.declared or self.sources[0].axis == "*"):
            return b.aside(f"{x} + {self.seen(self._leaf(x.shape, 'noise'))}", x.shape, x.axis)
        return self.seen(self._leaf(x.shape)) if self.declared or self.sources[0].axis == "*" else None

    def reduced(self, x):
        """Tamed, since a query may have no keys, or very many."""
        b, name = self.b, self.b.choose("ReduceSum", *within_samples.SMOOTH, *within_samples.STEPPED)
        if name in within_samples.STEPPED:
            steady = self._steady(x)
            name, x = (name, steady) if steady else ("ReduceSum", x)
        operand = f"Tanh ({x})" if name == "ReduceProd" else x
        y = b.aside(f"{name} ({operand}, axis='across')", x.shape, self.like.axis)
        return b.like(y, f"Atan ({y})")

    def attended(self, scores, values):
        b = self.b
        forms = "Softmax ({0}, axis='across')", "Exp (LogSoftmax ({0}, axis='across'))"
        forms += ("Exp ({0} - ReduceLogSum ({0}, axis='across'))", "Sigmoid ({0})")
        forms += ("Exp (Sin ({0})) / ReduceSum (Exp (Sin ({0})), axis='across')",)
        weights = b.define(b.choose(forms[0], *forms).format(scores), scores.shape, self.axis)
        weights = f"Dropout ({weights})" if b.one_in(6) else weights
        text = f"Asinh (ReduceSum ({weights} .* {values}, axis='across'))"
        return b.define(text, common_shape(scores, values), self.like.axis)

    def close(self):
        self.b.known[:] = [x for x in self.b.known if x.axis != self.axis]


def _reduction(b, pairs, query):
    x = pairs.computed(query)
    if b.one_in(3):  # a result for each query goes back onto the pairs
        first = pairs.reduced(x)
        x = b.define(f"Sin ({x} {b.choose('-', '.*')} {first})", x.shape, x.axis)
    return pairs.reduced(x)


def _any_attention(b, pairs, query):
    scores = pairs.computed(query)
    return pairs.attended(scores, b.choose(pairs.key(scores.shape), scores))


def _dot_product_attention(b, pairs, query):
    size, heads = b.choose(1, 2, 4, 8, 16, 17, 33), b.choose((), (1,), (2,), (3,))
    shared = b.choose(heads, heads, ())  # the heads may have one key
    q, k = b.reshaped(query, (size, *heads)), pairs.key((size, *shared))
    scores = b.define(f"ReduceSum ({q} .* {k}, axis=1) * {size**-0.5:.3}", (1, *heads), pairs.axis)
    if b.one_in(3):
        b.attempt(b.choose(within_samples.smooth_function, within_samples.plain_function), scores)
        scores = b.define(f"{b.known[-1]} + {pairs.key([1])}", scores.shape, pairs.axis)
    return pairs.attended(scores, b.choose(k, pairs.key((b.choose(size, b.size()), *shared))))


_USES = (_reduction, _reduction, _any_attention, _dot_product_attention, _dot_product_attention)


def paired(b, x):
    x = _small(b, x)
    pairs = Pairs(b, x, [*b.known, x])
    b.choose(*_USES)(b, pairs, x)
    pairs.close()


def paired_in_a_recurrence(b, x):
    """The state is the query."""
    x, outside, b.steps_through_time = _small(b, x), list(b.known), True
    if x.axis == SEQUENCE:
        return
    state, direction = Known(b.name("h"), x.shape, x.axis), b.choose("PastValue", "PastValue", "FutureValue")
    previous = b.like(x, f"{direction} (0, {state}, timeStep={b.choose(1, 1, 2)})")
    pairs = Pairs(b, b.choose(x, previous), [*outside, x])
    read = b.choose(*_USES)(b, pairs, previous)
    pairs.close()
    b.define(f"Tanh ({b.reshaped(read, x.shape)} + {x} + 0.5 .* {previous})", x.shape, x.axis, name=state.name)


def attention_layer(b, x):
    x, memory, b.has_pairs = b.reshaped(x, [b.choose(4, 8)]), b.pick(lambda known: known.axis), True
    options = f"numHeads={b.between(1, 2)}, causal={b.choose('false', 'true')}, window={b.choose(0, 0, 2)}"
    layer = f"MultiHeadAttentionLayer {{{x.size}, {options}, rotary={b.choose('false', 'true')}}}"
    b.like(x, f"Tanh ({layer} (Tanh ({x}), memory={b.choose('None', f'Tanh ({b.reshaped(memory, [3])})')}))")


MOVES = (paired, paired, paired, paired_in_a_recurrence, attention_layer)
