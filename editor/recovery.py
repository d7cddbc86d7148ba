"""Parses a text that may be unfinished, by making up the tokens that it lacks and leaving out those that cannot fit.

lark's interactive parser says which tokens fit, so a correct text is left as it is. A made-up value is a name that
nothing defines: the definition that holds it fails to evaluate, and the others are none the worse.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from lark import UnexpectedToken

from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.grammars import CLOSER_OF, END, OPENER_OF, Token, parser_for
from brainc.editor.lenient_builder import MADE_UP, LenientBuilder

# What to make up, in order of preference, to bring an unfinished construct nearer to its end.
_ENDINGS = (*OPENER_OF, "THEN", "ELSE", "RANGE", "NAME", "EQUALS", "COLON", "LPAR", "LSQB")
_DEFINITION = ("NAME", "EQUALS")
_MEMBER = ("NAME", "LPAR", "RPAR", "EQUALS")  # which a named argument cannot be


def parse_leniently(tokens: Sequence[Token], start: Place) -> tuple[syntax.Binding, ...]:
    partners, unclosed = _pair_brackets(tokens)
    repair = _Repair(unclosed, start)
    heads = _heads(tokens, partners)
    for index, token in enumerate(tokens):
        repair.take(token, heads.get(index))
    repair.finish(END)
    parser = parser_for("brainscript", LenientBuilder).parse_interactive()
    for token in repair.tokens:
        parser.feed_token(token)
    members: tuple[syntax.Binding, ...] = parser.feed_eof()
    return members


def _pair_brackets(tokens: Sequence[Token]) -> tuple[dict[int, int], Counter[str]]:
    """The index of each closing bracket's partner; and how many opening brackets of each kind have none."""
    partners: dict[int, int] = {}
    pending: list[int] = []
    waiting, unclosed = Counter[str](), Counter[str]()
    for index, token in enumerate(tokens):
        if token.type in CLOSER_OF:
            pending.append(index)
            waiting[token.type] += 1
        while waiting[OPENER_OF.get(token.type, "")] and index not in partners:
            opener = pending.pop()
            kind = tokens[opener].type
            waiting[kind] -= 1
            if CLOSER_OF[kind] == token.type:
                partners[index] = opener
            else:
                unclosed[kind] += 1
    return partners, unclosed + waiting


def _heads(tokens: Sequence[Token], partners: Mapping[int, int]) -> dict[int, Sequence[str]]:
    """The names that definitions start with: each is followed by an `=`, perhaps with brackets between."""
    heads: dict[int, Sequence[str]] = {}
    for index in (index for index, token in enumerate(tokens) if token.type == "EQUALS"):
        name = index - 1
        while name in partners:
            name = partners[name] - 1
        if name >= 0 and tokens[name].type == "NAME":
            heads[name] = _DEFINITION if name == index - 1 else _MEMBER
    return heads


def indentation(place: Place) -> tuple[int, bool]:
    """Of the line that a place is on; and whether nothing comes before it there."""
    span = place.span
    blanks = len(span.text) - len(span.text.lstrip())
    return len(span.text[:blanks].expandtabs(4)), span.column - 1 == blanks


class _Repair:
    """Takes a text's tokens one by one, and collects in `tokens` a sequence that the grammar accepts."""

    def __init__(self, unclosed: Counter[str], start: Place) -> None:
        self.tokens: list[Token] = []
        self._parser = parser_for("brainscript").parse_interactive()
        self._open: list[Token] = []
        self._last = start
        self._unclosed = unclosed

    def take(self, token: Token, head: Sequence[str] | None) -> None:
        choices = self._parser.choices()
        if not head and token.type in choices and "NUMBER" in choices:  # a value where one is due needs no trial
            self._shift(token)
            return
        if head:
            self._close_outdented(token)
            self.finish(*head)
        elif token.type in OPENER_OF:
            if any(opener.type == OPENER_OF[token.type] for opener in self._open):
                self.finish(token.type)
        elif token.type == "NAME" and self._accepts(*_MEMBER):
            self._make_room(token)
        elif self._accepts(token.type):
            self._shift(token)
            return
        else:
            self._make_room(token)
        if self._accepts(token.type):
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
        if token.type == "SEMICOLON":
            if not self._accepts(*_MEMBER):
                self.finish("SEMICOLON")
            return
        if indentation(token.place)[1] or not self._accepts("SIGN"):
            self._close_outdented(token)
            if self._accepts(*_MEMBER):  # a bare expression, which is kept as the value of a nameless member
                self._make_up("NAME", f"{MADE_UP}{len(self.tokens)}:{token.place.start}")
                self._make_up("EQUALS")
                if self._accepts(token.type):
                    return
        # The made-up name spoils the value, of which only a part has been understood.
        if self._accepts("NAME") and not self._accepts(*_MEMBER):
            self._make_up("NAME")
        elif not self._accepts(token.type) and self._accepts("SIGN"):
            self._make_up("SIGN", "+")
            self._make_up("NAME")
        if not self._accepts(token.type) and self._accepts("SIGN", token.type):
            self._make_up("SIGN", "+")

    def _close_outdented(self, token: Token) -> None:
        """A bracket that is never closed ends before the first line that is indented no further than its own."""
        while self._open and self._unclosed[self._open[-1].type] > 0:
            opener = self._open[-1]
            indent, leads = indentation(token.place)
            if not leads or opener.place.source is not token.place.source or indent > indentation(opener.place)[0]:
                return
            self.finish(CLOSER_OF[opener.type])
            self._make_up(CLOSER_OF[opener.type])

    def _make_up(self, kind: str, text: str = MADE_UP) -> None:
        if kind in CLOSER_OF or kind in OPENER_OF:
            self._unclosed[OPENER_OF.get(kind, kind)] += 1 if kind in CLOSER_OF else -1
        self._shift(Token.at(self._last._replace(start=self._last.end), kind, text))

    def _accepts(self, *kinds: str) -> bool:
        """Whether tokens of these types may come next."""
        if kinds[0] not in self._parser.choices():
            return False
        trial = self._parser.copy(deepcopy_values=False)
        try:
            for kind in kinds:
                trial.feed_token(Token(kind, ""))
        except UnexpectedToken:
            return False
        return True

    def _shift(self, token: Token) -> None:
        self._parser.feed_token(token)
        self.tokens.append(token)
        self._last = token.place
        if token.type in CLOSER_OF:
            self._open.append(token)
        elif token.type in OPENER_OF:
            self._open.pop()
