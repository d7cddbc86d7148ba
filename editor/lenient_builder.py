"""Builds a syntax tree from rules that the real builder would refuse, such as a record with a name in it twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.tree_builder import TreeBuilder

HOLE = "_?"  # a name that no text can spell. The made-up names of members start with it too


class LenientBuilder(TreeBuilder):
    """It also notes where parameters are written, which the tree does not say."""

    def __init__(self) -> None:
        self.parameters: dict[int, list[syntax.Name]] = {}
        self._noted: list[syntax.Lambda] = []  # kept alive, so that no other object takes their ids

    def start(self, children: list[Any]) -> tuple[syntax.Binding, ...]:
        return super().start(children if isinstance(children[0], syntax.RecordLiteral) else [_distinct(children[0])])

    def record(self, children: list[Any]) -> syntax.Expression:
        return super().record([children[0], _distinct(children[1]), children[2]])

    def call(self, children: list[Any]) -> syntax.Expression:
        callee, (arguments, closer) = children
        return super().call([callee, (_distinct(arguments), closer)])

    def function_member(self, children: list[Any]) -> syntax.Binding:
        name, written, equals, body = children
        parameters = _parameters(written)
        member = super().function_member([name, parameters, equals, body])
        self._note(member.value, parameters[0])
        return member

    def array_member(self, children: list[Any]) -> syntax.Binding:
        parameters = [_parameters(written) for written in children[6:-2]]
        member = super().array_member([*children[:6], *parameters, *children[-2:]])
        assert isinstance(member.value, syntax.Tabulate) and isinstance(member.value.function, syntax.Lambda)
        self._note(member.value.function, [syntax.Name(children[2].text, children[2].place)])
        if parameters:
            self._note(member.value.function.body, parameters[0][0])
        return member

    def expression(self, children: list[Any]) -> syntax.Expression:
        try:
            return super().expression(children)
        except Error:
            operands = children[0][::2]
            return syntax.Prefix(
                "-", syntax.ArrayLiteral(operands, operands[0].place), operands[0].place
            )  # which fails

    def _note(self, function: syntax.Expression, parameters: Sequence[Any]) -> None:
        assert isinstance(function, syntax.Lambda)
        self._noted.append(function)
        self.parameters[id(function)] = [name for name in parameters if isinstance(name, syntax.Name)]


def _parameters(written: tuple[list[Any], Place]) -> tuple[list[Any], Place]:
    named = {item.name: item for item in written[0] if isinstance(item, syntax.Name | syntax.Binding)}
    return list(named.values()), written[1]


def _distinct(items: Sequence[Any]) -> list[Any]:
    """A definition that repeats a name becomes nameless."""
    first: dict[str, int] = {}
    return [
        item._replace(name=f"{HOLE}{index}")
        if isinstance(item, syntax.Binding) and first.setdefault(item.name, index) != index
        else item
        for index, item in enumerate(items)
    ]
