"""Parses a text that may be unfinished, by making up the tokens that it lacks and leaving out those that cannot fit.

This runs the tables of the real parser, so a correct text gives the same tree. A made-up value is a name that nothing
defines: the definition that holds it fails to evaluate, and the others are none the worse.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.tokens import Token
from brainc.editor.lenient_builder import HOLE, LenientBuilder
from brainc.grammar.tables import END_STATE, STATES

CLOSER_OF = {"LPAR": "RPAR", "LSQB": "RSQB", "LBRACE": "RBRACE", "LARRAY": "RARRAY"}
_OPENER_OF = {closer: opener for opener, closer in CLOSER_OF.items()}
# What to make up, in order of preference, to bring an unfinished construct nearer to its end.
_ENDINGS = (*_OPENER_OF, "THEN", "ELSE", "RANGE", "NAME", "EQUALS", "COLON", "LPAR", "LSQB")
_DEFINITION = ("NAME", "EQUALS")
_MEMBER = ("NAME", "LPAR", "RPAR", "EQUALS")  # which a named argument cannot be


class Tree(NamedTuple):
    members: tuple[syntax.Binding, ...]
    parameters: dict[int, list[syntax.Name]]  # the required ones of each `Lambda` that is no `x => ...`, by its id


def parse_leniently(tokens: Sequence[Token], start: Place) -> Tree:
    partners, unclosed = _pair_brackets(tokens)
    parser = _Parser(unclosed, start)
    heads = _heads(tokens, partners)
    for index, token in enumerate(tokens):
        parser.take(token, heads.get(index))
    parser.finish("END")
    parser.reduce("END")
    return Tree(parser.values[0], parser.builder.parameters)


def _pair_brackets(tokens: Sequence[Token]) -> tuple[dict[int, int], Counter[str]]:
    """The index of each closing bracket's partner; and how many opening brackets of each kind have none."""
    partners: dict[int, int] = {}
    pending: list[int] = []
    waiting, unclosed = Counter[str](), Counter[str]()
    for index, token in enumerate(tokens):
        if token.kind in CLOSER_OF:
            pending.append(index)
            waiting[token.kind] += 1
        while waiting[_OPENER_OF.get(token.kind, "")] and index not in partners:
            opener = pending.pop()
            kind = tokens[opener].kind
            waiting[kind] -= 1
            if CLOSER_OF[kind] == token.kind:
                partners[index] = opener
            else:
                unclosed[kind] += 1
    return partners, unclosed + waiting


def _heads(tokens: Sequence[Token], partners: Mapping[int, int]) -> dict[int, Sequence[str]]:
    """The names that definitions start with: each is followed by an `=`, perhaps with brackets between."""
    heads: dict[int, Sequence[str]] = {}
    for index in (index for index, token in enumerate(tokens) if token.kind == "EQUALS"):
        name = index - 1
        while name in partners:
            name = partners[name] - 1
        if name >= 0 and tokens[name].kind == "NAME":
            heads[name] = _DEFINITION if name == index - 1 else _MEMBER
    return heads


def indentation(place: Place) -> tuple[int, bool]:
    """Of the line that a place is on; and whether nothing comes before it there."""
    span = place.span
    blanks = len(span.text) - len(span.text.lstrip())
    return len(span.text[:blanks].expandtabs(4)), span.column - 1 == blanks


class _Parser:
    def __init__(self, unclosed: Counter[str], start: Place) -> None:
        self.builder = LenientBuilder()
        self.values: list[Any] = []
        self._states = [0]
        self._open: list[Token] = []
        self._last = start
        self._unclosed = unclosed

    def take(self, token: Token, head: Sequence[str] | None) -> None:
        moves = STATES[self._states[-1]][0]
        if not head and token.kind in moves and "NUMBER" in moves:  # a value where one is due
            self._shift(token)
            return
        if head:
            self._close_outdented(token)
            self.finish(*head)
        elif token.kind in _OPENER_OF:
            if any(opener.kind == _OPENER_OF[token.kind] for opener in self._open):
                self.finish(token.kind)
        elif (token.kind == "NAME" and self._accepts(*_MEMBER)) or not self._accepts(token.kind):
            self._make_room(token)
        if self._accepts(token.kind):
            self._shift(token)

    def finish(self, *kinds: str) -> None:
        """Ends open constructs until these tokens can follow."""
        while not self._accepts(*kinds):
            ending = next((kind for kind in _ENDINGS if self._accepts(kind)), None)
            if ending is None:
                return
            self._make_up(ending)

    def _make_room(self, token: Token) -> None:
        """For a token that does not continue what came before it, and starts no definition."""
        if token.kind == "SEMICOLON":
            if not self._accepts(*_MEMBER):
                self.finish("SEMICOLON")
            return
        if indentation(token.place)[1] or not self._accepts("SIGN"):
            self._close_outdented(token)
            if self._accepts(*_MEMBER):  # a bare expression, which is kept as the value of a nameless member
                self._make_up("NAME", f"{HOLE}{len(self.values)}:{token.place.start}")
                self._make_up("EQUALS")
                if self._accepts(token.kind):
                    return
        # The hole spoils the value, of which only a part has been understood.
        if self._accepts("NAME") and not self._accepts(*_MEMBER):
            self._make_up("NAME")
        elif not self._accepts(token.kind) and self._accepts("SIGN"):
            self._make_up("SIGN", "+")
            self._make_up("NAME")
        if not self._accepts(token.kind) and self._accepts("SIGN", token.kind):
            self._make_up("SIGN", "+")

    def _close_outdented(self, token: Token) -> None:
        """A bracket that is never closed ends before the first line that is indented no further than its own."""
        while self._open and self._unclosed[self._open[-1].kind] > 0:
            opener = self._open[-1]
            indent, leads = indentation(token.place)
            if not leads or opener.place.source is not token.place.source or indent > indentation(opener.place)[0]:
                return
            self.finish(CLOSER_OF[opener.kind])
            self._make_up(CLOSER_OF[opener.kind])

    def _make_up(self, kind: str, text: str = HOLE) -> None:
        if kind in CLOSER_OF or kind in _OPENER_OF:
            self._unclosed[_OPENER_OF.get(kind, kind)] += 1 if kind in CLOSER_OF else -1
        self._shift(Token(kind, text, self._last._replace(start=self._last.end)))

    def _accepts(self, *kinds: str) -> bool:
        # Tried on a stack of its own, which rests on the first `depth` of the real states.
        depth, added = len(self._states), list[int]()
        for kind in kinds:
            while True:
                state = added[-1] if added else self._states[depth - 1]
                moves, reduction = STATES[state]
                if kind in moves or not reduction:
                    break
                symbol, length, _ = reduction
                if length > len(added):
                    depth, added = depth + len(added) - length, []
                elif length:
                    del added[-length:]
                added.append(STATES[added[-1] if added else self._states[depth - 1]][0][symbol])
            if kind not in moves:
                return kind == "END" and state == END_STATE
            added.append(moves[kind])
        return True

    def reduce(self, kind: str) -> None:
        moves, reduction = STATES[self._states[-1]]
        while kind not in moves and reduction:
            symbol, length, method = reduction
            if method:
                first = len(self.values) - length
                self.values[first:] = [getattr(self.builder, method)(self.values[first:])]
            del self._states[len(self._states) - length :]
            self._states.append(STATES[self._states[-1]][0][symbol])
            moves, reduction = STATES[self._states[-1]]

    def _shift(self, token: Token) -> None:
        self.reduce(token.kind)
        self._states.append(STATES[self._states[-1]][0][token.kind])
        self.values.append(token)
        self._last = token.place
        if token.kind in CLOSER_OF:
            self._open.append(token)
        elif token.kind in _OPENER_OF:
            self._open.pop()
