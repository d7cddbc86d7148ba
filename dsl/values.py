"""What an expression can be worth: a float, bool or str, a `Node`, or one of the classes here."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.source import Call, Place, Site
from brainc.dsl.network.graph import Node
from brainc.dsl.syntax import tree as syntax

Value = Any

# What a thunk holds in place of a value.
UNEVALUATED, RUNNING, FAILED = object(), object(), object()


class Thunk:
    """An expression that is evaluated on first use, once. `path` names the nodes that it makes."""

    __slots__ = ("expression", "name", "path", "scope", "value")

    def __init__(self, expression: syntax.Expression, scope: Record, path: str, name: str = "") -> None:
        self.expression = expression
        self.scope = scope
        self.path = path
        self.name = name
        self.value: Value = expression.value if type(expression) is syntax.Literal else UNEVALUATED


class Record:
    """A record, which is also the scope of its members; or the scope of one call's arguments."""

    __slots__ = ("bindings", "call", "depth", "members", "outer", "path")

    def __init__(self, members: dict[str, Thunk], outer: Record | None, call: Call | None, path: str = "") -> None:
        self.members = members
        self.outer = outer
        self.call = call
        self.path = path
        self.depth: int = outer.depth + 1 if outer else 0
        self.bindings: tuple[syntax.Binding, ...] = ()

    def place_of(self, name: str) -> Place:
        """Where one of its own members is defined."""
        return next((x.place for x in self.bindings if x.name == name), self.members[name].expression.place)

    def define(self, bindings: tuple[syntax.Binding, ...]) -> Record:
        self.bindings = bindings
        for name, value, _ in bindings:
            self.members[name] = Thunk(value, self, member_path(self.path, name), name)
        return self

    def lookup(self, name: str) -> Thunk | None:
        scope: Record | None = self
        while scope is not None:
            if name in scope.members:
                return scope.members[name]
            scope = scope.outer
        return None

    def visible(self) -> Iterator[str]:
        scope: Record | None = self
        while scope is not None:
            yield from scope.members
            scope = scope.outer


class Array:
    """Items are made when first asked for, so a long array that is hardly used costs little."""

    __slots__ = ("_items", "_make", "_shift", "indices")

    def __init__(self, indices: range, make: Callable[[int], Thunk]) -> None:
        self.indices = indices
        self._make = make
        self._items: dict[int, Thunk] = {}
        self._shift = 0

    def item(self, index: int) -> Thunk:
        index += self._shift
        if index not in self._items:
            self._items[index] = self._make(index)
        return self._items[index]

    def without_first(self, count: int) -> Array:
        """An array with the same first index, which shares its items with this one."""
        rest = Array(range(self.indices.start, self.indices.stop - count), self._make)
        rest._items, rest._shift = self._items, self._shift + count
        return rest


class Closure:
    """A function, with the scope that it was written in."""

    __slots__ = ("defaults", "definition", "scope")

    def __init__(self, definition: syntax.Lambda, scope: Record, defaults: dict[str, Thunk]) -> None:
        self.definition = definition
        self.scope = scope
        self.defaults = defaults

    @property
    def head(self) -> Closure:
        return self


class Native(Closure):
    """A function that is written in Python. `run` is given the arguments, the call's site and the result's path."""

    __slots__ = ("run",)

    def __init__(
        self, required: tuple[str, ...], run: Callable[[dict[str, Thunk], Site, str], Any], place: Place, scope: Record
    ) -> None:
        super().__init__(syntax.Lambda(required, (), syntax.Literal(False, place), place), scope, {})
        self.run = run


class Composition:
    """`first >> second`. Its `head` is the function that takes the arguments, and so gives it its signature."""

    __slots__ = ("first", "head", "second")

    def __init__(self, first: Function, second: Function) -> None:
        self.first = first
        self.second = second
        self.head: Closure = first.head


Function = Closure | Composition


def member_path(path: str, name: str) -> str:
    return _abbreviated(f"{path}.{name}") if path else name


def item_path(path: str, index: int) -> str:
    return _abbreviated(f"{path}[{index}]")


def _abbreviated(path: str) -> str:
    if len(path) <= limits.NAME_LENGTH:
        return path
    return f"{path[:80]}~{zlib.crc32(path.encode()):08x}~{path[-80:]}"


def is_whole(value: Value) -> bool:
    """Whether `value` is a whole number that a double holds exactly."""
    return type(value) is float and value.is_integer() and abs(value) <= 2**53


def show_number(number: float) -> str:
    return f"{number:.15g}"


def kind_of(value: Value) -> str:
    """A value in a few words, for a message."""
    if isinstance(value, bool):
        return f"the boolean `{str(value).lower()}`"
    if isinstance(value, float):
        return f"the number {show_number(value)}"
    if isinstance(value, str):
        return f"the string {value[:40]!r}"
    if isinstance(value, Array):
        return "an array" if value.indices else "an empty array"
    if isinstance(value, tuple):
        return "an array" if value else "an empty array"
    return "a node" if isinstance(value, Node) else "a record" if isinstance(value, Record) else "a function"
