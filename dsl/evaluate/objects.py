"""`new T {...}`: the built-in objects through which the library reaches the host."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import suggest
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.evaluate import actions, editing, models, rates
from brainc.dsl.evaluate.base import BaseEvaluator
from brainc.dsl.evaluate.factory import Fields, node_from_record
from brainc.dsl.evaluate.operators import divide
from brainc.dsl.evaluate.trampoline import Computation
from brainc.dsl.network.graph import Node
from brainc.dsl.ops import kinds
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Array, Function, Record, Value, kind_of, show_number


def new(evaluator: BaseEvaluator, expression: syntax.New, scope: Record, path: str) -> Computation:
    kind = expression.kind.name
    if kind not in _CONSTRUCTORS:
        help = suggest(kind, _CONSTRUCTORS)
        raise evaluator.fail(f"`new` knows no type `{kind}`", evaluator.at(expression.kind, scope), help=help)
    # CNTK starts names afresh inside the record of a node or a network.
    inner = "" if kind in ("ComputationNode", "ComputationNetwork") else path
    record = yield evaluator.evaluate(expression.record, scope, inner)
    site = evaluator.at(expression, scope)
    if not isinstance(record, Record):
        raise evaluator.fail(f"`new {kind}` needs a record, not {kind_of(record)}", site)
    return (yield _CONSTRUCTORS[kind](Fields(evaluator, record, site, path, f"new {kind}")))


def _sequence(name: str, kind: kinds.Kind) -> Callable[[Fields], Computation]:
    """Shapes and vectors are plain arrays here, so their constructors only check."""

    def construct(fields: Fields) -> Computation:
        yield fields.read(name, kind)
        return (yield fields.value(name))

    return construct


def _text(value: Value, how: str = "") -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"%{how}f" % value if how else show_number(value)
    if isinstance(value, str):
        return value
    return f"{value.name} = {value.op.name}" if isinstance(value, Node) else kind_of(value)


def _display(fields: Fields, name: str, how: str = "") -> Computation:
    leaves = yield fields.evaluator.leaves(fields.thunk(name))
    parts, length = [], 0
    for leaf in leaves:
        parts.append(_text(leaf.value, how))
        length += len(parts[-1])
        _spend(fields, length, len(parts[-1]))
    return " : ".join(parts)


def _spend(fields: Fields, length: int, work: int) -> None:
    fields.evaluator.steps += work // rates.CHARACTERS
    if length > limits.STRING_LENGTH:
        raise fields.fail(f"this string is longer than the limit of {limits.STRING_LENGTH:,} characters")


def _string_function(fields: Fields) -> Computation:
    what = yield fields.read("what", kinds.choice("Format", "Replace", "Substr", "Chr"))
    if what == "Format":
        how = yield fields.read("how", kinds.text)
        if not re.fullmatch(r"[-+ 0]*[0-9]{0,2}(\.[0-9]{0,2})?", how):
            raise fields.fail(f"{how!r} is not a format", help="give a width and a precision, as in '8.3', or ''")
        return (yield _display(fields, "arg", how))
    if what == "Chr":
        return chr((yield fields.read("arg", kinds.whole(0, 0xD7FF))))
    text = yield fields.read("arg", kinds.text)
    if what == "Substr":
        start = yield fields.read("pos", kinds.whole(-len(text), len(text)))
        count = yield fields.read("chars", kinds.whole(0))
        _spend(fields, 0, len(text))
        return text[start:][:count]
    old, replacement = (yield fields.read("replacewhat", kinds.text)), (yield fields.read("withwhat", kinds.text))
    if not old:
        return text
    length = len(text) + text.count(old) * (len(replacement) - len(old))
    _spend(fields, length, max(length, len(text)))
    return text.replace(old, replacement)


def _numeric_function(fields: Fields) -> Computation:
    what = yield fields.read("what", kinds.choice("Length", "Mod", "IntDiv", "Floor", "Count"))
    if what == "Count":
        return float(len((yield fields.evaluator.leaves(fields.thunk("arg")))))
    if what == "Length":
        value = yield fields.value("arg")
        if not isinstance(value, str | Array):
            help = "a node's number of values is `x.dim`" if isinstance(value, Node) else ""
            raise fields.fail(f"`Length` needs an array or a string, not {kind_of(value)}", help=help)
        return float(len(value.indices if isinstance(value, Array) else value))
    if what == "Floor":
        number = yield fields.read("arg", kinds.number)
        return float(math.floor(number)) if math.isfinite(number) else number
    numbers = yield fields.read("args", kinds.several(kinds.whole()))
    if len(numbers) != 2 or numbers[1] == 0:
        raise fields.fail(f"`{what}` needs two whole numbers, of which the second is not 0")
    remainder = math.fmod(*numbers)  # as in C, the quotient is rounded towards 0
    return (remainder if what == "Mod" else divide(numbers[0] - remainder, numbers[1])) + 0.0


def _compare_function(fields: Fields) -> Computation:
    tests: dict[str, Any] = {"IsArray": Array, "IsDouble": float, "IsBool": bool, "IsFunction": Function}
    what = yield fields.read("what", kinds.choice("IsSameObject", *tests))
    value = yield fields.value("args")
    if what in tests:
        return isinstance(value, tests[what])
    if not isinstance(value, Array) or len(value.indices) != 2:
        raise fields.fail("`IsSameObject` needs two values")
    first, second = yield fields.evaluator.all(fields.evaluator.force(value.item(i)) for i in value.indices)
    return first is second


def _print(fields: Fields) -> Computation:
    text = yield _display(fields, "what")
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)
    return text


def _fail(fields: Fields) -> Computation:
    raise fields.fail((yield _display(fields, "what"))[:2000])


def _debug(fields: Fields) -> Computation:
    if (yield fields.read("enabled", kinds.flag, True)):
        say, value = (yield fields.read("say", kinds.text, "")), (yield _display(fields, "value"))
        print(printable(f"{say}: {value}" if say else value), file=sys.stderr)
    return (yield fields.value("value"))


_CONSTRUCTORS: dict[str, Callable[[Fields], Computation]] = {
    "ComputationNode": node_from_record,
    "ComputationNetwork": models.construct,
    "ComputationNetworkFromFile": models.load,
    "ComputationNetworkWithEdits": editing.edit,
    "CloneFunctionConfigLambda": editing.clone_function,
    **{kind: actions.constructor(kind) for kind in actions.KINDS},
    "TensorShape": _sequence("dims", kinds.shape),
    "IntVector": _sequence("items", kinds.several(kinds.whole())),
    "SizeVector": _sequence("items", kinds.several(kinds.whole(0))),
    "BoolVector": _sequence("items", kinds.several(kinds.flag)),
    "StringFunction": _string_function,
    "NumericFunction": _numeric_function,
    "CompareFunction": _compare_function,
    "PrintAction": _print,
    "FailAction": _fail,
    "Debug": _debug,
}
