"""The scalar functions of `Map`, each with its derivative. The back ends have a row for each name."""

from __future__ import annotations

from functools import partial

from brainc.lowering.ir.build import COMPARISONS, add, apply, cast, div, exp, gt, le, lt, mul, neg, sub, where
from brainc.lowering.ir.graph import Value
from brainc.lowering.ir.primitives import GradientRule

_sqrt = partial(apply, "sqrt")


def _one_less_square(x: Value) -> Value:
    return mul(sub(1, x), add(1, x))


def share(x: Value, logsum: Value) -> Value:
    """exp(x - logsum): x's part in a log-sum, which is none where x is minus infinity."""
    return where(apply("eq", x, -float("inf")), 0, exp(sub(x, logsum)))


# name -> (dy, y, *operands) -> a gradient for each operand, in the result's shape; None if no gradient flows.
FUNCTIONS: dict[str, GradientRule | None] = {
    "add": lambda dy, y, a, b: (dy, dy),
    "sub": lambda dy, y, a, b: (dy, neg(dy)),
    "mul": lambda dy, y, a, b: (mul(dy, b), mul(dy, a)),
    "div": lambda dy, y, a, b: (div(dy, b), neg(div(mul(dy, y), b))),
    "logaddexp": lambda dy, y, a, b: (mul(dy, share(a, y)), mul(dy, share(b, y))),
    "where": lambda dy, y, c, a, b: (None, where(c, dy, 0), where(c, 0, dy)),
    "cast": lambda dy, y, x: (cast(dy, x.dtype),),
    "neg": lambda dy, y, x: (neg(dy),),
    "abs": lambda dy, y, x: (mul(dy, sub(cast(gt(x, 0), x.dtype), cast(lt(x, 0), x.dtype))),),
    "relu": lambda dy, y, x: (where(le(y, 0), 0, dy),),
    "exp": lambda dy, y, x: (mul(dy, y),),
    "log": lambda dy, y, x: (div(dy, x),),
    "sqrt": lambda dy, y, x: (div(dy, add(y, y)),),
    "sigmoid": lambda dy, y, x: (mul(dy, mul(y, sub(1, y))),),
    "tanh": lambda dy, y, x: (mul(dy, sub(1, mul(y, y))),),
    "sin": lambda dy, y, x: (mul(dy, apply("cos", x)),),
    "cos": lambda dy, y, x: (neg(mul(dy, apply("sin", x))),),
    "sinh": lambda dy, y, x: (mul(dy, apply("cosh", x)),),
    "cosh": lambda dy, y, x: (mul(dy, apply("sinh", x)),),
    "asin": lambda dy, y, x: (div(dy, _sqrt(_one_less_square(x))),),
    "acos": lambda dy, y, x: (neg(div(dy, _sqrt(_one_less_square(x)))),),
    "atan": lambda dy, y, x: (div(dy, add(1, mul(x, x))),),
    "asinh": lambda dy, y, x: (div(dy, _sqrt(add(1, mul(x, x)))),),
    "atanh": lambda dy, y, x: (div(dy, _one_less_square(x)),),
    **dict.fromkeys(("floor", "and", "quotient", "remainder", "xor", *COMPARISONS)),
    **dict.fromkeys(("maximum", "minimum")),  # for learners, which are not differentiated
}
