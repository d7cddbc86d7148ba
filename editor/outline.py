"""A document's syntax trees, however unfinished its text is, and what lies under the cursor in them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from brainc.dsl.diagnostics.errors import Span
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.syntax import tree as syntax
from brainc.dsl.syntax.grammars import Token
from brainc.editor.configs import Embedding, embedding_of
from brainc.editor.lexing import Expansion
from brainc.editor.open_files import Cursor, OpenFiles, source_of
from brainc.editor.recovery import parse_leniently

Part = syntax.Expression | syntax.Binding
_PARTS = frozenset(get_args(Part))
_PUNCTUATION = frozenset([")", "]", "}", ",", ";", ".", "..", ":", "=", "=>"])


class Spot(NamedTuple):
    """A part of a tree."""

    path: list[Part]  # from the record of a whole network down to the part
    names: dict[str, float | bool | str]  # that the config around the network defines for it

    @property
    def part(self) -> Part:
        return self.path[-1]

    @property
    def parent(self) -> Part:
        return self.path[-2]

    @property
    def is_parameter(self) -> bool:
        return isinstance(self.parent, syntax.Lambda) and self.part is not self.parent.body


class Outline:
    """To be made and used within `open_files.entered()`. An included file is read as a part of its includer."""

    def __init__(self, open_files: OpenFiles, cursor: Cursor) -> None:
        self._file = os.path.realpath(open_files.file)
        self.source = source_of(open_files.file)
        self.offset = cursor.offset_in(self.source)
        self.config: Embedding | None = None  # the one that this very document is
        self._links: list[tuple[Place, str]] = []
        self._networks = self._read(source_of(open_files.includer)) if open_files.includer else []
        if not self._networks:
            self._networks = self._read(self.source)

    def spot(self, *, operators: bool = False) -> Spot | None:
        """The smallest part that the token under the cursor belongs to.

        At a name's end that name counts; with `operators`, only if no operator or opening bracket stands there.
        """
        for tokens, whole in self._networks:
            near = [token for token in tokens if self._holds(token.place, slack=1)]
            if operators and any(self._holds(token.place) and token.place.text not in _PUNCTUATION for token in near):
                near = [token for token in near if self._holds(token.place)]
            named = [token for token in near if token.type == "NAME"]
            if found := [token for token in named or near if token.type == "NAME" or self._holds(token.place)]:
                return _smallest(whole, found[-1].place)
        return None

    def included_file(self) -> Span | None:
        """The file that an `include` under the cursor names."""
        return next((Span(path) for place, path in self._links if self._holds(place)), None)

    def _holds(self, place: Place, slack: int = 0) -> bool:
        return place.start <= self.offset < place.end + slack and os.path.realpath(place.source.file) == self._file

    def _read(self, source: Source) -> list[tuple[list[Token], Spot]]:
        """The networks that the document has a part in."""
        config, own = embedding_of(source), source is self.source
        self.config = config if own else None
        networks = []
        for text in config.networks if config else [Place(source, 0, len(source.text))]:
            expansion = Expansion(config.value_of) if config else Expansion()
            tokens = list(expansion.of(text))
            if own or any(os.path.realpath(other.file) == self._file for other in expansion.sources):
                self._links += expansion.links
                networks.append((tokens, _network(tokens, text, config)))
        return networks


def _network(tokens: list[Token], text: Place, config: Embedding | None) -> Spot:
    nowhere = text._replace(end=text.start)
    if config and tokens and tokens[0].type == "LPAR":
        tokens = [Token.at(nowhere, "NAME", "network"), Token.at(nowhere, "EQUALS", "="), *tokens]
    members = parse_leniently(tokens, nowhere)
    return Spot([syntax.RecordLiteral(members, nowhere)], config.names if config else {})


def _smallest(whole: Spot, token: Place) -> Spot | None:
    """Of parts with one place, such as a function's name and the function, the outer one."""
    best: tuple[int, list[Part]] | None = None
    path: list[Part] = []
    pending = [(0, whole.part)]
    while pending:  # a long sum is a deep tree
        depth, part = pending.pop()
        path[depth:] = [part]
        source, start, end = part.place
        holds = source is token.source and start <= token.start and token.end <= end
        if holds and (best is None or end - start < best[0]):
            best = end - start, path.copy()
        pending += ((depth + 1, child) for child in _children(part))
    return whole._replace(path=best[1]) if best else None


def _children(part: Part) -> Iterator[Part]:
    for field in () if isinstance(part, syntax.Literal) else part:
        items: Any = field if type(field) in (tuple, list) else [field]  # a part is itself a kind of tuple
        yield from (item for item in items if type(item) in _PARTS)
