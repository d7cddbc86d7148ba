"""What each operator and `if` mean for each kind of value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.source import Site
from brainc.dsl.evaluate import rates
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.trampoline import Computation, Failed
from brainc.dsl.network.graph import Node
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Array, Composition, Function, Record, Value, is_whole, kind_of, member_path


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _remainder(a: float, b: float) -> float:
    return math.fmod(a, b) if b and not math.isinf(a) else math.nan


def _power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except (OverflowError, ValueError):
        if a < 0 and not b.is_integer():
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf


_Table = dict[str, Callable[[Any, Any], Value]]
_COMPARISONS: _Table = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN: dict[type, _Table] = {
    float: {
        **_COMPARISONS,
        **{"+": operator.add, "-": operator.sub, "*": operator.mul, ".*": operator.mul},
        **{"/": divide, "%": _remainder, "**": _power},
    },
    bool: {**_COMPARISONS, "&&": operator.and_, "||": operator.or_},
    str: {**_COMPARISONS, "+": operator.add},
}

# An operator's word in the names of its operands' nodes, and its operation on nodes. The words are CNTK's.
_OPERATORS = {
    "+": ("Plus", "Plus"),
    "-": ("Minus", "Minus"),
    "*": ("Times", "Times"),
    ".*": ("ElementTimes", "ElementTimes"),
    "/": ("Div", "ElementDivide"),
    "==": ("Equal", "Equal"),
    "!=": ("NotEqual", "NotEqual"),
    "<": ("LT", "Less"),
    "<=": ("LE", "LessEqual"),
    ">": ("GT", "Greater"),
    ">=": ("GT", "GreaterEqual"),
    "&&": ("And", "ElementTimes"),
    "||": ("Or", ""),
    "**": ("Power", "Pow"),
    "%": ("Modulus", "ElementMod"),
    ">>": ("Before", ""),
    "<<": ("Shift", ""),
    "with": ("With", ""),
}

_NODE_HELP = {"||": "for nodes that hold 0 and 1, use `BS.Boolean.Or (a, b)`"}


def binary(evaluator: BaseEvaluator, expression: syntax.Binary, scope: Record, path: str) -> Computation:
    symbol = expression.operator
    operands = member_path(path, f"{_OPERATORS[symbol][0]}Args")
    try:
        left = yield evaluator.evaluate(expression.left, scope, f"{operands}[0]")
    except Failed:
        yield evaluator.evaluate(expression.right, scope, f"{operands}[1]")  # for its errors
        raise
    right = yield evaluator.evaluate(expression.right, scope, f"{operands}[1]")

    if type(left) is type(right) and symbol in _PLAIN.get(type(left), ()):
        if type(left) is str:
            evaluator.steps += (len(left) + len(right)) // rates.CHARACTERS
            if symbol == "+" and len(left) + len(right) > limits.STRING_LENGTH:
                message = f"this string is longer than the limit of {limits.STRING_LENGTH:,} characters"
                raise evaluator.fail(message, evaluator.at(expression, scope))
        return _PLAIN[type(left)][symbol](left, right)

    site = evaluator.at(expression, scope)
    if isinstance(left, Node) or isinstance(right, Node):
        return _on_nodes(evaluator, symbol, left, right, site, path)
    if symbol == ">>" and isinstance(left, Function) and isinstance(right, Function):
        if len(right.head.definition.required) != 1:
            raise evaluator.fail("the function after `>>` must take one positional argument", site)
        return Composition(left, right)
    if symbol == "<<" and isinstance(left, Array) and is_whole(right):
        if not 0 <= right <= len(left.indices):
            raise evaluator.fail(f"`<<` cannot drop {right:.0f} items from an array of {len(left.indices)}", site)
        return left.without_first(int(right))
    if symbol == "with" and isinstance(left, Record) and isinstance(right, Record):
        raise evaluator.fail("`with` is not supported; CNTK never implemented it", site)
    help = "`Format (x, '')` turns a number into a string" if symbol == "+" and str in (type(left), type(right)) else ""
    raise evaluator.fail(f"`{symbol}` does not work on {kind_of(left)} and {kind_of(right)}", site, help=help)


def _on_nodes(evaluator: BaseEvaluator, symbol: str, left: Value, right: Value, site: Site, path: str) -> Value:
    if symbol in ("&&", "||") and bool in (type(left), type(right)):
        flag, node = (left, right) if type(left) is bool else (right, left)
        return node if flag == (symbol == "&&") else flag
    operation = _OPERATORS[symbol][1]
    if not operation or not (isinstance(left, Node | float) and isinstance(right, Node | float)):
        message = f"`{symbol}` does not work on {kind_of(left)} and {kind_of(right)}"
        help = _NODE_HELP.get(symbol, "")
        if isinstance(left, Function) or isinstance(right, Function):
            help = "the function may be missing its arguments"
        raise evaluator.fail(message, site, help=help)
    if symbol == "*" and float in (type(left), type(right)):
        operation = "ElementTimes"
    elif symbol == "/" and left == 1:
        return evaluator.nodes.from_operator("Reciprocal", symbol, [right], site, path)
    return evaluator.nodes.from_operator(operation, symbol, [left, right], site, path)


def prefix(evaluator: BaseEvaluator, expression: syntax.Prefix, scope: Record, path: str) -> Computation:
    symbol = expression.operator
    inner = path if symbol == "+" else member_path(path, "_not" if symbol == "!" else "_negate")
    value = yield evaluator.evaluate(expression.operand, scope, inner)
    if symbol == "!" and isinstance(value, bool):
        return not value
    if symbol == "-" and isinstance(value, float):
        return -value
    if symbol == "+" and isinstance(value, Node | float):
        return value
    site = evaluator.at(expression, scope)
    if not isinstance(value, Node):
        raise evaluator.fail(f"`{symbol}` does not work on {kind_of(value)}", site)
    if symbol == "!":
        return evaluator.nodes.from_operator("Minus", symbol, [1.0, value], site, path)
    return evaluator.nodes.from_operator("Negate", symbol, [value], site, path)


def conditional(evaluator: BaseEvaluator, expression: syntax.Conditional, scope: Record, path: str) -> Computation:
    condition = yield evaluator.evaluate(expression.condition, scope, member_path(path, "if"))
    if isinstance(condition, bool):
        return (yield evaluator.evaluate(expression.then if condition else expression.otherwise, scope, path))
    if not isinstance(condition, Node):
        message = f"a condition must be a boolean or a node, not {kind_of(condition)}"
        help = "compare it: `x != 0`" if isinstance(condition, float) else ""
        raise evaluator.fail(message, evaluator.at(expression.condition, scope), help=help)
    branches = {"then": expression.then, "else": expression.otherwise}
    values = yield evaluator.all(evaluator.evaluate(e, scope, member_path(path, word)) for word, e in branches.items())
    for branch, value in zip(branches.values(), values, strict=True):
        if not isinstance(value, Node | float):
            message = f"the condition is a node, so each branch must be a node or a number, not {kind_of(value)}"
            raise evaluator.fail(message, evaluator.at(branch, scope))
    return evaluator.nodes.from_operator("If", "if", [condition, *values], evaluator.at(expression, scope), path)
