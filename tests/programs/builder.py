"""A network under construction, which is well typed at every step. Hypothesis makes all its choices.

Back ends round differently, so a step function such as `>` or `ReduceMax` may only see values that are `exact` (the
same bits everywhere), or that have had noise added, which makes a near tie all but impossible.
"""

import math
from dataclasses import dataclass
from itertools import zip_longest

SMALL = (2, 1, 1, 3, 3, 4, 5, 7, 8, 13)
PAST_A_BLOCK = (17, 33, 65, 129, 257, 513, 1025)
PAST_THE_CHIP = (4097, 8193, 65537)  # rows that are walked in passes, or shared between programs
MOST_VALUES = 2500  # in a sample, unless the first input has more
SEQUENCE = "per sequence"


@dataclass(frozen=True)
class Known:
    name: str
    shape: tuple
    axis: str | None  # "*", SEQUENCE, or a word for what made it
    exact: bool = False

    @property
    def size(self):
        return math.prod(self.shape)

    def __str__(self):
        return self.name


class TooLarge(Exception):
    """The move is given up."""


def dims(shape):
    return "(" + ":".join(str(x).lower() for x in shape) + ")"


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def widest(*operands):
    return max((x.axis for x in operands), key=lambda axis: (axis is not None) + (axis not in (None, SEQUENCE)))


def common_shape(*operands):
    return tuple(map(max, zip_longest(*(x.shape for x in operands), fillvalue=1)))


class Builder:
    def __init__(self, random):
        self.between = random.randint
        self.precision = self.choose(*["double"] * 7, "float", "float", "half", "bfloat16")
        self.lines, self.known, self.types = {}, [], {}
        self.steps_through_time = False  # such a loop is slow in the interpreter, so sequences must be short
        self.has_matrix_state = False
        self.has_pairs = False  # then the work grows with the square of a sequence's length
        shape = self.shape()
        self.most_values = max(MOST_VALUES, 2 * math.prod(shape))
        self.known += [self.leaf(shape, axis) for axis in (None, "*", "*")]

    def choose(self, *options):
        return options[self.between(0, len(options) - 1)]

    def one_in(self, n):
        return self.between(1, n) == n

    def size(self):
        return self.choose(*SMALL, *SMALL, *PAST_A_BLOCK[:3])

    def shape(self):
        shape = [self.choose(*SMALL) for _ in range(self.between(1, 3))]
        if self.one_in(3):
            shape = [min(size, 3) for size in shape[:2]]
            shape[self.between(0, len(shape) - 1)] = self.choose(*PAST_A_BLOCK, *PAST_A_BLOCK, *PAST_THE_CHIP)
        return tuple(shape)

    def pick(self, suits=lambda x: True):
        """Mostly a recent value, so that chains grow long enough to fuse."""
        options = [x for x in self.known if suits(x)]
        return options[-1 - min(self.choose(0, 0, 0, 0, 1, 1, 2, 3, 5, 8), len(options) - 1)]

    def name(self, stem="n"):
        name = f"{stem}{len(self.lines)}"
        self.lines[name] = None
        return name

    def aside(self, text, shape, axis, exact=False, *, name=None):
        """A node that later moves do not pick."""
        known = Known(name or self.name(), tuple(shape), axis, exact)
        if known.size > self.most_values * (1 if axis else 40):
            raise TooLarge
        self.lines[known.name], self.types[known.name] = text, known
        return known

    def define(self, text, shape, axis, exact=False, *, name=None):
        self.known.append(self.aside(text, shape, axis, exact, name=name))
        return self.known[-1]

    def like(self, x, text, exact=False):
        return self.define(text, x.shape, x.axis, exact)

    def leaf(self, shape, axis, role=None, options=""):
        """The `role` starts its name, and tells `cases` what values to give it."""
        text = f"{'Input' if axis else 'ParameterTensor'} {{{dims(shape)}{options}}}"
        return self.aside(text, shape, axis, True, name=self.name(role or ("x" if axis else "w")))

    def weights(self, *shape):
        return self.leaf(shape, None)

    def fresh(self, shape, axis, role=None):
        """A leaf that can meet a value on the axis."""
        return self.leaf(shape, "*" if axis == "*" else None, role)

    def steady(self, x, across_rows=False):
        """x or a stand-in of its type, which a step function may see."""
        if x.exact:
            return x
        if self.precision == "double" and (x.axis in (None, "*") or not across_rows):
            return self.aside(f"{x} + {self.fresh(x.shape, x.axis, 'noise')}", x.shape, x.axis)
        leaf = self.fresh(x.shape, x.axis)
        return self.aside(f"ReconcileDynamicAxis ({leaf}, {x})", x.shape, x.axis, True)

    def partner(self, *operands):
        """A value that broadcasts against the operands."""
        shape, axis = common_shape(*operands), widest(*operands)

        def fits(y):
            on_one_axis = len({axis, y.axis} - {None, SEQUENCE}) < 2
            return on_one_axis and all(a == b or 1 in (a, b) for a, b in zip(shape, y.shape, strict=False))

        if self.one_in(4) or not any(map(fits, self.known)):
            stretched = [self.choose(size, size, 1) for size in shape][: self.between(1, len(shape))]
            return self.fresh(stretched, self.choose(None, axis))
        return self.choose(*[y for y in reversed(self.known) if fits(y)])

    def twin(self, x):
        """A value of x's shape, on its axis or on none."""
        twins = [y for y in self.known if y.shape == x.shape and y.axis in (None, x.axis) and y != x]
        return self.choose(*reversed(twins), None) or self.fresh(x.shape, x.axis)

    def reshaped(self, x, shape):
        """A value of any shape that depends on x."""
        if x.shape == tuple(shape):
            return x
        if x.size != math.prod(shape):
            flat = f"NewReshape ({x}, {x.size})"
            x = self.aside(f"Tanh ({self.weights(math.prod(shape), x.size)} * {flat})", [math.prod(shape)], x.axis)
        return self.aside(f"NewReshape ({x}, {dims(shape)})", shape, x.axis, x.exact)

    def attempt(self, move, x):
        before = dict(self.lines), list(self.known)
        try:
            move(self, x)
        except TooLarge:
            self.lines, self.known = before

    @property
    def text(self):
        return "".join(f"{name} = {text}\n" for name, text in self.lines.items())
