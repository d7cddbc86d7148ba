"""A table of Kaldi's matrices, as a script of utterances."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

import numpy as np

from brainc.dsl.diagnostics.errors import Span, error
from brainc.formats.files import Damaged, counted, reading
from brainc.formats.speech.kaldi.archives import matrix_at, read_key, read_matrix
from brainc.formats.speech.kaldi.specifiers import Specifier, script_entries
from brainc.formats.speech.scripts import Entry, Script, opened, shown, unreadable
from brainc.formats.text import filled_lines


class KaldiScript(Script):
    """All of a table, or if `counts` is given, those utterances that this file of lines `key frames` lists."""

    def __init__(self, table: Specifier, counts: str = "") -> None:
        self.path, self.entries, self.dim = table.path, [], 0
        listed = script_entries(table.path) if "scp" in table.options else _archive_entries(table.path)
        for _, group in groupby(_chosen(listed, counts, table.path) if counts else listed, lambda entry: entry.file):
            neighbours = list(group)
            with opened(neighbours[0], self.path) as file:
                self.entries += (self._checked(file, entry, counts) for entry in neighbours)
        if not self.dim:
            raise error(f"{counts or table.path} lists no utterance that has frames", Span(counts or table.path))

    def _checked(self, file: BinaryIO, entry: Entry, counts: str) -> Entry:
        try:
            rows, columns, _ = matrix_at(file, entry.start)
        except Damaged as fault:
            raise self.fault(entry, str(fault)) from None
        if counts and rows != entry.frames:
            cause = f"it has {counted(rows, 'frame')}, but {counts} gives it {entry.frames}"
            raise self.fault(entry, cause, "Kaldi's `feat-to-len` writes that file")
        if rows and self.dim not in (0, columns):
            raise self.fault(entry, f"its frames have {columns} values, and those before it {self.dim}")
        self.dim = columns if rows else self.dim
        return entry._replace(frames=rows)

    def _frames(self, file: BinaryIO, entry: Entry) -> np.ndarray:
        frames = read_matrix(file, entry.start) if entry.frames else np.zeros((0, self.dim))
        if frames.shape != (entry.frames, self.dim):
            raise Damaged("it was changed while it was being read")
        return frames


def _archive_entries(path: str) -> Iterator[Entry]:
    with reading(path) as file:
        for key in archive_keys(file, path):
            entry = Entry(key, path, file.tell(), 0, 0)
            try:
                file.seek(matrix_at(file, entry.start).end)
            except Damaged as cause:
                raise unreadable(entry, str(cause), Span(path)) from None
            yield entry


def archive_keys(file: BinaryIO, path: str) -> Iterator[str]:
    """After each, the caller must move the file beyond its object."""
    latest = ""
    try:
        while (key := read_key(file)) is not None:
            yield (latest := key)
    except Damaged as cause:
        where = f" after the utterance {shown(latest)}" if latest else ""
        raise error(
            f"the archive {path} is damaged{where}: {cause}", Span(path), help="copy or make it again"
        ) from None


def _chosen(listed: Iterator[Entry], counts: str, table: str) -> Iterator[Entry]:
    entries = {entry.key: entry for entry in listed}
    for line, text in filled_lines(counts):
        span, fields = Span(counts, line, 1, len(text), text), text.split()
        if len(fields) != 2 or not fields[1].isdecimal() or len(fields[1]) > 18:
            raise error("this line is not a key and a number of frames", span, help="Kaldi's `feat-to-len` writes such")
        if fields[0] not in entries:
            raise error(f"the utterance {shown(fields[0])} is not in {table}", span, help="remove this line")
        yield entries[fields[0]]._replace(frames=int(fields[1]))
