"""Random well-typed networks, with ragged minibatches to run them on."""

import math
import random
from dataclasses import dataclass

SIZES = (1, 2, 3, 4, 5, 8, 33)
UNARY = ("Tanh", "Sigmoid", "Sin", "Cosine", "Asinh", "Negate", "Softmax", "LogSoftmax", "StopGradient")
SMOOTH_REDUCTIONS = ("ReduceSum", "ReduceLogSum", "ReduceMean")


@dataclass(frozen=True)
class Known:
    name: str
    shape: tuple
    axis: str | None  # "*", "per sequence", or the expression that made it


def dims(shape):
    return "(" + ":".join(map(str, shape)) + ")"


class Program:
    """Avoids whatever a last-bit difference could flip, such as comparing or maximising computed values."""

    def __init__(self, seed, size=8):
        self.random = random.Random(seed)
        self.lines, self.known = ["keep = Input {1}", "word = Input {7, sparse=true}"], []
        shape = self.shape()
        for axis in ("*", "*", None):
            self.leaf(shape, axis)
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.known) < size + 3:
            self.random.choice(moves)(self.pick())
        outputs = {self.known[-1].name, self.pick().name, self.pick().name}
        self.outputs = sorted(outputs)
        self.text = "\n".join(self.lines)
        self.lengths = [self.random.choice((0, 1, 1, 2, 3, 5, 9, 40)) for _ in range(self.random.choice((1, 3, 4)))]

    def shape(self):
        shape = tuple(self.random.choice(SIZES) for _ in range(self.random.randint(1, 3)))
        return shape if math.prod(shape) < 400 else self.shape()

    def pick(self):
        return self.known[-1 - min(int(self.random.expovariate(0.5)), len(self.known) - 1)]

    def define(self, text, shape, axis):
        known = Known(f"n{len(self.known)}", tuple(shape), axis)
        self.lines.append(f"{known.name} = {text.replace('SELF', known.name)}")
        self.known.append(known)
        return known

    def leaf(self, shape, axis):
        text = f"Input {{{dims(shape)}}}" if axis else self.weights(shape)
        return self.define(text, shape, axis)

    def weights(self, shape):
        return f"ParameterTensor {{{dims(shape)}, init='uniform1', initValueScale=0.5}}"

    def partner(self, x):
        def fits(y):
            on_one_axis = len({x.axis, y.axis} - {None, "per sequence"}) < 2
            return on_one_axis and all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=False))

        return self.random.choice([y for y in self.known if fits(y)])

    def add_unary(self, x):
        self.define(f"{self.random.choice(UNARY)} ({x.name})", x.shape, x.axis)

    def add_binary(self, x):
        y = self.partner(x)
        rank = max(len(x.shape), len(y.shape))
        shape = [max((*x.shape, 1, 1, 1, 1)[d], (*y.shape, 1, 1, 1, 1)[d]) for d in range(rank)]
        axis = max(x.axis, y.axis, key=lambda axis: (axis is not None) + (axis not in (None, "per sequence")))
        if math.prod(shape) < 2000:
            form = self.random.choice(("{} + {}", "{} - {}", "Tanh ({} .* {})", "LogPlus ({}, {})"))
            self.define(form.format(x.name, y.name), shape, axis)

    add_another_binary = add_binary

    def add_static_reduction(self, x):
        axes = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        shape = [1 if d in axes else size for d, size in enumerate(x.shape)]
        self.define(
            f"{self.random.choice(SMOOTH_REDUCTIONS)} ({x.name}, axis={dims(d + 1 for d in axes)})", shape, x.axis
        )

    def add_centred(self, x):
        axis = self.random.randint(1, len(x.shape))
        self.define(f"{x.name} - {self.random.choice(SMOOTH_REDUCTIONS)} ({x.name}, axis={axis})", x.shape, x.axis)

    def add_dynamic_reduction(self, x):
        over, shape, axis = self.random.choice(
            (("sequence", x.shape, "per sequence"), ("batch", x.shape, None), ("all", (1,), None))
        )
        if x.axis:
            self.define(f"Tanh (ReduceSum ({x.name}, axis='{over}'))", shape, axis)

    def add_attention(self, x):
        if x.axis:
            self.define(f"Exp ({x.name} - ReduceLogSum ({x.name}, axis='sequence'))", x.shape, x.axis)

    def add_slice(self, x):
        d = self.random.randrange(len(x.shape))
        begin = self.random.randrange(x.shape[d])
        end = self.random.randint(begin + 1, x.shape[d])
        self.define(
            f"Slice ({begin}, {end}, {x.name}, axis={d + 1})", (*x.shape[:d], end - begin, *x.shape[d + 1 :]), x.axis
        )

    def add_transpose(self, x):
        shape = [*x.shape, 1][: max(len(x.shape), 2)]
        a, b = self.random.sample(range(len(shape)), 2)
        shape[a], shape[b] = shape[b], shape[a]
        self.define(f"TransposeDimensions ({x.name}, {a + 1}, {b + 1})", shape, x.axis)

    def add_reshape(self, x):
        size = math.prod(x.shape)
        first = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        self.define(f"NewReshape ({x.name}, {dims((first, size // first))})", (first, size // first), x.axis)

    def add_splice(self, x):
        d = self.random.randrange(len(x.shape))
        y = self.random.choice([y for y in self.known if y.shape == x.shape and y.axis in (None, x.axis)])
        if math.prod(x.shape) < 500:
            shape = (*x.shape[:d], 3 * x.shape[d], *x.shape[d + 1 :])
            self.define(f"Splice (({x.name} : {y.name} : Sin ({x.name})), axis={d + 1})", shape, x.axis)

    def add_product(self, x):
        m = self.random.choice(SIZES)
        form = self.random.choice(
            (
                f"{self.weights((m, x.shape[0]))} * {x.name}",
                f"TransposeTimes ({self.weights((x.shape[0], m))}, {x.name})",
            )
        )
        if x.shape[0] < 100 and m * math.prod(x.shape[1:]) < 2000:
            self.define(f"Tanh ({form})", (m, *x.shape[1:]), x.axis)

    def add_square(self, x):
        if len(x.shape) == 2 and x.shape[1] < 40:
            self.define(f"Tanh (TransposeTimes ({x.name}, Sin ({x.name})))", (x.shape[1], x.shape[1]), x.axis)

    def add_embedding(self, x):
        words, axis = self.random.choice(
            (("word", "*"), ("PastValue (7, word)", "*"), ("BS.Sequences.Last (word)", "per sequence"))
        )
        self.define(f"{self.weights((x.shape[0] % 9 + 1, 7))} * {words}", (x.shape[0] % 9 + 1,), axis)

    def add_gather(self, x):
        weights = self.random.choice(("keep > 0", "(keep > 0) + (keep > 1)"))
        if x.axis == "*":
            y = self.define(f"BS.Sequences.Gather ({weights}, {x.name})", x.shape, weights)
            if self.random.random() < 0.5:
                self.define(f"BS.Sequences.Scatter ({weights}, Sin ({y.name}))", x.shape, "*")

    def add_lookup(self, x):
        if x.axis is None and len(x.shape) > 1:
            self.define(f"GatherPacked ((keep > 0) .* {x.shape[-1] - 1}, {x.name})", x.shape[:-1], "*")

    def add_ends(self, x):
        if x.axis:
            self.define(f"BS.Sequences.{self.random.choice(('First', 'Last'))} ({x.name})", x.shape, "per sequence")

    def add_time_slice(self, x):
        begin, end = self.random.choice(((1, 0), (0, -1), (-3, 0), (1, 3), (-4, 2)))
        if x.axis:
            self.define(f"Slice ({begin}, {end}, {x.name}, axis=-1)", x.shape, f"{x.axis}[{begin}:{end}]")

    def delay(self, shape, operand):
        initial = self.random.choice(("", ", defaultHiddenActivation=0", f", initialState={self.weights(shape[:1])}"))
        return f"({dims(shape)}, {operand}, timeStep={self.random.choice((1, 1, 2))}{initial})"

    def add_delay(self, x):
        if x.axis:
            self.define(
                self.random.choice(("PastValue ", "FutureValue ")) + self.delay(x.shape, x.name), x.shape, x.axis
            )

    def add_recurrence(self, x):
        n = x.shape[0]
        previous = self.random.choice(("PastValue ", "FutureValue ")) + self.delay(x.shape, "SELF")
        forms = (
            f"Sigmoid ({x.name}) .* p + {x.name}",
            f"BS.Boolean.If ({'keep > 0' if x.axis == '*' else 0}, {x.name}, 0.5 .* p - {x.name})",
            f"Tanh ({x.name} + {self.weights((n, n))} * p - 0.1)",
            f"Tanh ({self.weights((n, 2 * n))} * Splice ((p : {x.name})))",
            f"Sin ({x.name} + p - ReduceLogSum (p, axis=1))",
        )
        if x.axis and n < 9:
            self.define(f"{{ p = {previous}; h = {self.random.choice(forms)} }}.h", x.shape, x.axis)
