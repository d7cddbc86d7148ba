"""Reductions on a CPU: a state that elements and other states are merged into, in an order that never varies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Lanes, call, equal, larger, where
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.schedule.tiles import power_of_two

NOWHERE = 2**62  # the position that an argmax holds until it has seen a value
State = Sequence[Expression]


@dataclass(frozen=True)
class Reduction:
    """An element is a state too: its operands, and a total of 1 if the state has a further part."""

    parts: tuple[str, ...]
    neutral: tuple[float, ...]
    merge: Callable[[Code, State, State], State]
    finish: Callable[[State], Expression] = lambda state: state[0]


def _by(function: str, neutral: float) -> Reduction:
    return Reduction(("acc",), (neutral,), lambda _, a, b: [call(function, a[0], b[0])])


def _by_extreme(function: str, neutral: float) -> Reduction:
    """The element goes first: that operand is tested for NaN, and a test of the state would wait for the last merge."""
    return Reduction(("acc",), (neutral,), lambda _, a, b: [call(function, b[0], a[0])])


def rescaled(code: Code, peak_a: Expression, peak_b: Expression) -> tuple[Expression, Expression]:
    """The factors for two numbers that are held as multiples of exp(peak), to hold both by the larger peak."""
    gap = code.define("gap", where(equal(peak_a, peak_b), 0, peak_b - peak_a))
    scale = code.define("scale", call("exp_of_negative", -call("abs", gap)))
    rises = code.define("rises", e.cast(gap > 0, gap.dtype))  # as a number, since a choice would be a branch
    return code.define("old_share", larger(1 - rises, scale)), code.define("new_share", larger(rises, scale))


def _merge_exponentials(code: Code, a: State, b: State) -> State:
    """The last two parts are the peak and the total, and any before them is a sum with those weights."""
    old, new = rescaled(code, a[-2], b[-2])
    return [
        *(x * old + y * new for x, y in zip(a[:-2], b[:-2], strict=True)),
        larger(a[-2], b[-2]),
        a[-1] * old + b[-1] * new,
    ]


def _merge_largest(code: Code, a: State, b: State) -> State:
    """NaN beats all numbers, and the first of equals wins."""
    b_is_nan = call("ne", b[0], b[0])
    tie = equal(a[0], b[0]) | (call("ne", a[0], a[0]) & b_is_nan)
    take_b = code.define("is_larger", where(tie, b[1] < a[1], (b[0] > a[0]) | b_is_nan))
    return [where(take_b, y, x) for x, y in zip(a, b, strict=True)]


def _weighted_mean(state: State) -> Expression:
    """An infinite peak gives NaN, as the weights would."""
    total_of_values, peak, total = state
    return where(equal(total, 0), 0, total_of_values / total + (peak - peak))


REDUCTIONS = {
    "sum": _by("add", 0),
    "prod": _by("mul", 1),
    "max": _by_extreme("maximum", -math.inf),
    "min": _by_extreme("minimum", math.inf),
    "logsum": Reduction(("peak", "total"), (-math.inf, 0), _merge_exponentials, lambda s: s[0] + call("log", s[1])),
    "weighted": Reduction(("acc", "peak", "total"), (0, -math.inf, 0), _merge_exponentials, _weighted_mean),
    "argmax": Reduction(
        ("peak", "position"), (-math.inf, NOWHERE), _merge_largest, lambda s: where(equal(s[1], NOWHERE), -1, s[1])
    ),
}


def reduction_of(value: Value) -> Reduction:
    assert isinstance(value.op, p.Reduce | p.ReduceRows | p.ReducePairs)
    return REDUCTIONS[value.op.reduction]


def neutral_state(value: Value, *, wide: bool = False) -> State:
    """A `wide` sum is kept in double precision."""
    reduction, real = reduction_of(value), value.inputs[0].dtype.computed_in
    real = DType.DOUBLE if wide and real.is_real and reduction is REDUCTIONS["sum"] else real
    dtypes = [DType.INDEX if part == "position" else real for part in reduction.parts]
    return [e.number(x, dtype) for x, dtype in zip(reduction.neutral, dtypes, strict=True)]


def as_state(operands: Sequence[Expression], like: State) -> State:
    ones = [e.number(1, x.dtype) for x in like[len(operands) :]]
    return [*(e.cast(x, part.dtype) for x, part in zip(operands, like, strict=False)), *ones]


def sum_of_lanes(code: Code, x: Expression, width: int) -> Expression:
    """For a `width` that is a power of two."""
    while width > 1:
        width //= 2
        x = code.define("sum", e.some_lanes(x, 0, width, 0) + e.some_lanes(x, width, width, 0))
    return x


class Accumulator:
    """A reduction's state in registers, for each of some lanes."""

    def __init__(self, code: Code, value: Value, name: str, lanes: Lanes, *, wide: bool = False) -> None:
        self._code, self._value, self._reduction = code, value, reduction_of(value)
        self._neutral = neutral_state(value, wide=wide)
        self._state = [
            code.mutable(f"{name}_{part}", e.broadcast(x, lanes), value.origin)
            for part, x in zip(self._reduction.parts, self._neutral, strict=True)
        ]

    @classmethod
    def across_lanes(cls, code: Code, value: Value, name: str, width: int, *, wide: bool) -> Accumulator:
        """For elements that come up to `width` at a time, and are all to be merged in the end."""
        return cls(code, value, name, e.lane_numbers("lane", power_of_two(width)).lanes, wide=wide)

    @property
    def state(self) -> State:
        return self._state

    def start_from(self, state: State) -> None:
        for variable, x in zip(self._state, as_state(state, self._neutral), strict=True):
            self._code.assign(variable, x)

    def merge(self, operands: Sequence[Expression]) -> None:
        other = as_state(operands, self._neutral)
        merged = [self._code.define("merged", x) for x in self._reduction.merge(self._code, self._state, other)]
        for variable, x in zip(self._state, merged, strict=True):
            self._code.assign(variable, x, self._value.origin)

    def merge_lanes(self, operands: Sequence[Expression], lanes: Lanes) -> None:
        """Of operands that stand for these lanes, which may be fewer than the state's."""
        other = [e.broadcast(x, lanes) for x in as_state(operands, self._neutral)]
        if lanes != self._state[0].lanes:
            other = [e.some_lanes(x, 0, self._width, fill) for x, fill in zip(other, self._neutral, strict=True)]
        self.merge(other)

    @property
    def _width(self) -> int:
        return int(dict(self._state[0].lanes)["lane"])

    def result(self) -> Expression:
        return e.cast(self._reduction.finish(self._state), self._value.dtype)

    def result_of_all_lanes(self) -> Expression:
        state: State = self._state
        width = self._width
        while width > 1:
            width //= 2
            halves = [
                [
                    self._code.define("half", e.some_lanes(x, first, width, fill))
                    for x, fill in zip(state, self._neutral, strict=True)
                ]
                for first in (0, width)
            ]
            state = [self._code.define("merged", x) for x in self._reduction.merge(self._code, *halves)]
        return e.cast(self._reduction.finish(state), self._value.dtype)
