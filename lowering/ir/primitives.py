"""The primitives that every node is lowered to. `build` has a typed constructor for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.lowering.ir.graph import Axis, Op, Value

# `expsum` is the sum of exp(x - max(x)), which one pass can find beside the maximum.
# `argmax` takes a second input, the positions, and gives the least one at which x is largest.
# `weighted` takes a second input, the scores, and sums x with their softmax as its weights.
Reduction = Literal["sum", "prod", "max", "min", "logsum", "expsum", "argmax", "weighted"]
Column = Literal["sequence", "start", "end", "count", "order", "time"]
GradientRule = Callable[..., Sequence[Value | None]]


@dataclass(frozen=True)
class Input(Op):
    """A buffer that the caller supplies."""

    name: str
    parameter: bool = False


@dataclass(frozen=True)
class Constant(Op):
    value: float


@dataclass(frozen=True)
class Iota(Op):
    """Each element's position in memory order."""


@dataclass(frozen=True)
class Rows(Op):
    """Each row's number. Its input, if any, is the `Compact` that decides how many rows there are."""


@dataclass(frozen=True)
class Table(Op):
    """(rows) -> part of an axis's layout: each row's sequence, each sequence's bounds, or the number of rows.

    Inside a loop, also each running sequence's number (`order`), and the number of the step (`time`).
    """

    column: Column


@dataclass(frozen=True)
class Map(Op):
    """A function of `scalars.FUNCTIONS`, elementwise. Operands broadcast, and may lack the result's axis."""

    function: str


@dataclass(frozen=True)
class Reshape(Op):
    same_memory = True


@dataclass(frozen=True)
class Broadcast(Op):
    pass


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]


@dataclass(frozen=True)
class Slice(Op):
    dim: int
    begin: int


@dataclass(frozen=True)
class Concat(Op):
    dim: int


@dataclass(frozen=True)
class Spread(Op):
    """(x, rows) -> x, which has no axis or one row a sequence, at each of the rows."""


@dataclass(frozen=True)
class Relabel(Op):
    """(x, rows) -> x on another axis, with the same lengths."""


@dataclass(frozen=True)
class Agree(Op):
    """(rows, other rows) -> rows, once the host has seen that the two axes have equal lengths."""

    complaint: Diagnostic
    or_single: bool = False  # the other axis may instead have one row in every sequence that is not empty


@dataclass(frozen=True)
class Checked(Op):
    """(x, ok) -> x. Raises a flag on the device wherever `ok` is false."""

    complaint: Diagnostic


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces static dimensions, and drops them."""

    reduction: Reduction
    dims: tuple[int, ...]


@dataclass(frozen=True)
class ReduceRows(Op):
    """Reduces the rows of each sequence, or all rows if the result has no axis."""

    reduction: Reduction


@dataclass(frozen=True)
class Gather(Op):
    """(x, [row], [slot]) -> x[row, slot]. `slot` indexes x's first static dimension, and may have any shape."""

    by_row: bool
    by_slot: bool
    holes: bool = False  # an index may be negative, which gives zeros


@dataclass(frozen=True)
class Scatter(Op):
    """(base, x, [row], [slot]) -> base, with x added at [row, slot]: the transpose of `Gather`."""

    by_row: bool
    by_slot: bool
    holes: bool = False
    overwrites: bool = False  # a loop's step storing its results, in the base's own buffer


def index_pair(indices: Sequence[Value], by_row: bool) -> tuple[Value | None, Value | None]:
    """The row and slot among the index inputs of a gather or scatter."""
    padded = [*([] if by_row else [None]), *indices, None]
    return padded[0], padded[1]


@dataclass(frozen=True)
class RangeSum(Op):
    """(x, low, high) -> the sum of x's rows from low up to high. The ranges follow each other without gaps."""


@dataclass(frozen=True)
class Search(Op):
    """(sorted, low, high, key) -> the first row from low up to high at which `sorted` exceeds key, or high."""


@dataclass(frozen=True)
class Compact(Op):
    """(weights) -> how many samples `Where` has emitted up to each row of a sequence. Gives `axis` its lengths."""

    axis: Axis
    epsilon: float
    complaint: Diagnostic  # if there would be too many


class SeveralResults(Op):
    """Its value has no numbers of its own: only `Result` may read it."""

    def buffers(self, value: Value) -> list[int]:
        """The positions of the inputs that it reads from memory."""
        return [i for i, x in enumerate(value.inputs) if not isinstance(x.op, Rows | Constant)]


@dataclass(frozen=True)
class Result(Op):
    number: int


@dataclass(frozen=True)
class Tap:
    """The input of a loop's body that holds one of its results from `delay` steps before (or, if negative, after)."""

    previous: Value
    result: int
    delay: int


@dataclass(frozen=True, eq=False)
class Loop(SeveralResults):
    """(an initial value for each tap, operands, rows) -> the body's results at every step of every sequence.

    An operand has the loop's axis, one row a sequence, or no axis. All delays have one sign.
    """

    results: tuple[Value, ...] = field(repr=False)
    taps: tuple[Tap, ...] = field(repr=False)
    operands: tuple[Value, ...] = field(repr=False)  # the body's inputs that stand for the loop's


@dataclass(frozen=True)
class Scan(Op):
    """(a, b) -> y, where y[t] = a[t] * y[t - 1] + b[t] along each sequence, from y = 0."""

    backwards: bool
    chooses: bool  # a zero in `a` comes from an `If`, so it drops the state even if that is not finite


@dataclass(frozen=True)
class Sort(Op):
    """(keys) -> the row numbers in a stable order of the keys. A library call."""


@dataclass(frozen=True)
class MatMul(Op):
    """A product of two matrices, row by row; summed over the rows if the result has no axis. A library call."""

    transpose_a: bool
    transpose_b: bool


@dataclass(frozen=True)
class TiledProduct(Op):
    """(x, panels) -> each row's (n, k) matrix times weights that are packed as (panels, k, columns of a panel)."""


@dataclass(frozen=True)
class Convolution(Op):
    """One of y = x (*) w, given the other two in the order x, w, y; x and w are then the sums that gradients are.

    A sample of x is (images, channels, *space), of y (images, maps, *space), and w, which has no axis, is
    (maps, channels / groups, *space). A library call.
    """

    role: Literal["x", "w", "y"]
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # on both sides
    dilation: tuple[int, ...]
    groups: int = 1


@dataclass(frozen=True, eq=False)
class Copy(Op):
    """A value in a buffer of its own, which is never shared or cached."""


@dataclass(frozen=True)
class Stated(Op):
    """(y, *xs) -> y, with `rule(dy, y, *xs)` as the gradients of the xs in place of y's own gradient.

    A rule that is not `binding` only computes the same gradient more cheaply; the torch back end ignores it,
    and so checks it.
    """

    same_memory = True
    rule: GradientRule = field(repr=False)
    binding: bool = True


STATIC_VIEWS = (Reshape, Broadcast, Transpose, Slice)
NEUTRAL = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}  # what a reduction of nothing gives
COMPACT_CEILING = 2**40  # `Compact` stops counting here, far past what the host accepts
LIBRARY_CALLS = (MatMul, Sort, Convolution)


def uncast(value: Value) -> Value:
    """The value before any reshapes and casts."""
    while isinstance(value.op, Reshape) or value.op == Map("cast"):
        value = value.inputs[0]
    return value
