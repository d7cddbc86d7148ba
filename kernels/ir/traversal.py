"""Walks over the kernel IR. Parts are found by their fields' annotations, so a new kind of node needs no edit here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from brainc.kernels.ir.expressions import Call, Expression, Number, Variable
from brainc.kernels.ir.statements import Statement

Part = TypeVar("Part", bound=Expression | Statement)


def _find_fields(kind: Any, holding: str) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if holding in str(field.type))


_fields_of: Callable[[type, str], tuple[str, ...]] = cache(_find_fields)


def operands_of(node: Expression | Statement) -> list[Expression]:
    """The expressions that it reads directly."""
    found: list[Expression] = []
    for name in _fields_of(type(node), "Expression"):
        held = getattr(node, name)
        if isinstance(held, Expression):
            found.append(held)
        elif held is not None:
            found.extend(held)
    return found


def with_operands(node: Part, change: Callable[[Expression], Expression]) -> Part:
    """A copy, with each operand changed. A statement's bodies are shared with the original."""
    copy = object.__new__(type(node))
    state = vars(copy)
    state.update(vars(node))
    for name in _fields_of(type(node), "Expression"):
        held = state[name]
        if isinstance(held, Expression):
            state[name] = change(held)
        elif held is not None:
            state[name] = tuple(map(change, held))
    return copy


def expressions_in(node: Expression | Statement) -> list[Expression]:
    """All that it reads, at any depth, outermost first. A statement's bodies are left out."""
    found = [node] if isinstance(node, Expression) else operands_of(node)
    for expression in found:
        if isinstance(expression, Call):
            found += expression.operands
        elif not isinstance(expression, (Variable, Number)):
            found += operands_of(expression)
    return found


def variables_in(node: Expression | Statement) -> list[Variable]:
    """Once for each time that it is read."""
    return [x for x in expressions_in(node) if isinstance(x, Variable)]


def bodies_of(statement: Statement) -> dict[str, list[Statement]]:
    """By the name of their field."""
    return {name: getattr(statement, name) for name in _fields_of(type(statement), "Statement")}


def all_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    """In the order of their text."""
    for statement in statements:
        yield statement
        for body in bodies_of(statement).values():
            yield from all_statements(body)
