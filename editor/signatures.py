"""How a function is called, and what its author says of it."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from brainc.dsl.diagnostics.source import Place
from brainc.dsl.evaluate import stdlib
from brainc.dsl.export import reference
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.values import Closure, Composition, Record, Thunk

_HEAD = re.compile(r"\w+\s*([({].{0,2000}?[)}])\s*=(?![=>])", re.DOTALL)


class Description(NamedTuple):
    signature: str
    text: str = ""

    @property
    def markdown(self) -> str:
        return f"{code(self.signature)}\n\n{self.text}".rstrip()


def code(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}brainscript\n{text}\n{fence}"


def of_member(thunk: Thunk) -> Description | None:
    """For a member of the library or of one of its records."""
    place = thunk.expression.place
    if not place.source.library or thunk.scope.call:
        return None
    if stdlib.definitions().get(thunk.path) == place:
        return _of_library(thunk.path)
    if isinstance(thunk.value, Record) and isinstance(thunk.expression, syntax.Literal):
        own_file = place.source.file.endswith(f"/{thunk.path}.bs")  # `BS` has none
        return Description(thunk.path, reference.first_comment(place.source.text) if own_file else "")
    return None


def of_function(function: Closure | Composition) -> Description:
    definition = function.head.definition
    place = definition.place
    if isinstance(function, Closure):
        if name := _library_starts().get((place.source.file, place.start)):
            return _of_library(name)
        if not place.source.library and (written := of_definition(place)):
            return written
    parameters = [*definition.required, *(f"{option}=..." for option in function.head.defaults)]
    maker = function.scope.call and function.scope.call.users if isinstance(function, Closure) else None
    return Description(f"a function of ({', '.join(parameters)})", f"Made by `{maker.function}`" if maker else "")


def of_definition(name: Place) -> Description | None:
    """The head of the function whose name stands at a place, and the comment lines above it."""
    head = _HEAD.match(name.source.text, name.start)
    if head is None:
        return None
    comment: list[str] = []
    for line in reversed(name.source.lines[: name.span.line - 1]):
        if not line.lstrip().startswith(("#", "//")):
            break
        comment.insert(0, line.strip().lstrip("#/ "))
    parameters = " ".join(re.sub(r"(#|//)[^'\"\n]*\n", "", head[1]).split())
    return Description(f"{name.text} {parameters}", "\n".join(comment))


@cache
def _library_starts() -> dict[tuple[str, int], str]:
    return {(text.source.file, text.start): name for name, text in stdlib.definitions().items()}


@cache
def _of_library(name: str) -> Description:
    text = stdlib.definitions()[name]
    return Description(reference.signature(name, text), reference.description(text))
