"""One level of a config's text to its items, by the grammar `config.lark`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from lark import UnexpectedCharacters

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Exhausted, Label, error
from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax.grammars import Token, parser_for

CLOSER_OF = {"[": "]", "{": "}", "(": ")"}
_BRACKET_OR_STRING = re.compile(r'"[^"]*"|["()\[\]{}]')
_PAIRING = "in a config, brackets and double quotes must pair up even in `//` comments and between single quotes"

# What follows an opening bracket is the block's separator, unless it starts a path or a number.
_OWN_SEPARATOR = re.compile(r"(?!\.[./\\]|[-+]?\.?[0-9])[`~!@$%^&*_\-+|:;,?.]")


class Item(NamedTuple):
    """`key = value`, `key [value]` or `key`; an array's items are read as these too."""

    whole: Place
    key: Place | None
    value: Place | None  # with its quotes or brackets
    assigned: bool  # whether it has an `=`


def items_of(text: Place, separator: str = ";", *, array: bool = False) -> list[Item]:
    written = text.text if separator == ";" else text.text.translate(str.maketrans({";": "x", separator: ";"}))
    parser = parser_for("config", ArrayBuilder if array else BlockBuilder).parse_interactive(written)
    lexer = parser.lexer_thread
    assert lexer.state
    try:
        for found in lexer.lex(None):  # once the brackets pair up, any token may follow any other
            token = Token.within(text, found)
            parser.feed_token(token)
            if token.value in CLOSER_OF:  # passed over, or each level of blocks would parse all those inside it again
                closer = _closer_position(text, token.place.start)
                lexer.state.line_ctr.feed(text.source.text[token.place.end : closer])
    except UnexpectedCharacters as fault:
        raise _unclosed_quote(text, text.start + (fault.pos_in_stream or 0)) from None
    items: list[Item] = parser.feed_eof()
    return items


def contents_of(text: Place, *, array: bool = False) -> list[Item]:
    """The items inside the brackets of `text`, or those of `text` itself if it is not one pair of brackets."""
    separator = ":" if array else ";"
    items = items_of(text, separator, array=array)
    if len(items) != 1 or items[0].key or items[0].assigned or items[0].whole.text[0] not in CLOSER_OF:
        return items
    source, start, end = items[0].whole
    own = _OWN_SEPARATOR.match(source.text, start + 1, end - 1)
    inside = Place(source, own.end() if own else start + 1, end - 1)
    return items_of(inside, own[0] if own else separator, array=array)


def unquoted(value: Place) -> Place:
    """Quotes only hide separators and brackets: the blanks at a value's ends go with or without them."""
    source, start, end = value
    if source.text[start] != '"':
        return value
    inner = source.text[start + 1 : end - 1]
    start += 1 + len(inner) - len(inner.lstrip(" \t"))
    return Place(source, start, start + len(inner.strip(" \t")))


def _closer_position(text: Place, opener: int) -> int:
    source, unclosed = text.source, list[int]()
    for match in _BRACKET_OR_STRING.finditer(source.text, opener, text.end):
        if (mark := match[0]) in CLOSER_OF:
            unclosed.append(match.start())
            if len(unclosed) > limits.CONFIG_BRACKET_DEPTH:
                message = f"brackets are nested deeper than the limit of {limits.CONFIG_BRACKET_DEPTH:,}"
                raise error(message, source.span(*match.span()))
        elif mark == '"':
            raise _unclosed_quote(text, match.start())
        elif mark[0] != '"':
            if mark != (closer := CLOSER_OF[source.text[unclosed[-1]]]):
                labels = (Label(source.span(unclosed[-1], unclosed[-1] + 1), "still open"),)
                message = f"expected `{closer}`, found `{mark}`"
                raise Error(Diagnostic(message, source.span(*match.span()), labels, help=_PAIRING))
            unclosed.pop()
            if not unclosed:
                return match.start()
    last = Place(source, unclosed[-1], unclosed[-1] + 1)
    raise error(f"this `{last.text}` has no closing `{CLOSER_OF[last.text]}`", last.span, help=_PAIRING)


def _unclosed_quote(text: Place, last: int) -> Error:
    """The first string of several lines is where the quotes fell out of step, most likely."""
    strings = _BRACKET_OR_STRING.finditer(text.source.text, text.start, last)
    start = next((match.start() for match in strings if "\n" in match[0]), last)
    span = text.source.span(start, start + 1)
    cut = "#" in span.text[span.column :]
    help = "a `#` after a blank starts a comment, even between quotes" if cut else ""
    return error("this string has no closing quote", span, help=help)


def _extent(children: list[Any]) -> Place:
    first, last = (child.place if isinstance(child, Token) else child for child in (children[0], children[-1]))
    return Place(first.source, first.start, last.end)


class BlockBuilder:
    """A method for each rule of the grammar."""

    key = plain = group = staticmethod(_extent)

    def _limit(self) -> tuple[int, str]:
        return limits.BLOCK_ENTRIES, "this block has more entries"

    def items(self, children: list[Any]) -> list[Item]:
        items: list[Item] = children[0] if children else []
        items += (child for child in children[1:] if isinstance(child, Item))
        most, excess = self._limit()
        if len(items) > most:
            raise Exhausted(Diagnostic(f"{excess} than the limit of {most:,}", items[-1].whole.span))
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


class ArrayBuilder(BlockBuilder):
    def _limit(self) -> tuple[int, str]:
        return limits.ARRAY_LENGTH, "this array has more items"
