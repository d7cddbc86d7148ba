"""The structure of a block of CNTK Text Format: lines, their sequence ids, and their fields.

Everything is found with array operations on byte positions, so a fault has its exact place at no extra cost.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.decimals import BadWord, parse_naturals
from brainc.formats.packing import offsets
from brainc.formats.text import TextBlock, quote

NO_ID = -1
_BAR, _NEWLINE, _BLANK, _HASH = b"|\n #"
_LINE_FORM = (
    "a line of CNTK Text Format is like `7 |x 0.5 1 |y 2:1`, where the id 7 is optional; "
    "a plain table of numbers needs the extension .csv"
)


@dataclass(frozen=True)
class StreamWords:
    """The samples of one stream in a block, still as words."""

    lines: np.ndarray  # of each sample, counted from the block's first
    names: np.ndarray  # each sample's name, as a word number
    indptr: np.ndarray  # sample r has `words[indptr[r]:indptr[r + 1]]`
    words: np.ndarray


class Lines:
    """A block split into words, which blanks, bars and line ends separate."""

    def __init__(self, block: TextBlock, names: SequenceNames | None = None) -> None:
        """With `names`, which has met all of the file's, any word may stand for a sequence's id."""
        self.block, self._sequence_names = block, names
        self.text = text = np.frombuffer(block.data, np.uint8)
        is_bar = text == _BAR
        edges = np.flatnonzero(np.diff((text <= _BLANK) | is_bar, prepend=True))
        self.starts, self.ends = edges[0::2].copy(), edges[1::2].copy()

        # A mark is a bar or a line end. One stands before the block, so that every word follows a mark.
        marks = np.flatnonzero(is_bar | (text == _NEWLINE))
        marks = np.concatenate([[-1], marks])
        opens_line = text[marks] == _NEWLINE
        first_word = np.searchsorted(self.starts, marks)
        word_count = np.diff(first_word)
        line_of = np.cumsum(opens_line) - 1

        bars = np.flatnonzero(~opens_line)
        after_bar = text[marks[bars] + 1]
        if len(nameless := bars[(after_bar <= _BLANK) | (after_bar == _BAR)]):
            mark = nameless[0]
            raise self._nameless(int(marks[mark]), int(first_word[mark]) if word_count[mark] else None)
        fields = bars[after_bar != _HASH]
        self._names, self._counts, self._lines = first_word[fields], word_count[fields] - 1, line_of[fields]

        heads = np.flatnonzero(opens_line)[:-1]
        self._ids = self._read_ids(first_word[heads], word_count[heads], has_bar=~opens_line[heads + 1])
        self._heads = first_word[heads]
        self.filled = self._lines[np.diff(self._lines, prepend=-1) > 0]  # the lines that have more than a comment

    @property
    def ids(self) -> np.ndarray:
        """The id of each filled line, or NO_ID."""
        return self._ids[self.filled]

    def stream_names(self) -> list[str]:
        return list(dict.fromkeys(map(self.word, self._names.tolist())))

    def fields(self, name: str) -> StreamWords:
        spelling = name.encode("utf-8", "replace")
        starts = self.starts[self._names]
        chosen = np.flatnonzero(self.ends[self._names] - starts == len(spelling))
        for column, character in enumerate(spelling):
            chosen = chosen[self.text[starts[chosen] + column] == character]
        lines, names, counts = self._lines[chosen], self._names[chosen], self._counts[chosen]
        if len(repeats := np.flatnonzero(np.diff(lines) == 0)):
            raise error(
                f"`{name}` appears twice on one line",
                self.span(names[repeats[0] + 1]),
                help="give each sample a line of its own; lines with the same id form a sequence",
            )
        indptr = offsets(counts)
        return StreamWords(lines, names, indptr, np.arange(indptr[-1]) + np.repeat(names + 1 - indptr[:-1], counts))

    def word(self, index: int) -> str:
        return self.block.data[self.starts[index] : self.ends[index]].decode()

    def span(self, word: int) -> Span:
        return self.block.span(int(self.starts[word]), int(self.ends[word]))

    def line_span(self, line: int) -> Span:
        """The first word of a filled line."""
        return self.span(self._heads[line])

    def _read_ids(self, first_word: np.ndarray, word_count: np.ndarray, has_bar: np.ndarray) -> np.ndarray:
        if len(plain := np.flatnonzero((word_count > 0) & ~has_bar)):
            raise error("this line has no `|name` field", self.span(first_word[plain[0]]), help=_LINE_FORM)
        if len(crowded := np.flatnonzero(word_count > 1)):
            word = first_word[crowded[0]] + 1
            message = f"{quote(self.word(word))} stands before the first `|`, where only a sequence id may be"
            raise error(message, self.span(word), help=_LINE_FORM)
        numbered = np.flatnonzero(word_count)
        words = first_word[numbered]
        ids = np.full(len(first_word), NO_ID, np.int64)
        if self._sequence_names:
            ids[numbered] = [self._sequence_names.find(self.word(word)) for word in words.tolist()]
            return ids
        try:
            ids[numbered] = parse_naturals(self.text, self.starts[words], self.ends[words])
        except BadWord as bad:
            word = words[bad.index]
            raise error(
                f"{quote(self.word(word))} is not a sequence id",
                self.span(word),
                help="an id is a whole number from 0 up to 2^63 - 1, and a comment starts with `|#`; "
                "a reader with `deserializers` takes names if it has `useNumericSequenceKeys = false`",
            ) from None
        return ids

    def _nameless(self, bar: int, next_word: int | None) -> Error:
        advice = "remove the bar, or write `|#` to start a comment"
        if next_word is not None:
            advice = f"write {quote('|' + self.word(next_word))}, with no blank"
        found = "" if next_word is None else f", but a blank stands before {quote(self.word(next_word))}"
        return error(f"a stream's name must follow the bar directly{found}", self.block.span(bar, bar + 1), help=advice)
