"""HTK's master label files: for each utterance a quoted name, a line for each segment, and a dot."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.files import counted
from brainc.formats.speech.alignments import MOST_FRAMES, Alignments, States
from brainc.formats.speech.htk import FRAME_PERIOD
from brainc.formats.speech.scripts import key_of
from brainc.formats.text import quote, read_blocks

_MAGIC = "#!MLF!#"
_MARK = re.compile(r'\n[ \t]*(["#][^\n]*|\.[ \t]*(?=\n))')  # a line that is no segment, and not blank
_FORM = f'the file starts with `{_MAGIC}`; an utterance is a line `"name.lab"`, lines `start end state`, and a line `.`'


class _Entry(NamedTuple):
    key: str
    line: int  # of the name
    body: list[str]  # pieces of the text from the end of that line on
    closed: bool = False


class _Faulty(Exception):
    """Its arguments are the number of a segment, a cause and some help."""


def read_mlf(paths: Sequence[str], states: States, wanted: Container[str]) -> Alignments:
    alignments = Alignments()
    for path in paths:
        for entry in _entries(path):
            if entry.key in wanted:
                _add(alignments, path, entry, states)
            else:
                alignments.unused = alignments.unused or entry.key
    return alignments


def _entries(path: str) -> Iterator[_Entry]:
    entry, began = None, False
    for line, mark, text in _marked(path):
        if mark:
            if entry:
                yield entry._replace(closed=mark == ".")
            elif mark == "." or not (began or mark == _MAGIC):
                raise _misplaced(path, line, mark, began)
            entry, began = None if mark in (".", _MAGIC) else _Entry(_key(mark, path, line), line, []), True
        if entry:
            entry.body.append(text)
        elif stray := text.lstrip():
            raise _misplaced(path, line + text.count("\n", 0, -len(stray)), stray.partition("\n")[0], began)
    if not began:
        raise error(f"{path} is empty", Span(path), help=_FORM)
    if entry:
        yield entry


def _marked(path: str) -> Iterator[tuple[int, str, str]]:
    """Each mark with the number of its line and the text after it, which may go on in a piece with an empty mark."""
    for block in read_blocks(path):
        pieces, line = ["", *_MARK.split("\n" + block.data.decode())], block.line - 1
        pieces[-1] = pieces[-1][:-1]  # the next block begins with this line feed
        for mark, text in zip(pieces[::2], pieces[1::2], strict=True):
            yield line, mark.rstrip(), text
            line += text.count("\n") + 1


def _misplaced(path: str, line: int, text: str, began: bool) -> Exception:
    problem = f"{quote(text)} belongs to no utterance" if began else f"{path} does not start with `{_MAGIC}`"
    return error(problem, Span(path, line), help=_FORM)


def _key(mark: str, path: str, line: int) -> str:
    if not re.fullmatch(r'"[^"]+"', mark):
        help = "HTK's `->` and `=>` are not supported" if re.search('"\\s*[-=]>', mark) else _FORM
        raise error(f"{quote(mark)} is no utterance's name in quotes", Span(path, line, 1, len(mark), mark), help=help)
    return key_of(mark[1:-1]).removeprefix("*/")


def _add(alignments: Alignments, path: str, entry: _Entry, states: States) -> None:
    lines, span = "".join(entry.body).split("\n"), Span(path, entry.line)
    segments = [fields for line in lines if (fields := line.split(None, 4))]
    if not entry.closed:
        alignments.refuse(entry.key, span, "they do not end with a line `.`", "the file may have been cut short")
    elif not segments:
        alignments.refuse(entry.key, span, "there are none", _FORM)
    else:
        try:
            alignments.add(entry.key, span, _classes(segments, states), _lengths(segments))
        except _Faulty as fault:
            number, cause, help = fault.args
            line, text = [each for each in enumerate(lines, entry.line) if each[1].strip()][number]
            alignments.refuse(entry.key, Span(path, line, 1, len(text), text), cause, help)


def _classes(segments: list[list[str]], states: States) -> np.ndarray:
    column = 2 if states.path else 3
    if min(map(len, segments)) <= column:
        number = next(k for k, fields in enumerate(segments) if len(fields) <= column)
        help = _FORM if states.path else "without `labelMappingFile`, the fourth column is the number of the class"
        raise _Faulty(number, f"this line has {counted(len(segments[number]), 'column')}, not {column + 1}", help)
    names = [fields[column] for fields in segments]
    classes = states.classes(names)
    if classes.min() < 0:
        number = int(classes.argmin())
        help = "" if states.path else "to look up the names in the third column, give a `labelMappingFile`"
        raise _Faulty(number, states.unknown(names[number]), help)
    return classes


def _lengths(segments: list[list[str]]) -> np.ndarray:
    """In frames. A line that spans a frame's period or more has times in 100 ns, and any other has frames."""
    words = [word for fields in segments for word in fields[:2]]
    try:
        bounds = np.fromiter(map(float, words), float, len(words))
    except ValueError:
        bounds = np.array(list(map(_time, words)))
    if not (valid := (bounds >= 0) & (bounds < float(MOST_FRAMES) * FRAME_PERIOD)).all():
        raise _Faulty(valid.argmin() // 2, f"{quote(words[valid.argmin()])} is no time and no frame", _FORM)
    bounds = bounds.reshape(-1, 2)
    spans = bounds[:, 1:] - bounds[:, :1]
    starts, ends = np.floor(np.where(spans >= FRAME_PERIOD - 1, bounds / FRAME_PERIOD, bounds) + 0.5).T
    lengths = ends - starts
    due = np.cumsum(lengths) - lengths
    # A segment without frames, as an aligner writes for a pause that it skips, does not show which unit it is in.
    if (wrong := ((starts != due) & (lengths != 0)) | (lengths < 0)).any():
        number = int(wrong.argmax())
        cause = f"this segment begins at frame {starts[number]:.0f}, where frame {due[number]:.0f} is due"
        help = "segments must start at 0 and touch, so that each frame has one label"
        raise _Faulty(number, "this segment ends before it begins" if lengths[number] < 0 else cause, help)
    return lengths


def _time(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan
