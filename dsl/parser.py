"""Tokens to a syntax tree, or to the reason why there is none."""

from __future__ import annotations

import os
from collections.abc import Set
from functools import cache

from lark import Lark, Token, UnexpectedToken

from brainc import grammar
from brainc.dsl.diagnostics import Diagnostic, Error, Label
from brainc.dsl.source import Place, Source
from brainc.dsl.syntax import Binding
from brainc.dsl.tokens import Tokens
from brainc.dsl.tree_builder import TreeBuilder

_CLOSERS = {"LPAR": ")", "LSQB": "]", "LBRACE": "}", "LARRAY": "|]"}
_KEYWORDS = ("IF", "THEN", "ELSE", "NEW", "WITH", "ARRAY", "TRUE", "FALSE")


def parse(source: Source, start: int = 0, end: int | None = None) -> tuple[Binding, ...]:
    """The members that a text defines. Neither lark nor the builder recurses, so any depth will do."""
    parser = _lark().parse_interactive("")
    last = Token("$START", Place(source, start, start))
    unclosed: list[Token] = []
    try:
        for token in Tokens(_lark()).of(Place(source, start, len(source.text) if end is None else end)):
            parser.feed_token(token)
            last = token
            if token.type in _CLOSERS:
                unclosed.append(token)
            elif token.type in ("RPAR", "RSQB", "RBRACE", "RARRAY"):
                unclosed.pop()
        members: tuple[Binding, ...] = parser.feed_token(Token("$END", ""))
    except UnexpectedToken as fault:
        raise _unexpected(fault.token, fault.expected, last, unclosed[-1] if unclosed else None) from None
    return members


@cache
def _lark() -> Lark:
    with open(os.path.join(os.path.dirname(grammar.__file__), "brainscript.lark"), encoding="utf-8") as file:
        return Lark(file.read(), parser="lalr", lexer="basic", transformer=TreeBuilder())


def _unexpected(token: Token, expected: Set[str], last: Token, opener: Token | None) -> Error:
    at_end = token.type == "$END"
    found = "the end of the file" if at_end else f"`{token[:30]}`"
    wanted, help = "a definition such as `name = value`", ""
    if "NUMBER" in expected:
        wanted = f"a value after `{last}`"
    elif last.type in ("DOT", "NEW"):
        wanted = f"a name after `{last}`"
    elif "OPERATOR" not in expected and "EQUALS" in expected:
        wanted = f"`=` after `{last[:30]}`"
    elif needed := [word for word in ("THEN", "ELSE") if word in expected and "NAME" not in expected]:
        wanted, help = f"`{needed[0].lower()}`", "a condition is written `if c then a else b`, always with `else`"
    elif "RANGE" in expected and "NAME" not in expected:
        wanted = "`..`"
    elif "OPERATOR" not in expected and "NAME" not in expected and "$END" not in expected and "RBRACE" not in expected:
        wanted = f"a bracket after `{last[:30]}`" if {"LPAR", "LSQB"} & expected else wanted
    elif opener is not None:
        wanted = f"`{_CLOSERS[opener.type]}`"
    if token.type in _KEYWORDS and "NAME" in expected and "NUMBER" not in expected and not help:
        help = f"`{token}` is a keyword, and cannot be a name"
    elif token.type == "COMMA":
        help = "`,` separates a call's arguments only; an array is written `(a : b)`"
    elif token.type == "EQUALS" and "OPERATOR" in expected:
        help = "the line before may be unfinished; to compare two values, write `==`"
    labels = (Label(opener.value.span, "still open"),) if opener is not None and "NUMBER" not in expected else ()
    return Error(
        Diagnostic(f"expected {wanted}, found {found}", (last if at_end else token).value.span, labels, (), help)
    )
