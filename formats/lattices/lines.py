"""Small text files as lines of words, with the place of each word for errors."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.text import filled_lines


class Line(NamedTuple):
    """A line that is not blank."""

    path: str
    number: int
    text: str
    words: list[str]

    def error(self, message: str, word: int | None = None, help: str = "") -> Error:
        """About the word with that number, or the whole line."""
        found = list(re.finditer(r"\S+", self.text))
        start, end = (found[0].start(), found[-1].end()) if word is None else found[word].span()
        return error(message, Span(self.path, self.number, start + 1, end - start, self.text), help=help)

    def existing(self, path: str, what: str) -> str:
        """A file that the line names, as `what`."""
        if not os.path.isfile(path):
            help = "a relative path starts at the working directory, or else beside this file"
            raise self.error(f"there is no file {path}, which this line names as {what}", help=help)
        return path


def read_lines(path: str) -> Iterator[Line]:
    return (Line(path, number, text, text.split()) for number, text in filled_lines(path))
