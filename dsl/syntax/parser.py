"""Tokens to a syntax tree, or to the reason why there is none. This runs the LALR tables that lark made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from itertools import chain
from typing import Any, NamedTuple

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, error
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax.tokens import Token, Tokens
from brainc.dsl.syntax.tree import Binding, Expression
from brainc.dsl.syntax.tree_builder import TreeBuilder
from brainc.grammar.tables import END_STATE, KEYWORDS, STATES

_OPENERS = ("LPAR", "LSQB", "LBRACE", "LARRAY")
_NEEDED = {"EQUALS": "=", "THEN": "then", "ELSE": "else", "RANGE": "..", "COLON": ":"}
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}", "RARRAY": "|]"}


class Grammar(NamedTuple):
    states: Sequence[tuple[dict[str, int], tuple[str, int, str] | tuple[()]]]
    end_state: int
    builder: object  # has a method for each rule
    unexpected: Callable[[Token, Set[str], Token, Token | None], Error]  # of: found, expected, last, open bracket


def parse(source: Source, start: int = 0, end: int | None = None, configs: Sequence[str] = ()) -> tuple[Binding, ...]:
    """The members that a text defines."""
    text = Place(source, start, len(source.text) if end is None else end)
    members: tuple[Binding, ...] = run(_BRAINSCRIPT, Tokens(configs).of(text), text)
    return members


def parse_expression(text: Place, configs: Sequence[str] = ()) -> Expression:
    """The expression that a text in brackets is."""
    opening = Place(text.source, text.start, text.start + 1)
    tokens = chain([Token("NAME", "_", opening), Token("EQUALS", "=", opening)], Tokens(configs).of(text))
    members: tuple[Binding, ...] = run(_BRAINSCRIPT, tokens, text)
    if len(members) > 1:
        raise error(f"`{members[1].name}` stands after the network's end", members[1].place.span)
    return members[0].value


def run(grammar: Grammar, tokens: Iterable[Token], text: Place) -> Any:
    """What the grammar's builder makes of the tokens. Nothing here recurses, so any depth will do."""
    table, end_state, builder, unexpected = grammar
    states, values = [0], list[Any]()
    unclosed: list[Token] = []
    last = finish = Token("END", "", Place(text.source, text.start, text.start))
    for token in chain(tokens, [finish]):
        moves, reduction = table[states[-1]]
        while token.kind not in moves and reduction:
            symbol, length, method = reduction
            if method:
                first = len(values) - length
                values[first:] = [getattr(builder, method)(values[first:])]
            del states[len(states) - length :]
            states.append(table[states[-1]][0][symbol])
            moves, reduction = table[states[-1]]
        if token is finish and states[-1] == end_state:
            break
        if token.kind not in moves:
            raise unexpected(token, moves.keys(), last, unclosed[-1] if unclosed else None)
        states.append(moves[token.kind])
        values.append(token)
        last = token
        if token.kind in _OPENERS:
            unclosed.append(token)
            if len(unclosed) > limits.BRACKET_DEPTH:
                raise error(f"brackets are nested deeper than the limit of {limits.BRACKET_DEPTH:,}", token.place.span)
        elif token.kind in _CLOSERS and unclosed:
            unclosed.pop()
    return values[0]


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


_BRAINSCRIPT = Grammar(STATES, END_STATE, TreeBuilder(), _unexpected)
