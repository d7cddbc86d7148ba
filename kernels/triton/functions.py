"""How each scalar function and reduction is written in Triton."""

from __future__ import annotations

import math
from dataclasses import dataclass

from brainc.lowering.ir.build import as_float32
from brainc.lowering.ir.graph import DType

NOWHERE = 2**62  # the position that an argmax holds until it has seen a value

# In these a plain number may stand for a constant, since Triton gives it the other operand's type.
OPERATORS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "quotient": "{} // {}",
    "remainder": "{} % {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "and": "{} & {}",
    "xor": "{} ^ {}",
    "where": "tl.where({}, {}, {})",
}
LIBDEVICE = ("tanh", "sinh", "cosh", "asin", "acos", "atan", "asinh", "atanh")
CALLS = {
    "neg": "-{}",
    "relu": "tl.where({0} < 0, 0, {0})",
    "logaddexp": "log_add({}, {})",
    "maximum": "larger({}, {})",
    "minimum": "smaller({}, {})",
    "sin": "sine({}, 0)",
    "cos": "sine({}, 1)",
    **{name: f"tl.{name}({{}})" for name in ("abs", "exp", "log", "sqrt", "floor", "sigmoid")},
    **{name: f"libdevice.{name}({{}})" for name in LIBDEVICE},
}


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else f"tl.{dtype}"


def number(value: float, dtype: DType) -> str:
    if not dtype.is_real:
        return str(int(value))
    if not math.isfinite(value):
        return f'float("{value}")'
    if dtype is DType.FLOAT:  # the shortest digits that give this float
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        return repr(next((x for x in shorter if abs(x) < 3.4e38 and as_float32(x) == value), value))
    return repr(float(value))


def is_plain(value: float, dtype: DType) -> bool:
    """Whether Triton keeps this constant exactly when it is written as a plain number, which it takes for float32."""
    if not dtype.is_real:
        return dtype is DType.INDEX and abs(value) < 2**31
    if value == 0 or not math.isfinite(value):
        return True
    return 1.2e-38 < abs(value) < 3.4e38 and as_float32(value) == value


@dataclass(frozen=True)
class Reducer:
    """A reduction as a state that merges in any order. In the templates {0} and {1} are the state's parts."""

    neutral: tuple[float, ...]
    merge: str  # followed by the other state's parts
    collapse: str  # along {axis}
    finish: str = "{0}"
    parts: tuple[str, ...] = ("acc",)


def _by_combiner(neutral: float, combiner: str) -> Reducer:
    return Reducer((neutral,), combiner + "({0}, {1})", f"tl.reduce({{0}}, {{axis}}, {combiner}, keep_dims=True)")


def _exponential(finish: str) -> Reducer:
    collapse = "collapse_exponentials({0}, {1}, {axis})"
    return Reducer((-math.inf, 0), "merge_exponentials({0}, {1}, {2}, {3})", collapse, finish, ("peak", "total"))


REDUCERS = {
    "sum": Reducer((0,), "{0} + {1}", "tl.sum({0}, {axis}, keep_dims=True)"),
    "prod": _by_combiner(1, "product"),
    "max": _by_combiner(-math.inf, "larger"),
    "min": _by_combiner(math.inf, "smaller"),
    "logsum": _exponential("{0} + tl.log({1})"),
    "expsum": _exponential("{1}"),
    "weighted": Reducer(
        (0, -math.inf, 0),
        "merge_weighted({0}, {1}, {2}, {3}, {4}, {5})",
        "collapse_weighted({0}, {1}, {2}, {axis})",
        "tl.where({2} == 0, 0, {0} / {2} + ({1} - {1}))",  # an infinite peak gives NaN, as the weights would
        ("acc", "peak", "total"),
    ),
    "argmax": Reducer(
        (-math.inf, NOWHERE),
        "first_largest({0}, {1}, {2}, {3})",
        "tl.reduce(({0}, {1}), {axis}, first_largest, keep_dims=True)",
        f"tl.where({{1}} == {NOWHERE}, -1, {{1}})",
        ("peak", "position"),
    ),
}
