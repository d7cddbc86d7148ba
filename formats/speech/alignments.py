"""The class of every frame of many utterances, kept as runs in a temporary file so that memory need not hold them."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats import atomic
from brainc.formats.speech.scripts import shown
from brainc.formats.text import filled_lines, quote

_IN_MEMORY_BYTES = 1 << 20
MOST_FRAMES = 2**31 - 1  # of an utterance


class _Stored(NamedTuple):
    offset: int
    runs: int
    frames: int
    path: str
    line: int


class Alignments:
    """Labels by their utterances' keys. A faulty entry is an `Error` only for whoever asks for it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: dict[str, _Stored | Error] = {}
        self.unused = ""  # a key that nobody wanted, to show beside one that is missing

    def add(self, key: str, span: Span, classes: np.ndarray, lengths: np.ndarray) -> None:
        """Runs of frames, each with its class. The same labels may be given again."""
        runs = np.array([classes, lengths], np.int32)
        if (earlier := self._entries.get(key)) is None:
            with atomic.writing(f"a temporary file in {tempfile.gettempdir()}"):
                self._entries[key] = _Stored(
                    self._file.seek(0, 2), len(classes), int(lengths.sum()), span.file, span.line
                )
                self._file.write(runs.tobytes())
        elif isinstance(earlier, _Stored) and not np.array_equal(runs, self.runs(key)):
            self.refuse(key, span, f"they differ from those that {earlier.path} has given it before", "keep one entry")

    def refuse(self, key: str, span: Span, cause: str, help: str = "") -> None:
        self._entries[key] = error(f"the labels of the utterance {shown(key)} are faulty: {cause}", span, help=help)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def _stored(self, key: str) -> _Stored:
        if isinstance(entry := self._entries[key], Error):
            raise entry
        return entry

    def frames(self, key: str) -> int:
        return self._stored(key).frames

    def span(self, key: str) -> Span:
        entry = self._stored(key)
        return Span(entry.path, entry.line)

    def runs(self, key: str) -> np.ndarray:
        """A row of classes, and a row of lengths."""
        entry = self._stored(key)
        self._file.seek(entry.offset)
        return np.frombuffer(self._file.read(8 * entry.runs), np.int32).reshape(2, entry.runs)


@dataclass(frozen=True)
class States:
    """The classes that labels may have: so many, and with the names in a state list if there is one."""

    count: int
    path: str = ""
    numbers: dict[str, int] = field(default_factory=dict)

    def classes(self, names: Sequence[str]) -> np.ndarray:
        """With -1 for each that is none."""
        if self.path:
            return np.array([self.numbers.get(name, -1) for name in names], np.int64)
        found = np.array([int(x) if x.isdecimal() and len(x) < 19 else -1 for x in names], np.int64)
        return np.where(found < self.count, found, -1)

    def unknown(self, name: str) -> str:
        if self.path:
            return f"the state {quote(name)} is not in {self.path}"
        return f"{quote(name)} is no class from 0 to {self.count - 1}"


def read_states(path: str, count: int) -> States:
    """A name on each line, numbered from 0."""
    numbers: dict[str, int] = {}
    for line, name in filled_lines(path):
        span = Span(path, line, 1, len(name), name)
        if name in numbers:
            raise error(f"the state {quote(name)} is listed twice", span, help="each line names one class")
        if len(numbers) == count:
            raise error(f"{path} lists more states than the labels' {count}", span, help="raise their `dim`")
        numbers[name] = len(numbers)
    if not numbers:
        raise error(f"{path} lists no states", Span(path), help="write the name of each on a line")
    return States(count, path, numbers)
