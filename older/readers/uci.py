"""`UCIFastReader`: a sample on each line, in columns of numbers and of labels."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Span, error, suggest
from brainc.formats.ctf.index import CtfIndex, Part
from brainc.formats.data import Minibatch, Samples, StreamSpec
from brainc.formats.decimals import BadWord, number_advice, parse_reals
from brainc.formats.files import counted, listing
from brainc.formats.fitting import narrow, range_advice
from brainc.formats.images.maps import read_labels
from brainc.formats.packing import Rows
from brainc.formats.sequences import join
from brainc.formats.team import Team
from brainc.formats.text import BLOCK_BYTES, TextBlock, quote, read_blocks
from brainc.older.readers.streams import one_hot, require_values, roles, write_lines
from brainc.training.readers.text import CHUNK_BYTES

_NO_LINE_HAS = 2**62  # columns; a key may ask for more than an array can hold


class Table:
    """The words of a block's lines, but for the blank ones."""

    def __init__(self, block: TextBlock, keys: Block) -> None:
        self._block = block
        text = np.frombuffer(block.data, np.uint8)
        self._delimiter = _character(keys, "customDelimiter", " ")
        is_gap = (text <= ord(" ")) | (text == self._delimiter)
        edges = np.flatnonzero(np.diff(is_gap, prepend=True))
        self._starts, self._ends = edges[0::2], edges[1::2]
        point = _character(keys, "customDecimalPoint", ".")
        self._text = text if point == ord(".") else np.where(text == point, np.uint8(ord(".")), text)
        bounds = np.append(0, np.searchsorted(self._starts, np.flatnonzero(text == ord("\n"))))
        filled = np.flatnonzero(np.diff(bounds))
        self._firsts, self._counts, self.lines = bounds[filled], np.diff(bounds)[filled], filled + block.line
        self._after_empty = self._words_after_empty_fields(text)

    def _words_after_empty_fields(self, text: np.ndarray) -> np.ndarray:
        """These would move to the left, into another column. A run of blanks or tabs holds no field."""
        if self._delimiter <= ord(" "):
            return np.zeros(0, np.int64)
        marks = np.flatnonzero((text == self._delimiter) | (text == ord("\n")))
        following = np.searchsorted(self._starts, marks)
        ends_empty = (text[marks] == self._delimiter) & (np.diff(following, prepend=0) == 0)
        line_ends = np.flatnonzero(text[marks] == ord("\n"))
        next_lines = following[line_ends[np.searchsorted(line_ends, np.flatnonzero(ends_empty))]]
        words = following[ends_empty]
        return words[words < next_lines]

    def numbers(self, keys: Block, dtype: np.dtype) -> np.ndarray:
        words = self._words(keys, keys.require("dim"))
        try:
            exact = parse_reals(self._text, self._starts[words], self._ends[words])
        except BadWord as bad:
            word = self._word(words[bad.index])
            help = "`customDelimiter` names a separator other than blanks" if re.search("[,;]", word) else ""
            span = self._span(words[bad.index])
            if not help and span.line == 1 and word.strip('"')[:1].isalpha():
                help = "every line is a sample; if this one is a header, remove it"
            raise error(f"{quote(word)} is not a number", span, help=help or number_advice(word)) from None
        values = narrow(exact, dtype)
        if len(lost := words[np.isinf(values) & ~np.isinf(exact)]):
            message = f"{quote(self._word(lost[0]))} is too large for {dtype}"
            raise error(message, self._span(lost[0]), help=range_advice(dtype))
        return values

    def labels(self, keys: Block) -> list[str]:
        """Users often gave the number of classes as `dim`, which does no harm in a line's last column."""
        if keys.get("dim", 1) > 1 and (self._counts > min(keys.get("start", 0) + 1, _NO_LINE_HAS)).any():
            help = "write `dim = 1`; for columns of numbers, such as one-hot labels, write `labelType = regression`"
            raise error(f"a category is one column, and {keys.title} has several", keys.span_of("dim"), help=help)
        return list(map(self._word, self._words(keys, 1).tolist()))

    def classes(self, keys: Block, known: Mapping[str, int]) -> np.ndarray:
        labels = self.labels(keys)
        classes = np.array([known.get(label, -1) for label in labels], np.int64)
        if len(unknown := np.flatnonzero(classes < 0)):
            label, span = labels[unknown[0]], self._span(self._words(keys, 1)[unknown[0]])
            advice = f"it has {listing(known)}; add this one, or see that `start` is the labels' column, from 0"
            help = suggest(label[:100], known) or advice
            raise error(f"the label {quote(label)} is not in {keys.get('labelMappingFile')}", span, help=help)
        return classes

    def _words(self, keys: Block, count: int) -> np.ndarray:
        start = keys.get("start", 0)
        self._require_filled(min(start + count, _NO_LINE_HAS))
        if len(short := np.flatnonzero(self._counts < min(start + count, _NO_LINE_HAS))):
            has, first = int(self._counts[short[0]]), self._firsts[short[0]]
            message = f"this line has {counted(has, 'column')}, and {keys.title} needs {start + count}"
            help = "columns count from 0, and blanks separate them, or the reader's `customDelimiter`"
            raise error(message, self._span(first + has - 1), help=help)
        return (
            np.add.outer(self._firsts, np.arange(start, start + count)).ravel() if len(self._firsts) else self._firsts
        )

    def _require_filled(self, columns: int) -> None:
        firsts = self._firsts[np.searchsorted(self._firsts, self._after_empty, "right") - 1]
        if len(moved := self._after_empty[self._after_empty - firsts < columns]):
            help = "give it a value; an empty field is no column, so the later ones would be misread"
            raise error(f"the field before {quote(self._word(moved[0]))} is empty", self._span(moved[0]), help=help)

    def _word(self, index: int) -> str:
        return self._block.data[self._starts[index] : self._ends[index]].decode()

    def _span(self, index: int) -> Span:
        return self._block.span(int(self._starts[index]), int(self._ends[index]))


def _character(keys: Block, key: str, default: str) -> int:
    setting = keys.find(key)
    text = (setting.text.replace("\\t", "\t") if setting else "") or default
    if len(text) != 1 or not text.isascii():
        raise error(f"`{key}` must be one character of ASCII", keys.span_of(key))
    return ord(text)


class _Lines(CtfIndex):
    """Every line that is not blank is a sample."""

    filled = re.compile(rb"[^\0- ][^\n]*")

    def starts_with_id(self) -> bool:
        if not any(block.data.strip() for block in read_blocks(self.path)):
            raise error(f"{self.path} holds no samples", Span(self.path))
        return False


def offered(block: Block) -> dict[str, Block]:
    features, labels = roles(block)
    return features | {name: keys for name, keys in labels.items() if keys.get("labelType") != "none"}


def categories(block: Block) -> dict[str, Block]:
    """The streams whose column holds a label's text."""
    return {name: keys for name, keys in roles(block)[1].items() if keys.get("labelType", "category") == "category"}


def write_mapping(block: Block, keys: Block) -> int:
    """Lists a stream's labels in the order in which they first occur, and gives their number."""
    texts = read_blocks(keys.require("file"))
    if not (labels := dict.fromkeys(label for text in texts for label in Table(text, block).labels(keys))):
        raise error(f"{keys.get('file')} holds no samples", keys.span_of("file"))
    write_lines(keys.require("labelMappingFile"), labels)
    return len(labels)


class UciChunks:
    """Each process of a team parses its own part of a chunk."""

    def __init__(self, block: Block, wanted: Mapping[StreamSpec, str], dtype: np.dtype, team: Team) -> None:
        self._block, self._dtype, self._team = block, dtype, team
        declared, labelled = offered(block), categories(block)
        self._streams = {stream: declared[name] for stream, name in wanted.items()}
        self._classes = {
            stream: _classes(stream, block, declared[name]) for stream, name in wanted.items() if name in labelled
        }
        self.path = next(iter(self._streams.values())).require("file")
        for stream, keys in self._streams.items():
            if keys.require("file") != self.path:
                raise error("all streams of a `UCIFastReader` must have the same `file`", keys.span_of("file"))
            if stream not in self._classes:
                require_values(stream, keys.require("dim"), "`dim` is the number of its columns", keys.span_of("dim"))
        self._index = _Lines(self.path, CHUNK_BYTES, team)
        self.chunk_samples = [sum(part.filled for part in chunk) for chunk in self._index.chunks]

    def load(self, number: int) -> Minibatch:
        parts = self._team.each_does(partial(self._read, self._index.chunks[number][self._team.rank]))
        return join([piece for part in parts for piece in part])

    def _read(self, part: Part) -> list[Minibatch]:
        return list(self._pieces(part))

    def _pieces(self, part: Part) -> Iterator[Minibatch]:
        before = part.filled_before
        for text in self._index.blocks(part, BLOCK_BYTES):
            table = Table(text, self._block)
            streams = {stream.name: Samples(self._rows(table, stream, keys)) for stream, keys in self._streams.items()}
            yield Minibatch(streams, np.arange(before, before + len(table.lines)), 0.0)
            before += len(table.lines)

    def _rows(self, table: Table, stream: StreamSpec, keys: Block) -> Rows:
        if stream in self._classes:
            return one_hot(table.classes(keys, self._classes[stream]), self._dtype)
        return table.numbers(keys, self._dtype).reshape(-1, *stream.shape)


def _classes(stream: StreamSpec, block: Block, keys: Block) -> dict[str, int]:
    if not keys.find("labelMappingFile"):
        help = "name a file with a label on each line; if the columns are numbers, write `labelType = regression`"
        raise error(f"{keys.title} needs the key `labelMappingFile`", keys.span, help=help)
    if not os.path.exists(path := keys.require("labelMappingFile")):
        if not block.get("allowMapCreation"):
            help = "list the labels there, one on a line; the action `createLabelMap` does so"
            raise error(f"the file {path} does not exist", keys.span_of("labelMappingFile"), help=help)
        write_mapping(block, keys)
    labels = read_labels(path)
    reason = f"they are the larger of `labelDim` and the {counted(len(labels), 'label')} of {path}"
    require_values(stream, max(keys.get("labelDim", 0), len(labels)), reason, keys.span_of("labelDim"))
    return {label: number for number, label in enumerate(labels)}
