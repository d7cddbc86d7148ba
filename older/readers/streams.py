"""What the older readers share: a block for each stream, lists of words, and one-hot samples."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import Span, error, suggest
from brainc.formats.atomic import write_atomically
from brainc.formats.data import Csr, StreamSpec
from brainc.formats.files import counted, listing
from brainc.formats.text import read_blocks

_WORD = re.compile(r"[^ \t\v\f]+")


class Line(NamedTuple):
    """Of a text file. Only ASCII's blanks separate its words, as in CNTK."""

    path: str
    number: int
    text: str
    words: list[str]
    progress: float

    def span(self, word: int = 0) -> Span:
        found = [match.span() for match in _WORD.finditer(self.text)] or [(0, 1)]
        start, end = found[word]
        return Span(self.path, self.number, start + 1, end - start, self.text)

    def whole(self, word: int, what: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", self.words[word]):
            raise error(f"{what} must be a whole number from 0, with at most nine digits", self.span(word))
        return int(self.words[word])


def read_lines(path: str) -> Iterator[Line]:
    """Blank ones too."""
    for block in read_blocks(path):
        split = str.split if block.data.isascii() else _WORD.findall
        for number, text in enumerate(block.data.decode().split("\n")[:-1], block.line):
            yield Line(path, number, text, split(text), block.progress)


def write_lines(path: str, lines: Iterable[object]) -> None:
    write_atomically(path, (f"{line}\n".encode() for line in lines))


def columns_of(path: str, count: int, form: str) -> Iterator[Line]:
    """The lines that are not blank. `form` says what they hold."""
    for line in read_lines(path):
        if len(line.words) == count:
            yield line
        elif line.words:
            raise error(f"this line needs {count} columns, and has {len(line.words)}", line.span(), help=form)


def roles(block: Block) -> tuple[dict[str, Block], dict[str, Block]]:
    """A reader's features and its labels. Both are in the order of their names, which gives them their parts."""
    named = dict(sorted(block.named_blocks().items(), key=lambda item: item[0].lower()))
    labels = {name: keys for name, keys in named.items() if _is_label(keys)}
    return {name: keys for name, keys in named.items() if name not in labels and keys.own("dim")}, labels


def _is_label(keys: Block) -> bool:
    return any(map(keys.own, ("labelType", "labelDim", "labelMappingFile"))) or keys.get("sectionType") == "labels"


def matched(block: Block, streams: Sequence[StreamSpec], offered: Collection[str]) -> dict[StreamSpec, str]:
    """For each input, which of the `offered` streams it reads. Their names may differ in case."""
    folded = {name.lower(): name for name in offered}
    found = {}
    for stream in streams:
        names = [stream.name, *stream.other_names]
        candidates = [*filter(offered.__contains__, names), *filter(None, (folded.get(x.lower()) for x in names))]
        if not candidates:
            help = suggest(stream.name, offered) or f"it has {listing(offered)}; a stream needs the name of its input"
            raise error(f"{block.title} has no stream for the input `{stream.name}`", block.span, help=help)
        found[stream] = candidates[0]
    return found


def require_values(stream: StreamSpec, size: int, reason: str, span: Span) -> None:
    """`reason` says why the reader gives so many."""
    if size != (expected := int(np.prod(stream.shape))):
        message = (
            f"the reader gives `{stream.name}` {counted(size, 'value')}, but a sample of that input has {expected}"
        )
        raise error(message, span, help=reason)


def one_hot(indices: np.ndarray, dtype: np.dtype) -> Csr:
    return Csr(np.arange(len(indices) + 1), indices, np.ones(len(indices), dtype))


def class_rows(classes: Sequence[int], path: str) -> np.ndarray:
    """For each word, what `ClassBasedCrossEntropyWithSoftmax` takes: it, its class, and the class's range of words."""
    own = np.array(classes, np.int64)
    if len(falls := np.flatnonzero(np.diff(own) < 0)):
        message = f"in {path}, word {falls[0] + 1} has a lower class than the word before it"
        raise error(message, Span(path), help="a class is a run of words, and the classes ascend")
    return np.column_stack([np.arange(len(own)), own, np.searchsorted(own, own), np.searchsorted(own, own, "right")])
