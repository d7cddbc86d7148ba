"""The tokens of a text that is being typed. Nothing is refused: what is no token becomes one of the kind JUNK."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.includes import find_file
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax.tokens import Token
from brainc.editor.view import source_of
from brainc.grammar.tables import IGNORED, KEYWORDS, TERMINALS

_VARIABLE = r"(?:\w*\$[A-Za-z_][\w.-]*\$)+\w*"
_UNCLOSED = r"""["'][^\n]*|/\*[\s\S]*"""


def _pattern(**changed: str) -> re.Pattern[str]:
    kinds = {"VARIABLE": _VARIABLE, **dict(TERMINALS), "UNCLOSED": _UNCLOSED, "JUNK": r"[\s\S]"} | changed
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()))


_TOKEN = _pattern()
_TOKEN_IN_LINE = _pattern(STRING=r""""[^"\n]*"|'[^'\n]*'""")


def lex(text: Place) -> list[Token]:
    tokens = list(scan(text))
    if any(token.kind == "UNCLOSED" for token in tokens):  # then quotes have paired up across lines by accident
        return list(scan(text, _TOKEN_IN_LINE))
    return tokens


def scan(text: Place, pattern: re.Pattern[str] = _TOKEN) -> Iterator[Token]:
    for match in pattern.finditer(text.source.text, text.start, text.end):
        if match.lastgroup and match.lastgroup not in IGNORED:
            yield Token(KEYWORDS.get(match[0], match.lastgroup), match[0], Place(text.source, *match.span()))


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
            if before and before.text == "include" and token.kind == "STRING":
                yield from self._included(token, files)
            elif token.text != "include":
                yield token

    def _substituted(self, token: Token) -> list[Token]:
        value = self._substitute(token.place) if "$" in token.text and token.kind in ("VARIABLE", "STRING") else None
        if value is None:
            return [token]
        source = Source("", value)
        return [part._replace(place=token.place) for part in lex(Place(source, 0, len(source.text)))]

    def _included(self, name: Token, files: Sequence[str]) -> Iterator[Token]:
        path = find_file(name.text[1:-1], files)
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
