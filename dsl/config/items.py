"""One level of a config's text to its items, by the grammar `config.lark`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from functools import cache
from typing import Any, NamedTuple

from brainc.dsl.diagnostics import Diagnostic, Error, Label, error
from brainc.dsl.parser import Grammar, run
from brainc.dsl.source import Place
from brainc.dsl.tokens import Token
from brainc.grammar.config_tables import END_STATE, IGNORED, STATES, TERMINALS

CLOSER_OF = {"[": "]", "{": "}", "(": ")"}
_CLOSERS = set(CLOSER_OF.values())
_DEPTH = 10_000

# What follows an opening bracket is the block's separator, unless it starts a path or a number.
_OWN_SEPARATOR = re.compile(r"(?!\.[./\\]|[-+]?\.?[0-9])[`~!@$%^&*_\-+|:;,?.]")


class Item(NamedTuple):
    """`key = value`, `key [value]` or `key`; an array's items are read as these too."""

    whole: Place
    key: Place | None
    value: Place | None  # with its quotes or brackets
    assigned: bool  # whether it has an `=`


def items_of(text: Place, separator: str = ";") -> list[Item]:
    items: list[Item] = run(_GRAMMAR, _lex(text, separator), text)
    return items


def contents_of(text: Place, separator: str = ";") -> list[Item]:
    """The items inside the brackets of `text`, or those of `text` itself if it is not one pair of brackets."""
    items = items_of(text, separator)
    if len(items) != 1 or items[0].key or items[0].assigned or items[0].whole.text[0] not in CLOSER_OF:
        return items
    source, start, end = items[0].whole
    own = _OWN_SEPARATOR.match(source.text, start + 1, end - 1)
    return items_of(Place(source, own.end() if own else start + 1, end - 1), own[0] if own else separator)


def unquoted(value: Place) -> Place:
    """Quotes only hide separators and brackets: the blanks at a value's ends go with or without them."""
    source, start, end = value
    if source.text[start] != '"':
        return value
    inner = source.text[start + 1 : end - 1]
    start += 1 + len(inner) - len(inner.lstrip(" \t"))
    return Place(source, start, start + len(inner.strip(" \t")))


@cache
def _token_pattern(separator: str) -> re.Pattern[str]:
    terminals = (f"(?P<{kind}>{pattern.replace(';', re.escape(separator))})" for kind, pattern in TERMINALS)
    return re.compile("|".join(terminals))


def _lex(text: Place, separator: str) -> Iterator[Token]:
    source, position, end = text
    pattern, quoted_lines, depth = _token_pattern(separator), None, 0
    while position < end:
        match = pattern.match(source.text, position, end)
        if match is None or match.lastgroup is None:
            raise _unclosed_quote(quoted_lines or Place(source, position, position + 1))
        place = Place(source, position, match.end())
        if match.lastgroup == "STRING" and "\n" in match[0]:
            quoted_lines = quoted_lines or Place(
                source, position, position + 1
            )  # where quotes fell out of step, most likely
        depth = max(depth + (match[0] in CLOSER_OF) - (match[0] in _CLOSERS), 0)
        if depth > _DEPTH:
            raise error(f"brackets are nested deeper than the limit of {_DEPTH:,}", place.span)
        if match.lastgroup not in IGNORED:
            yield Token(match.lastgroup, match[0], place)
        position = match.end()


def _unclosed_quote(place: Place) -> Error:
    span = place.span
    cut = "#" in span.text[span.column :]
    help = "a `#` after a blank starts a comment, even between quotes" if cut else ""
    return error("this string has no closing quote", span, help=help)


def _unexpected(token: Token, expected: Set[str], last: Token, opener: Token | None) -> Error:
    """Outside brackets, any token may follow any other."""
    assert opener
    closer = CLOSER_OF[opener.text]
    help = "in a config, brackets and double quotes must pair up even in `//` comments and between single quotes"
    if token.kind == "END":
        return error(f"this `{opener.text}` has no closing `{closer}`", opener.place.span, help=help)
    labels = (Label(opener.place.span, "still open"),)
    return Error(Diagnostic(f"expected `{closer}`, found `{token.text}`", token.place.span, labels, help=help))


def _extent(children: list[Any]) -> Place:
    first, last = (child.place if isinstance(child, Token) else child for child in (children[0], children[-1]))
    return Place(first.source, first.start, last.end)


class ItemBuilder:
    """A method for each rule of the grammar."""

    key = plain = group = staticmethod(_extent)

    def items(self, children: list[Any]) -> list[Item]:
        items: list[Item] = children[0] if children else []
        items += (child for child in children[1:] if isinstance(child, Item))
        return items

    start = items

    def flag(self, children: list[Place]) -> Item:
        return Item(children[0], children[0], None, False)

    def assignment(self, children: list[Any]) -> Item:
        key = None if isinstance(children[0], Token) else children[0]
        value = children[2 if key else 1 :]
        return Item(_extent(children), key, _extent(value) if value else None, True)

    def headed(self, children: list[Place]) -> Item:
        return Item(_extent(children), children[0] if len(children) == 2 else None, children[-1], False)

    def inside(self, children: list[Any]) -> None:
        return None


_GRAMMAR = Grammar(STATES, END_STATE, ItemBuilder(), _unexpected)
