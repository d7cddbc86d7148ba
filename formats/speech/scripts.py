"""Script files, which say where the frames of each utterance are."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import BinaryIO, NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.files import Damaged, counted, locate, reading
from brainc.formats.speech import htk
from brainc.formats.text import filled_lines, quote

_RANGE = re.compile(r"\[\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*\]")
_EXTENSION = re.compile(r"\.[^./]*$")
_LINE_FORM = "a line is `name=path[first,last]`, with frames from 0 and both ends included; or a whole file's path"


def key_of(name: str) -> str:
    """By which the files of an utterance are joined: its name, with its folders and without its extension."""
    return _EXTENSION.sub("", name.replace("\\", "/"))


def shown(key: str) -> str:
    """For a message. Keys are long, and differ at their ends."""
    return f"`{key}`" if len(key) <= 200 and key.isprintable() else quote(key)


class Entry(NamedTuple):
    """A line of a script."""

    key: str
    file: str
    start: int  # in HTK's files a frame, and in Kaldi's a byte
    frames: int
    line: int


def unreadable(entry: Entry, cause: str, span: Span, help: str = "") -> Error:
    help = help or "check that the right file is named, and that it is unpacked; or else copy or make it again"
    return error(f"cannot read the utterance {shown(entry.key)} from {entry.file}: {cause}", span, help=help)


@contextmanager
def opened(entry: Entry, script: str) -> Iterator[BinaryIO]:
    """The entry's file. Whatever is wrong with that is said of the utterance."""
    span, refused = Span(script, entry.line), f"cannot read {entry.file}: "
    try:
        with reading(entry.file) as file:
            yield file
    except Damaged as cause:
        raise unreadable(entry, str(cause), span) from None
    except Error as fault:
        refusal = fault.diagnostics[0]
        if not refusal.message.startswith(refused):
            raise
        raise unreadable(entry, refusal.message.removeprefix(refused), span, refusal.help) from None


class Script(ABC):
    """Utterances whose frames all have `dim` values. Opening checks that they are there, but reads none."""

    path: str
    entries: list[Entry]
    dim: int

    @abstractmethod
    def _frames(self, file: BinaryIO, entry: Entry) -> np.ndarray: ...

    def read(self, entries: Sequence[Entry]) -> Iterator[np.ndarray]:
        """The frames of each, as floats of any size and byte order."""
        for _, group in groupby(entries, lambda entry: entry.file):
            neighbours = list(group)
            with opened(neighbours[0], self.path) as file:
                for entry in neighbours:
                    try:
                        yield self._frames(file, entry)
                    except Damaged as cause:
                        raise self.fault(entry, str(cause)) from None

    def fault(self, entry: Entry, cause: str, help: str = "") -> Error:
        return unreadable(entry, cause, Span(self.path, entry.line), help)


class HtkScript(Script):
    """A script of HTK's feature files, or of ranges of frames in them. `prefix` goes before each path."""

    def __init__(self, path: str, prefix: str = "") -> None:
        self.path, self.entries = path, []
        self._headers: dict[str, htk.Header] = {}
        found: dict[str, str] = {}  # each file's path, by what the script calls it
        for line, text in filled_lines(path):
            name, written, first, last = _fields(text, Span(path, line, 1, len(text), text))
            if written not in found:
                found[written] = f"{prefix.rstrip('/')}/{written}" if prefix else locate(written, path)
            entry = Entry(key_of(name), found[written], first, 0, line)
            header = self._headers.get(entry.file) or self._header(entry)
            self.entries.append(self._checked(entry, header, header.frames - 1 if last is None else last))
        if not self.entries:
            raise error(f"{path} lists no utterances", Span(path), help=_LINE_FORM)
        self.dim = self._headers[self.entries[0].file].dim

    def _header(self, entry: Entry) -> htk.Header:
        with opened(entry, self.path) as file:
            header = self._headers[entry.file] = htk.read_header(file)
        first_file, first = next(iter(self._headers.items()))
        for what, own, other in (
            ("the number of values in a frame", header.dim, first.dim),
            ("the period of frames", header.period, first.period),
            ("the kind of features", header.kind, first.kind),
        ):
            if own != other:
                help = "all files of a script must hold the same features"
                raise self.fault(entry, f"{what} is {own} there, but {other} in {first_file}", help)
        return header

    def _checked(self, entry: Entry, header: htk.Header, last: int) -> Entry:
        if last >= header.frames:
            cause = f"it ends with frame {last}, but the file has only {counted(header.frames, 'frame')}"
            raise self.fault(entry, cause, "frames count from 0, and a range includes both its ends")
        if last >= header.present:
            cause = f"the file is cut short: it holds {header.present} of the {header.frames} frames in its header"
            raise self.fault(entry, cause, "copy or make the file again")
        return entry._replace(frames=last + 1 - entry.start)

    def _frames(self, file: BinaryIO, entry: Entry) -> np.ndarray:
        return htk.read_frames(file, self._headers[entry.file], entry.start, entry.frames)


def _fields(text: str, span: Span) -> tuple[str, str, int, int | None]:
    """A line's name and path, and its first and last frames. A whole file has no last one."""
    name, equals, place = text.partition("=")
    place = (place if equals else text).strip().replace("\\", "/")
    first, last = 0, None
    if place.endswith("]") or "[" in place.rpartition("/")[2].rpartition(".")[2]:
        if not (found := _RANGE.fullmatch(place, max(place.rfind("["), 0))):
            raise error(f"{quote(place[max(place.rfind('['), 0) :])} is no range of frames", span, help=_LINE_FORM)
        place, first, last = place[: found.start()].rstrip(), int(found[1]), int(found[2])
        if last < first:
            raise error(f"the range of frames ends at {last}, before it begins at {first}", span, help=_LINE_FORM)
    if not place or not name.strip():
        raise error(f"this line has no {'name' if place else 'path'}", span, help=_LINE_FORM)
    return name.strip() if equals else place, place, first, last
