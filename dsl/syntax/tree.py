"""The syntax tree. An expression's `place` is where a message about it puts the caret."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from brainc.dsl.diagnostics.source import Place


class Binding(NamedTuple):
    """`name = value`: a record's member, a named argument, or an optional parameter."""

    name: str
    value: Expression
    place: Place


class Literal(NamedTuple):
    value: Any
    place: Place


class Name(NamedTuple):
    name: str
    place: Place


class Select(NamedTuple):
    """`target.member`."""

    target: Expression
    member: Name
    place: Place


class Index(NamedTuple):
    target: Expression
    position: Expression
    place: Place


class Apply(NamedTuple):
    """A call, with either kind of bracket."""

    callee: Expression
    positional: tuple[Expression, ...]
    named: tuple[Binding, ...]
    place: Place


class Prefix(NamedTuple):
    operator: str
    operand: Expression
    place: Place


class Binary(NamedTuple):
    operator: str
    left: Expression
    right: Expression
    place: Place


class Conditional(NamedTuple):
    condition: Expression
    then: Expression
    otherwise: Expression
    place: Place


class Lambda(NamedTuple):
    """A function: `x => body`, or what `f (x, k=1) = body` defines."""

    required: tuple[str, ...]
    optional: tuple[Binding, ...]
    body: Expression
    place: Place
    required_as_written: tuple[Name, ...] = ()  # with their places, for the editor


class RecordLiteral(NamedTuple):
    members: tuple[Binding, ...]
    place: Place


class ArrayLiteral(NamedTuple):
    items: list[Expression]  # not a tuple, so that `((a : b) : c) : d` can extend it in place
    place: Place


class Tabulate(NamedTuple):
    """`array [first..last] (function)`."""

    first: Expression
    last: Expression
    function: Expression
    place: Place


class New(NamedTuple):
    """`new Kind {...}`."""

    kind: Name
    record: Expression
    place: Place


class Deferred(NamedTuple):
    """Work that the evaluator puts off as it would an expression. No text parses to this."""

    start: Callable[[], Any]
    place: Place


Expression = (
    Literal
    | Name
    | Select
    | Index
    | Apply
    | Prefix
    | Binary
    | Conditional
    | Lambda
    | RecordLiteral
    | ArrayLiteral
    | Tabulate
    | New
    | Deferred
)
