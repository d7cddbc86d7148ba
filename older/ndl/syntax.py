"""The syntax trees of NDL and MEL, and their parser."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from lark import UnexpectedCharacters

from brainc.dsl import limits
from brainc.dsl.config.variables import shortened
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label, error
from brainc.dsl.diagnostics.source import Place
from brainc.dsl.syntax.grammars import CLOSER_OF, END, Token, parser_for
from brainc.dsl.syntax.parser import feed_tokens

COMMENTS = "a comment starts with `#`, at the start of a line or after a blank"
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}"}


class Word(NamedTuple):
    """A name, a number or a text. Which of these it is depends on where it is used."""

    text: str  # without its quotes
    place: Place

    @property
    def key(self) -> str:
        """All names ignore case."""
        return self.text.lower()

    @property
    def quoted(self) -> str:
        return f"`{shortened(self.text)}`"


class Array(NamedTuple):
    items: tuple[Expression, ...]
    place: Place


class Call(NamedTuple):
    function: Word
    arguments: tuple[Expression, ...]
    options: tuple[Assignment, ...]
    place: Place


Expression = Word | Array | Call


class Assignment(NamedTuple):
    """A statement, or an option of a call."""

    name: Word
    value: Expression


class Macro(NamedTuple):
    name: Word
    parameters: tuple[Word, ...]
    body: tuple[Assignment | Call, ...]


class Model(NamedTuple):
    """In MEL, `name = [ NDL ]`."""

    name: Word
    script: tuple[Assignment | Macro, ...]


def parse_ndl(text: Place) -> tuple[Assignment | Macro, ...]:
    script: tuple[Assignment | Macro, ...] = _parse("ndl", text)
    return script


def parse_mel(text: Place) -> tuple[Call | Assignment | Model, ...]:
    commands: tuple[Call | Assignment | Model, ...] = _parse("mel", text)
    return commands


def _parse(grammar: str, text: Place) -> Any:
    parser = parser_for(grammar, TreeBuilder).parse_interactive(text.text)
    tokens = (Token.within(text, found) for found in parser.lexer_thread.lex(None))
    try:
        return feed_tokens(parser, tokens, text, limits.NDL_DEPTH, _unexpected, separator="SEPARATOR")
    except UnexpectedCharacters as fault:
        start = text.start + (fault.pos_in_stream or 0)
        raise error("this string has no closing quote on its line", text.source.span(start, start + 1)) from None


def _unexpected(token: Token, expected: set[str], last: Token, opener: Token | None) -> Error:
    after, help = f"after `{shortened(last)}`", ""
    labels: tuple[Label, ...] = ()
    closer = opener and CLOSER_OF[opener.type]
    if opener and closer and token.type == END:
        return error(f"this `{opener}` has no closing `{_CLOSERS[closer]}`", opener.place.span)
    if last.type == "EQUALS":
        wanted = f"{'a value' if 'STRING' in expected else 'a call or a body in `[ ]`'} after `=`"
    elif opener and closer in expected:
        sequel = "`,`" if "WORD" not in expected else "a value" if "STRING" in expected else "a statement"
        wanted, labels = f"{sequel} or `{_CLOSERS[closer]}`", (Label(opener.place.span, "still open"),)
    elif last.type == "WORD" and "SEPARATOR" not in expected:
        wanted = f"`=` or `(` {after}"
    elif last.type == "RPAR" and END not in expected:
        wanted, help = f"a macro's body {after}", "a call's result needs a name, as in `y = Sigmoid(x)`"
    else:
        wanted = "a statement such as `name = value`"
    if last.startswith(("//", "/*", "#")):
        help = COMMENTS
    elif last.type == "EQUALS" and token.type == "LSQB":
        help = "a block is read only if the file's top level lists it, as in `run = NAME`"
    elif last.type == "RPAR" and token.type in ("EQUALS", "LSQB", "LBRACE") and not opener:
        help = "a macro cannot be defined here; put it in a file of `ndlMacros`"
    elif token.type == "EQUALS" and last.type == "WORD":
        help = "a statement ends with its line, or with `;`"
    is_end = token.type == END or token.startswith("\n") or (token.type == "WORD" and bool(help))
    found = "the end of the text" if token.type == END else f"`{shortened(token)}`"
    found = "the end of the line" if token.startswith("\n") else found
    place = last.place if is_end else token.place
    return Error(Diagnostic(f"expected {wanted}, found {found}", place.span, labels, help=help))


def _trees(children: list[Any]) -> tuple[Any, ...]:
    return tuple(child for child in children if not isinstance(child, Token))


def _word(token: Token) -> Word:
    return Word(token.value.strip('"').strip(), token.place)


def _colon_separated(item: Expression) -> Iterator[Expression]:
    """An array may be written `(a:b)`, as in a config."""
    if not isinstance(item, Word) or item.place.text != item.text:
        yield item
        return
    source, start, _ = item.place
    for piece in item.text.split(":"):
        if piece.strip():
            yield Word(piece.strip(), Place(source, start, start + len(piece)))
        start += len(piece) + 1


class TreeBuilder:
    """A method for each rule of both grammars."""

    script = commands = body = staticmethod(_trees)

    def start(self, children: list[Any]) -> Any:
        return children[0]

    def value(self, children: list[Any]) -> Expression:
        return _word(children[0]) if isinstance(children[0], Token) else children[0]

    def assignment(self, children: list[Any]) -> Assignment:
        name = _word(children[0])
        if name.text.startswith(("//", "/*")):
            raise error(f"`{name.text[:2]}` starts no comment here", name.place.span, help=COMMENTS)
        return Assignment(name, children[-1])

    def call(self, children: list[Any]) -> Call:
        given, place = _trees(children), children[0].place.through(children[-1].place)
        arguments = tuple(x for x in given if not isinstance(x, Assignment))
        return Call(_word(children[0]), arguments, tuple(x for x in given if isinstance(x, Assignment)), place)

    def array(self, children: list[Any]) -> Array:
        items = tuple(piece for item in _trees(children) for piece in _colon_separated(item))
        return Array(items, children[0].place.through(children[-1].place))

    def macro(self, children: list[Any]) -> Macro:
        head, body = _trees(children)
        odd = [x.place for x in head.arguments if not isinstance(x, Word)] + [x.name.place for x in head.options]
        if odd:
            help = "if this is a call, its result needs a name, as in `y = Sigmoid(x)`"
            raise error(f"the parameters of the macro {head.function.quoted} must be names", odd[0].span, help=help)
        return Macro(head.function, head.arguments, (body,) if isinstance(body, Call) else body)

    def model(self, children: list[Any]) -> Model:
        return Model(_word(children[0]), children[3])
