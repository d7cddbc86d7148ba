"""A table of Kaldi's alignments: for each utterance a class a frame, as plain numbers or as posteriors."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from brainc.dsl import limits
from brainc.dsl.diagnostics.errors import Span
from brainc.formats.files import Damaged, reading
from brainc.formats.speech.alignments import Alignments, States
from brainc.formats.speech.kaldi.archives import BINARY, ONE_LABEL, go_to_object, is_binary, read_classes
from brainc.formats.speech.kaldi.features import archive_keys
from brainc.formats.speech.kaldi.specifiers import Specifier, script_entries
from brainc.formats.speech.scripts import Entry, opened, unreadable
from brainc.formats.text import filled_lines, is_utf16

_POSTERIOR = re.compile(r"\[\s*([^\s\[\]]+)\s+1(?:\.0*)?\s*\]")
_Found = tuple[str, Span, np.ndarray | str]  # a key, its place, and its classes or their text


def read_alignments(table: Specifier, states: States, wanted: Mapping[str, int]) -> Alignments:
    """`wanted` has the number of frames of each utterance."""
    alignments = Alignments()
    for key, span, labels in _in_script(table.path, wanted) if "scp" in table.options else _in_archive(table.path):
        if key not in wanted:
            alignments.unused = alignments.unused or key
        elif isinstance(labels, str) and (words := _words(labels, wanted[key])) is None:
            alignments.refuse(key, span, ONE_LABEL, "write `[ class 1 ]` for each frame, as `ali-to-post` does")
        else:
            _add(alignments, key, span, np.array(words, object) if isinstance(labels, str) else labels, states)
    return alignments


def _words(text: str, frames: int) -> list[str] | None:
    """A class for each frame, unless the text has other posteriors. kaldiio puts plain numbers in brackets."""
    pieces = _POSTERIOR.split(text)
    if len(pieces) > 3 or (len(pieces) == 3 and frames != 2):  # a lone `[ 5 1 ]` may be either
        return None if "".join(pieces[::2]).strip() else pieces[1::2]
    words = text.strip().removeprefix("[").removesuffix("]").split()
    return None if any("[" in word or "]" in word for word in words) else words


def _add(alignments: Alignments, key: str, span: Span, labels: np.ndarray, states: States) -> None:
    firsts = np.flatnonzero(np.append(len(labels) > 0, labels[1:] != labels[:-1]))
    names = list(map(str, labels[firsts].tolist()))
    classes = states.classes(names)
    if (unknown := classes < 0).any():
        help = "the labels must be the network's classes; `ali-to-pdf` makes those of Kaldi's transitions"
        alignments.refuse(key, span, states.unknown(names[unknown.argmax()]), help)
    else:
        alignments.add(key, span, classes, np.diff(firsts, append=len(labels)))


def _in_archive(path: str) -> Iterator[_Found]:
    with reading(path) as file:
        head = file.read(4096)
        if not is_utf16(head) and head.partition(b" ")[2].startswith(BINARY):
            file.seek(0)
            for key in archive_keys(file, path):
                yield key, Span(path), _object(file, Entry(key, path, file.tell(), 0, 0), Span(path))
            return
    for line, text in filled_lines(path):
        key, *labels = text.split(None, 1)
        yield key, Span(path, line), "".join(labels)


def _in_script(path: str, wanted: Container[str]) -> Iterator[_Found]:
    for entry in script_entries(path):
        span = Span(path, entry.line)
        if entry.key not in wanted:
            yield entry.key, span, ""
            continue
        with opened(entry, path) as file:
            go_to_object(file, entry.start)
            yield entry.key, span, _object(file, entry, span)


def _object(file: BinaryIO, entry: Entry, span: Span) -> np.ndarray | str:
    try:
        start = file.tell()
        if is_binary(file):
            return read_classes(file)
        if b"\0" in (line := file.readline(limits.LINE_BYTES)):
            raise Damaged(f"no alignment of Kaldi's begins at byte {start}")
        return line.decode(errors="replace")
    except Damaged as cause:
        raise unreadable(entry, str(cause), span) from None
