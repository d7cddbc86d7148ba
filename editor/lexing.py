"""The tokens of a text that is being typed. Nothing is refused: what is no token becomes one of the type JUNK."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from lark import Lark

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.includes import find_file
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax.grammars import Token, grammar_text
from brainc.editor.open_files import source_of

_STRINGS_IN_ONE_LINE = r"""%override STRING: /"[^"\n]*"|'[^'\n]*'/"""


@cache
def _lexer(overrides: str) -> Lark:
    return Lark(grammar_text("brainscript") + grammar_text("unfinished") + overrides, parser=None, lexer="basic")


def lex(text: Place) -> list[Token]:
    tokens = list(scan(text))
    if any(token.type == "UNCLOSED" for token in tokens):  # then quotes have paired up across lines by accident
        return list(scan(text, _STRINGS_IN_ONE_LINE))
    return tokens


def scan(text: Place, overrides: str = "") -> Iterator[Token]:
    return (Token.within(text, found) for found in _lexer(overrides).lex(text.text))


class Expansion:
    """Replaces each `include` with its file's tokens, and each `$name$` with its value's."""

    def __init__(self, substitute: Callable[[Place], str | None] = lambda use: None) -> None:
        self._substitute = substitute
        self._characters = 0
        self.sources: list[Source] = []  # that were included
        self.links: list[tuple[Place, str]] = []  # each include's name, and the file that it means

    def of(self, text: Place, includers: Sequence[str] = ()) -> Iterator[Token]:
        files = [text.source.file, *includers]
        tokens = lex(text) if includers else [part for token in lex(text) for part in self._substituted(token)]
        for before, token in zip([None, *tokens], tokens, strict=False):
            if before is not None and before.value == "include" and token.type == "STRING":
                yield from self._included(token, files)
            elif token.value != "include":
                yield token

    def _substituted(self, token: Token) -> list[Token]:
        value = self._substitute(token.place) if "$" in token.value and token.type in ("VARIABLE", "STRING") else None
        if value is None:
            return [token]
        source = Source("", value)
        return [Token.at(token.place, part.type, part.value) for part in lex(Place(source, 0, len(source.text)))]

    def _included(self, name: Token, files: Sequence[str]) -> Iterator[Token]:
        path = find_file(name.value[1:-1], files)
        if path is None:
            return
        self.links.append((name.place, path))
        cyclic = os.path.realpath(path) in map(os.path.realpath, files)
        spent = len(self.links) > limits.INCLUDES or self._characters > limits.SOURCE_CHARACTERS
        if cyclic or spent or len(files) > limits.INCLUDE_DEPTH:
            return
        with suppress(Error):
            source = source_of(path)
            self.sources.append(source)
            self._characters += len(source.text)
            yield from self.of(Place(source, 0, len(source.text)), files)
