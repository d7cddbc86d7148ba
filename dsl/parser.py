"""Tokens to a syntax tree, or to the reason why there is none. This runs the LALR tables that lark made."""

from __future__ import annotations

from collections.abc import Set
from itertools import chain
from typing import Any

from brainc.dsl.diagnostics import Diagnostic, Error, Label
from brainc.dsl.source import Place, Source
from brainc.dsl.syntax import Binding
from brainc.dsl.tokens import Token, Tokens
from brainc.dsl.tree_builder import TreeBuilder
from brainc.grammar.tables import END_STATE, KEYWORDS, STATES

_OPENERS = ("LPAR", "LSQB", "LBRACE", "LARRAY")
_NEEDED = {"EQUALS": "=", "THEN": "then", "ELSE": "else", "RANGE": "..", "COLON": ":"}
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}", "RARRAY": "|]"}


def parse(source: Source, start: int = 0, end: int | None = None) -> tuple[Binding, ...]:
    """The members that a text defines. Nothing here recurses, so any depth will do."""
    builder = TreeBuilder()
    states, values = [0], list[Any]()
    unclosed: list[Token] = []
    last = finish = Token("END", "", Place(source, start, start))
    for token in chain(Tokens().of(Place(source, start, len(source.text) if end is None else end)), [finish]):
        moves, reduction = STATES[states[-1]]
        while token.kind not in moves and reduction:
            symbol, length, method = reduction
            if method:
                first = len(values) - length
                values[first:] = [getattr(builder, method)(values[first:])]
            del states[len(states) - length :]
            states.append(STATES[states[-1]][0][symbol])
            moves, reduction = STATES[states[-1]]
        if token is finish and states[-1] == END_STATE:
            break
        if token.kind not in moves:
            raise _unexpected(token, moves.keys(), last, unclosed[-1] if unclosed else None)
        states.append(moves[token.kind])
        values.append(token)
        last = token
        if token.kind in _OPENERS:
            unclosed.append(token)
        elif token.kind in _CLOSERS:
            unclosed.pop()
    members: tuple[Binding, ...] = values[0]
    return members


def _unexpected(token: Token, expected: Set[str], last: Token, opener: Token | None) -> Error:
    needed = [f"`{text}`" for kind, text in _NEEDED.items() if kind in expected]
    closers = [f"`{text}`" for kind, text in _CLOSERS.items() if kind in expected]
    labels: tuple[Label, ...] = ()
    help = ""
    if "NUMBER" in expected:
        wanted = f"a value after `{last.text}`"
    elif needed:
        wanted = f"{needed[0]} after `{last.text[:30]}`"
    elif closers and opener:
        wanted = "a definition or " * ("NAME" in expected) + "`,` or " * ("COMMA" in expected) + closers[0]
        labels = (Label(opener.place.span, "still open"),)
    elif expected:
        wanted = f"{'a name' if 'NAME' in expected else 'a bracket'} after `{last.text[:30]}`"
    else:
        wanted = "a definition such as `name = value`"

    if "THEN" in expected or "ELSE" in expected:
        help = "a condition is written `if c then a else b`, always with `else`"
    elif token.text in KEYWORDS and (not expected or "NAME" in expected) and "NUMBER" not in expected:
        help = f"`{token.text}` is a keyword, and cannot be a name"
    elif token.kind == "COMMA" and "NUMBER" not in expected:
        help = "`,` separates a call's arguments only; an array is written `(a : b)`, and `;` may end a definition"
    elif token.kind == "EQUALS" and "NUMBER" not in expected:
        help = "the definition before this one may be unfinished; to compare two values, write `==`"
    elif opener and opener.text == "[" and "NAME" in expected and "NUMBER" not in expected:
        help = "`[ ]` encloses a record; an array is written `(a : b)` or `[| a; b |]`"
    found, place = ("the end of the file", last.place) if token.kind == "END" else (f"`{token.text[:30]}`", token.place)
    return Error(Diagnostic(f"expected {wanted}, found {found}", place.span, labels, help=help))
