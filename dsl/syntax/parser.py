"""A text to its syntax tree, or to the reason why there is none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from lark import UnexpectedToken
from lark.parsers.lalr_interactive_parser import InteractiveParser

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, error
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax.grammars import CLOSER_OF, END, OPENER_OF, Token, parser_for
from brainc.dsl.syntax.tokens import Tokens
from brainc.dsl.syntax.tree import Binding, Expression
from brainc.dsl.syntax.tree_builder import TreeBuilder

_NEEDED = {"EQUALS": "=", "THEN": "then", "ELSE": "else", "RANGE": "..", "COLON": ":"}
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}", "RARRAY": "|]"}


def parse(source: Source, start: int = 0, end: int | None = None, configs: Sequence[str] = ()) -> tuple[Binding, ...]:
    """The members that a text defines."""
    text = Place(source, start, len(source.text) if end is None else end)
    return _members(Tokens(configs).of(text), text)


def parse_expression(text: Place, configs: Sequence[str] = ()) -> Expression:
    """The expression that a text in brackets is."""
    opening = Place(text.source, text.start, text.start + 1)
    head = [Token.at(opening, "NAME", "_"), Token.at(opening, "EQUALS", "=")]
    members = _members(chain(head, Tokens(configs).of(text)), text)
    if len(members) > 1:
        raise error(f"`{members[1].name}` stands after the network's end", members[1].place.span)
    return members[0].value


def _members(tokens: Iterable[Token], text: Place) -> tuple[Binding, ...]:
    """lark is fed token by token, since they may come from several files."""
    parser = parser_for("brainscript", TreeBuilder).parse_interactive()
    return feed_tokens(parser, tokens, text, limits.BRACKET_DEPTH, _unexpected)


def feed_tokens(
    parser: InteractiveParser,
    tokens: Iterable[Token],
    text: Place,
    most_depth: int,
    unexpected: Callable[[Token, set[str], Token, Token | None], Error],
    *,
    separator: str = "",
) -> Any:
    """Gives the tree. `unexpected` makes the error for a token that does not fit.

    It is also given the kinds that would fit, the last token that is no `separator`, and the innermost open bracket.
    """
    unclosed: list[Token] = []
    last = end = Token.at(Place(text.source, text.start, text.start), END, "")
    for token in chain(tokens, [end]):
        try:
            tree = parser.feed_token(token)
        except UnexpectedToken:
            raise unexpected(token, parser.accepts(), last, unclosed[-1] if unclosed else None) from None
        if token.type != separator:
            last = token
        if token.type in CLOSER_OF:
            unclosed.append(token)
            if len(unclosed) > most_depth:
                raise error(f"brackets are nested deeper than the limit of {most_depth:,}", token.place.span)
        elif token.type in OPENER_OF:
            unclosed.pop()
    return tree


def _required(accepted: set[str]) -> set[str]:
    """Of the tokens that may come next, those worth naming: a text that could end, or a value, needs no sequel."""
    if END in accepted:
        return set()
    follows_a_value = "ARROW" in accepted
    return accepted - {"EQUALS", "COLON"} if follows_a_value else accepted


def _unexpected(token: Token, accepted: set[str], last: Token, opener: Token | None) -> Error:
    expected = _required(accepted)
    needed = [f"`{text}`" for kind, text in _NEEDED.items() if kind in expected]
    closers = [f"`{text}`" for kind, text in _CLOSERS.items() if kind in expected]
    labels: tuple[Label, ...] = ()
    if "NUMBER" in expected:
        wanted = f"a value after `{last}`"
    elif needed:
        wanted = f"{needed[0]} after `{last[:30]}`"
    elif closers and opener:
        sequels = [text for kind, text in (("NAME", "a definition"), ("COMMA", "`,`")) if kind in expected]
        wanted = " or ".join([*sequels, closers[0]])
        labels = (Label(opener.place.span, "still open"),)
    elif expected:
        wanted = f"{'a name' if 'NAME' in expected else 'a bracket'} after `{last[:30]}`"
    else:
        wanted = "a definition such as `name = value`"
    found, place = ("the end of the file", last.place) if token.type == END else (f"`{token[:30]}`", token.place)
    help = _advice(token, expected, opener)
    return Error(Diagnostic(f"expected {wanted}, found {found}", place.span, labels, help=help))


def _advice(token: Token, expected: set[str], opener: Token | None) -> str:
    if "NUMBER" in expected:
        return ""
    if "THEN" in expected or "ELSE" in expected:
        return "a condition is written `if c then a else b`, always with `else`"
    is_keyword = token.type != "NAME" and token.isidentifier()
    if is_keyword and (not expected or "NAME" in expected):
        return f"`{token}` is a keyword, and cannot be a name"
    if token.type == "COMMA":
        return "`,` separates a call's arguments only; an array is written `(a : b)`, and `;` may end a definition"
    if token.type == "EQUALS":
        return "the definition before this one may be unfinished; to compare two values, write `==`"
    if opener and opener.type == "LSQB" and "NAME" in expected:
        return "`[ ]` encloses a record; an array is written `(a : b)` or `[| a; b |]`"
    return ""
