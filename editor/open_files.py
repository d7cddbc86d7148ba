"""The files as an editor has them. These are the plain data that travel between the server and its workers."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Span
from brainc.dsl.diagnostics.source import Source, read_text, unsaved
from brainc.dsl.network.graph import Network
from brainc.formats.models.opening import load_network

# An installer may link each file by itself, so it is a file that is followed.
LIBRARY = os.path.join(os.path.dirname(os.path.realpath(limits.__file__)), "library")


class OpenFiles(NamedTuple):
    """The document that a question is about, and the text of all open ones."""

    file: str  # an absolute path; an untitled document is given one
    buffers: Mapping[str, str]  # the texts of all open documents, by real path
    directory: str  # where relative paths start
    includer: str = ""  # an open document that includes `file`

    @contextmanager
    def entered(self) -> Iterator[dict[str, Span | None]]:
        """Makes all reading prefer the buffers. Gives the files that are read, each with the place that asked."""
        read: dict[str, Span | None] = {}

        def text_of(path: str, span: Span | None) -> str | None:
            read.setdefault(os.path.realpath(path), span and located(span))
            return self.buffers.get(os.path.realpath(path))

        before = unsaved.set(text_of)
        try:
            with chdir(self.directory if os.path.isdir(self.directory) else "."):
                yield read
        finally:
            unsaved.reset(before)


class Cursor(NamedTuple):
    """Both count from 0, and the column counts characters."""

    line: int
    column: int

    def offset_in(self, source: Source) -> int:
        if self.line >= len(source.lines):
            return len(source.text)
        return source.line_starts[self.line] + min(self.column, len(source.lines[self.line]))


def source_of(path: str, asker: Span | None = None) -> Source:
    return Source(os.path.abspath(path), read_text(path, limits.SOURCE_CHARACTERS, asker))


def located(span: Span) -> Span | None:
    """The span with its file's real path, or None if it lies in no file."""
    folder, name = os.path.split(span.file)
    if folder == "<library>":
        return replace(span, file=os.path.join(LIBRARY, name))
    return None if not folder and name.startswith("<") else replace(span, file=os.path.realpath(span.file))


def load_model(path: str) -> Network:
    """A saved model, which is not read again at each keystroke."""
    if not os.path.isfile(path):
        raise FileNotFoundError(path)
    status = os.stat(path)
    return _model(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=2)
def _model(path: str, *identity: int) -> Network:
    return load_network(path)
