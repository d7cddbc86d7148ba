"""Builds a syntax tree from rules that the real builder would refuse, such as a record with a name in it twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.tree_builder import TreeBuilder

MADE_UP = "_?"  # a name that no text can spell. The made-up names of members start with it too


class LenientBuilder(TreeBuilder):
    """Never raises: what the real builder refuses is left out, renamed, or made to fail when evaluated."""

    def start(self, children: list[Any]) -> tuple[syntax.Binding, ...]:
        return super().start(children if isinstance(children[0], syntax.RecordLiteral) else [_distinct(children[0])])

    def record(self, children: list[Any]) -> syntax.Expression:
        return super().record([children[0], _distinct(children[1]), children[2]])

    def call(self, children: list[Any]) -> syntax.Expression:
        callee, (arguments, closer) = children
        return super().call([callee, (_distinct(arguments), closer)])

    def function_member(self, children: list[Any]) -> syntax.Binding:
        name, written, equals, body = children
        return super().function_member([name, _parameters(written), equals, body])

    def array_member(self, children: list[Any]) -> syntax.Binding:
        return super().array_member([*children[:6], *map(_parameters, children[6:-2]), *children[-2:]])

    def function(self, children: list[Any]) -> syntax.Expression:
        left, _, body = children
        if isinstance(left, syntax.Name):
            return super().function(children)
        return syntax.Prefix("-", syntax.ArrayLiteral([left, body], left.place), left.place)  # holds both, and fails


def _parameters(written: tuple[list[Any], Place]) -> tuple[list[Any], Place]:
    named = {item.name: item for item in written[0] if isinstance(item, syntax.Name | syntax.Binding)}
    return list(named.values()), written[1]


def _distinct(items: Sequence[Any]) -> list[Any]:
    """A definition that repeats a name becomes nameless."""
    first: dict[str, int] = {}
    return [
        item._replace(name=f"{MADE_UP}{index}")
        if isinstance(item, syntax.Binding) and first.setdefault(item.name, index) != index
        else item
        for index, item in enumerate(items)
    ]
