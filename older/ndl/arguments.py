"""The arguments and options of one call of a function, as numbers, flags and texts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from brainc.dsl.config.kinds import BOOLEAN
from brainc.dsl.diagnostics.errors import Diagnostic, Error, suggest
from brainc.dsl.diagnostics.source import Site
from brainc.formats.files import counted
from brainc.older.ndl import syntax
from brainc.older.ndl.draft import Draft
from brainc.older.ndl.scopes import Items, Name, Value, as_number, resolve, undefined


class Number(float):
    """A number that remembers the word for it in the call, for messages and for the conversion to BrainScript."""

    name: Name


class Arguments:
    """Each way of reading one raises `Error` at the argument if it does not suit."""

    def __init__(
        self, call: syntax.Call, values: Sequence[Value], options: Mapping[str, Value], site: Site, draft: Draft
    ) -> None:
        self.values, self.site = values, site
        self._call, self._options, self._draft = call, options, draft
        self._asked = {"tag": "tag"}

    def fail(self, message: str, at: Value | None = None, help: str = "") -> Error:
        site = at.site if isinstance(at, Name) else self.site
        return Error(site.diagnostic(f"{self._call.function.quoted} {message}", help=help))

    def expect(self, *forms: str) -> None:
        """Each form lists the arguments of one way to call the function."""
        if all(len(form.split(",")) != len(self.values) for form in forms):
            ways = " or ".join(f"`{self._call.function.text}({form})`" for form in forms)
            raise self.fail(f"cannot take {counted(len(self.values), 'argument')}", help=f"write {ways}")

    def option(self, name: str, read: Callable[[Value], Any], default: Any = None) -> Any:
        self._asked[name.lower()] = name
        return read(self._options[name.lower()]) if name.lower() in self._options else default

    def given(self, read: Callable[[Value], Any], **names: str) -> dict[str, Any]:
        """Those of some options that the call has. Each keyword is the operation's name for one."""
        found = {own: self.option(name, read) for own, name in names.items()}
        return {own: value for own, value in found.items() if value is not None}

    def misspelt(self) -> Iterator[Diagnostic]:
        """CNTK ignores unknown options, and old networks have many. Only a near miss draws a warning."""
        for name, _ in self._call.options:
            if name.key not in self._asked and (help := suggest(name.text[:100], self._asked.values())):
                message = f"{self._call.function.quoted} has no option {name.quoted}, and ignores it"
                yield replace(Site(name.place, self.site.call).diagnostic(message, help=help), severity="warning")

    def is_number(self, value: Value) -> bool:
        found = resolve(value, self._draft)
        return isinstance(found, Name) and as_number(found.word.text) is not None

    def number(self, value: Value) -> Number:
        found = resolve(value, self._draft)
        if not isinstance(found, Name) or not isinstance(value, Name):
            raise self.fail(f"needs a number here, not {'an array' if isinstance(found, Items) else 'a node'}", value)
        if (amount := as_number(found.word.text)) is None:
            raise undefined(found, self._draft)
        number = Number(amount)
        number.name = value
        return number

    def numbers(self, value: Value) -> tuple[Number, ...]:
        return tuple(map(self.number, self._items(value)))

    def text(self, value: Value) -> str:
        """A variable's, or else the word itself, even if a node has that name. `W.txt` is just text."""
        if not isinstance(value, Name):
            raise self.fail("needs a word or a text in quotes here", value)
        seen = set()
        while (value.scope, value.word.key) not in seen:
            seen.add((value.scope, value.word.key))
            self._draft.budget.spend(1, value.site)
            if isinstance(meaning := value.scope.variables.get(value.word.key), Name):
                value = meaning
        return value.word.text

    def flag(self, value: Value) -> bool:
        flag: bool | None = BOOLEAN.convert(text := self.text(value))
        if flag is None:
            raise self.fail(f"needs `true` or `false` here, not `{text[:60]}`", value)
        return flag

    def flags(self, value: Value) -> tuple[bool, ...]:
        return tuple(map(self.flag, self._items(value)))

    def choice(self, *words: str) -> Callable[[Value], str]:
        """Reads one of the words, in any case."""

        def read(value: Value) -> str:
            text = self.text(value)
            for word in words:
                if word.lower() == text.lower():
                    return word
            listed = ", ".join(f"`{word}`" for word in words)
            raise self.fail(f"needs one of {listed} here, not `{text[:60]}`", value, suggest(text[:60], words))

        return read

    def _items(self, value: Value) -> Sequence[Value]:
        found = resolve(value, self._draft)
        return found.values if isinstance(found, Items) else [value]
