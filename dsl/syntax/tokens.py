"""A text's tokens, with each `include` replaced by the tokens of its file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import lark

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Error, error
from brainc.dsl.diagnostics.includes import find_file, not_found, with_chain
from brainc.dsl.diagnostics.source import Place, Source, read_text
from brainc.dsl.syntax.grammars import Token, parser_for
from brainc.dsl.syntax.tree_builder import TreeBuilder

_STRAY_HELP = {
    "^": "the power of two numbers is `a ** b`",
    "$": "`$name$` is substituted only in a `.cntk` config, and not in the files that its network includes",
    "\x1b": "this line holds a terminal's colour codes; save the plain text",
    "&": "`and` is written `&&`",
    "|": "`or` is written `||`",
    "\\": "an expression continues on the next line with no mark",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "strings need straight quotes: \" or '"),
    **dict.fromkeys("\u2013\u2014\u2212", "a minus sign is the plain `-`"),
}


class Tokens:
    """The token stream of one network. Includes are also looked for beside each of `configs`."""

    def __init__(self, configs: Sequence[str] = ()) -> None:
        self._configs = configs
        self._includes: list[Place] = []  # those being read, outermost first
        self._included = 0
        self._characters = 0

    def of(self, text: Place) -> Iterator[Token]:
        self._characters += text.end - text.start
        if self._characters > limits.SOURCE_CHARACTERS:
            place = self._includes[-1] if self._includes else Place(text.source, 0, 1)
            raise error(f"the network's text is over the limit of {limits.SOURCE_CHARACTERS:,} characters", place.span)
        tokens = _lex(text)
        for token in tokens:
            if token.value == "include":
                name = next(tokens, token)
                if name.type != "STRING":
                    raise error("`include` needs a file name in quotes", name.place.span)
                yield from self._include(name[1:-1], token.place.through(name.place))
            else:
                yield token

    def _include(self, name: str, place: Place) -> Iterator[Token]:
        chain = [*self._includes, place]
        files = [link.span.file for link in reversed(chain)]
        path = find_file(name, [*files, *self._configs])
        if path is None:
            help = "it is looked for from the working directory, and beside each file that includes it"
            raise not_found("the included file", name, files, place, help)
        self._included += 1
        if reason := self._objection(name, path, files):
            raise Error(with_chain(reason, chain, path))
        source = Source(path, read_text(path, limits.SOURCE_CHARACTERS, place.span))
        self._includes.append(place)
        yield from self.of(Place(source, 0, len(source.text)))
        self._includes.pop()

    def _objection(self, name: str, path: str, open_files: Sequence[str]) -> str:
        if any(os.path.isfile(file) and os.path.samefile(path, file) for file in open_files):
            return f"`{name}` includes itself"
        if len(open_files) > limits.INCLUDE_DEPTH:
            return f"includes are nested deeper than the limit of {limits.INCLUDE_DEPTH}"
        if self._included > limits.INCLUDES:
            return f"there are more includes than the limit of {limits.INCLUDES:,}"
        return ""


def _lex(text: Place) -> Iterator[Token]:
    lexer = parser_for("brainscript", TreeBuilder).parse_interactive(text.text).lexer_thread
    try:
        for found in lexer.lex(None):
            token = Token.within(text, found)
            if token.type == "NAME" and len(token) > limits.IDENTIFIER_LENGTH:
                message = f"this name is longer than the limit of {limits.IDENTIFIER_LENGTH:,} characters"
                raise error(message, token.place.span)
            yield token
    except lark.UnexpectedCharacters as fault:
        raise _stray(text.source, text.start + (fault.pos_in_stream or 0)) from None


def _stray(source: Source, position: int) -> Error:
    character, span = source.text[position], Place(source, position, position + 1).span
    if character in "\"'":
        return error("this string has no closing quote", span)
    if source.text.startswith("/*", position):
        return error("this comment has no closing `*/`", span)
    if character == "\0":
        return error("the file holds a zero byte, so it is not BrainScript text", span, help="save it as UTF-8")
    return error(f"`{character}` has no meaning in BrainScript", span, help=_STRAY_HELP.get(character, ""))
