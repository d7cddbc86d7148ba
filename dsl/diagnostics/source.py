"""Texts, places in them, and the calls that led to a place."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from brainc.dsl.diagnostics.decoding import decode
from brainc.dsl.diagnostics.errors import Diagnostic, Label, Span, error

NAMELESS = "the function"  # in place of the name of one that is called without any
_CALLS_SHOWN = 3

# An editor's text of a file, or None to read the disk. It is asked with the path and the place that wants the file.
unsaved: ContextVar[Callable[[str, Span | None], str | None]] = ContextVar("unsaved", default=lambda path, span: None)


def read_text(path: str, max_bytes: int, span: Span | None = None) -> str:
    """A file's text in whichever encoding an editor saved it. `span` is the place that asked for the file."""
    if (text := unsaved.get()(path, span)) is not None:
        return text
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError) as fault:
        reason = getattr(fault, "strerror", None) or "it is not a valid file name"
        raise error(f"cannot read `{path}`: {reason}", span or Span(path)) from None
    if len(data) > max_bytes:
        raise error(f"`{path}` is larger than the limit of {max_bytes:,} bytes", span or Span(path))
    return decode(data)


class Source:
    """The text of one file, with line feeds for its line ends. `library` marks one of the standard library."""

    def __init__(self, file: str, text: str, *, library: bool = False) -> None:
        self.file = file
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.library = library

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def span(self, start: int, end: int) -> Span:
        row = bisect_right(self.line_starts, start) - 1
        column, text = start - self.line_starts[row], self.lines[row]
        return Span(self.file, row + 1, column + 1, max(min(end - start, len(text) - column), 1), text)


class Place(NamedTuple):
    """A range of characters. Its line and column are worked out only when someone asks."""

    source: Source
    start: int
    end: int

    def through(self, last: Place) -> Place:
        # An `include` can put the two ends of an expression in different files.
        return Place(self.source, self.start, last.end) if last.source is self.source else self

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def span(self) -> Span:
        return self.source.span(self.start, self.end)


class Replacement(NamedTuple):
    """A text that stands in for what is written at a place."""

    text: str
    place: Place


class Spliced(Source):
    """A text joined from one or more pieces of others. Its spans lie in those others."""

    def __init__(self, pieces: Iterable[Place | Replacement]) -> None:
        self._pieces = list(pieces)
        texts = [piece.text for piece in self._pieces]
        self._starts = [0, *accumulate(map(len, texts[:-1]))]
        super().__init__(self._origin(0).source.file, "")
        self.text = "".join(texts)

    @property
    def whole(self) -> Place:
        return Place(self, 0, len(self.text))

    def span(self, start: int, end: int) -> Span:
        first, last = self._origin(start), self._origin(max(end - 1, start))
        return (first.through(last) if last.end > first.start else first).span

    def _origin(self, position: int) -> Place:
        index = bisect_right(self._starts, position) - 1
        piece = self._pieces[index]
        if isinstance(piece, Replacement):
            return piece.place
        start = piece.start + position - self._starts[index]
        return Place(piece.source, start, start + 1)


class Call:
    """One link in a chain of function calls, which is read from the innermost outwards."""

    __slots__ = ("caller", "depth", "function", "path", "place", "users")

    def __init__(self, function: str, place: Place, caller: Call | None, path: str = "") -> None:
        self.function = function
        self.place = place
        self.caller = caller
        self.path = path  # the name that its result gets
        self.depth: int = caller.depth + 1 if caller else 1
        # The innermost call, this one included, that is written in a user's file.
        self.users: Call | None = (caller.users if caller else None) if place.source.library else self

    @property
    def quoted(self) -> str:
        return self.function if self.function == NAMELESS else f"`{self.function}`"

    def __iter__(self) -> Iterator[Call]:
        call: Call | None = self
        while call:
            yield call
            call = call.caller


class Site(NamedTuple):
    """A place, with the calls through which evaluation came to it."""

    place: Place
    call: Call | None = None

    @property
    def entry(self) -> Call | None:
        """For a place in the library, the user's call that entered it."""
        return self.call.users if self.call and self.place.source.library else None

    @property
    def span(self) -> Span:
        """The innermost place in the user's files."""
        return (self.entry or self).place.span

    def user_calls(self) -> Iterator[Call]:
        """The calls on the way here that are written in the user's files, innermost first."""
        call = self.call and self.call.users
        while call:
            yield call
            call = call.caller and call.caller.users

    def diagnostic(self, message: str, labels: Sequence[Label] = (), help: str = "") -> Diagnostic:
        """An error at the user's line, followed by the user's calls that led there and the way into the library."""
        entry, notes = self.entry, []
        calls = {call.place: call.quoted for call in islice(self.user_calls(), 100)}  # a recursion repeats places
        calls.pop((entry or self).place, None)
        chain = [Label(place.span, f"in this call of {name}") for place, name in islice(calls.items(), _CALLS_SHOWN)]
        if entry and self.call:
            inner = [call.function for call in islice(self.call, min(self.call.depth - entry.depth, _CALLS_SHOWN))]
            if names := [f"`{name}`" for name in reversed(inner) if name[0] != "_"]:
                notes.append(f"inside the library, `{entry.function}` uses " + ", which uses ".join(names))
        return Diagnostic(message, self.span, (*labels, *chain), tuple(notes), help)
