"""The grammar's rules to the nodes of the syntax tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, error
from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.grammars import Token
from brainc.dsl.syntax.tree import Binding, Expression

_Arguments = tuple[list[Expression | Binding], Place]


def _distinct(names: Sequence[Binding | syntax.Name], what: str) -> None:
    first: dict[str, Place] = {}
    faults = []
    for item in names:
        if item.name in first:
            label = Label(first[item.name].span, "the first time")
            faults.append(Diagnostic(f"`{item.name}` is {what} twice", item.place.span, (label,)))
        first.setdefault(item.name, item.place)
    if faults:
        raise Error(*faults[:10])


def _function(name: Token, parameters: _Arguments, body: Expression) -> syntax.Lambda:
    names: list[Binding | syntax.Name] = []
    for parameter in parameters[0]:
        if not isinstance(parameter, Binding | syntax.Name):
            raise error("a parameter must be a name, or `name = default`", parameter.place.span)
        names.append(parameter)
    _distinct(names, "a parameter")
    required = tuple(p for p in names if isinstance(p, syntax.Name))
    optional = tuple(p for p in names if isinstance(p, Binding))
    return syntax.Lambda(tuple(p.name for p in required), optional, body, name.place, required)


def _of_one(parameter: syntax.Name, body: Expression, place: Place) -> syntax.Lambda:
    return syntax.Lambda((parameter.name,), (), body, place, (parameter,))


def _extend(children: list[Any]) -> list[Any]:
    """For a rule `list: item | list SEPARATOR item`."""
    if len(children) == 1:
        return children
    items: list[Any] = children[0]
    items.append(children[2])
    return items


class TreeBuilder:
    """A method for each rule of the grammar. It is given the rule's children as soon as the rule is matched."""

    items = argument_list = staticmethod(_extend)

    def start(self, children: list[Any]) -> tuple[Binding, ...]:
        if isinstance(children[0], syntax.RecordLiteral):
            return children[0].members
        _distinct(children[0], "defined")
        return tuple(children[0])

    def members(self, children: list[Any]) -> list[Binding]:
        members: list[Binding] = children[0] if children else []
        members += children[1:2]
        return members

    def value_member(self, children: list[Any]) -> Binding:
        name, _, value = children
        return Binding(name.value, value, name.place)

    def function_member(self, children: list[Any]) -> Binding:
        name, parameters, _, body = children
        return Binding(name.value, _function(name, parameters, body), name.place)

    def array_member(self, children: list[Any]) -> Binding:
        name, _, counter, _, (first, last), _, *parameters, _, body = children
        item = _function(name, parameters[0], body) if parameters else body
        function = _of_one(syntax.Name(counter.value, counter.place), item, name.place)
        return Binding(name.value, syntax.Tabulate(first, last, function, name.place), name.place)

    def function(self, children: list[Any]) -> Expression:
        parameter, arrow, body = children
        if not isinstance(parameter, syntax.Name):
            help = "inside a `:` list or after an operator, put the function in parentheses: `(x => ...)`"
            raise error("`=>` needs one parameter name on its left", arrow.place.span, help=help)
        return _of_one(parameter, body, parameter.place.through(arrow.place))

    def join(self, children: list[Any]) -> Expression:
        left, _, right = children
        items = left.items if isinstance(left, syntax.ArrayLiteral) else [left]
        items.append(right)
        return syntax.ArrayLiteral(items, left.place.through(right.place))

    def binary(self, children: list[Any]) -> Expression:
        left, operator, right = children
        return syntax.Binary(operator.value, left, right, operator.place)

    def prefix(self, children: list[Any]) -> Expression:
        operator, operand = children
        return syntax.Prefix(operator.value, operand, operator.place.through(operand.place))

    def conditional(self, children: list[Any]) -> Expression:
        keyword, condition, _, then, _, otherwise = children
        return syntax.Conditional(condition, then, otherwise, keyword.place)

    def select(self, children: list[Any]) -> Expression:
        target, _, name = children
        return syntax.Select(target, syntax.Name(name.value, name.place), target.place.through(name.place))

    def index(self, children: list[Any]) -> Expression:
        target, _, position, closer = children
        return syntax.Index(target, position, target.place.through(closer.place))

    def call(self, children: list[Any]) -> Expression:
        callee, (arguments, closer) = children
        named = [argument for argument in arguments if isinstance(argument, Binding)]
        _distinct(named, "given")
        positional = tuple(argument for argument in arguments if not isinstance(argument, Binding))
        return syntax.Apply(callee, positional, tuple(named), callee.place.through(closer))

    def number(self, children: list[Token]) -> Expression:
        text, place = children[0].value, children[0].place
        return syntax.Literal(float(int(text, 16) if text[1:2] in ("x", "X") else text), place)

    def string(self, children: list[Token]) -> Expression:
        return syntax.Literal(children[0].value[1:-1], children[0].place)

    def boolean(self, children: list[Token]) -> Expression:
        return syntax.Literal(children[0].value == "true", children[0].place)

    def name(self, children: list[Token]) -> Expression:
        return syntax.Name(children[0].value, children[0].place)

    def new(self, children: list[Any]) -> Expression:
        keyword, kind, record = children
        return syntax.New(syntax.Name(kind.value, kind.place), record, keyword.place.through(kind.place))

    def tabulate(self, children: list[Any]) -> Expression:
        keyword, _, (first, last), closer, function = children
        return syntax.Tabulate(first, last, function, keyword.place.through(closer.place))

    def array(self, children: list[Any]) -> Expression:
        opener, *items, closer = children
        return syntax.ArrayLiteral(items[0] if items else [], opener.place.through(closer.place))

    def group(self, children: list[Expression]) -> Expression:
        return children[1]

    def record(self, children: list[Any]) -> Expression:
        opener, members, closer = children
        _distinct(members, "defined")
        return syntax.RecordLiteral(tuple(members), opener.place.through(closer.place))

    def bounds(self, children: list[Expression]) -> tuple[Expression, Expression]:
        return children[0], children[2]

    def arguments(self, children: list[Any]) -> _Arguments:
        return children[1] if len(children) == 3 else [], children[-1].place
