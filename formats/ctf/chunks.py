"""Reads any chunk of a file of CNTK Text Format, and passes over as many faulty lines as it is allowed to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, suggest
from brainc.formats.ctf.index import CtfIndex, Part
from brainc.formats.ctf.lines import NO_ID, Lines
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.ctf.reader import Parsed, lines_a_block, no_sample, parse_block
from brainc.formats.ctf.values import StreamParser
from brainc.formats.data import Minibatch, Samples
from brainc.formats.files import listing
from brainc.formats.packing import join_rows
from brainc.formats.sequences import Indexed, join
from brainc.formats.team import Team, narrowed, received
from brainc.formats.text import TextBlock, read_blocks

_WARNINGS = 10
_ID = re.compile(rb"[ \t]*[0-9]{1,18}(?=[ \t|])|")
_NAME = re.compile(rb"[ \t]*[^\0- |]+(?=[ \t]*\|)|")


class _Remark(NamedTuple):
    """A warning about a stream, or a fault in a line that was then left out. Each subject counts once."""

    subject: str | int  # the stream's name, or the line's number
    diagnostic: Diagnostic


class _Outcome(NamedTuple):
    """Of reading a part. The fault that has stopped it, if one has, comes after the remarks."""

    sequences: Minibatch | None
    remarks: list[_Remark]
    fault: Sequence[Diagnostic] = ()


class CtfChunks:
    """The chunks of one file, for a reader that takes them in any order.

    Each process of a team parses its own part of a chunk. All then have the sequences, warnings and errors of one
    process that has read the whole.
    """

    def __init__(
        self,
        index: CtfIndex,
        parsers: Sequence[StreamParser],
        max_errors: int,
        warn: Callable[[Diagnostic], None],
        team: Team,
    ) -> None:
        self.path = index.path
        self.chunk_samples = [sum(part.filled for part in chunk) for chunk in index.chunks]
        self._index, self._parsers, self._max_errors, self._warn, self._team = index, parsers, max_errors, warn, team
        self._faulty: set[int] = set()  # so that a line counts once, however many passes meet it
        self._warned_of: set[str] = set()

    def load(self, number: int) -> Minibatch:
        own = _PartReader(self._index, self._index.chunks[number][self._team.rank], self._parsers, self._max_errors)
        shared = self._team.count > 1
        outcomes = self._team.each_does(lambda: own.read(narrow=shared))
        for outcome in outcomes:
            for subject, diagnostic in outcome.remarks:
                if isinstance(subject, int):
                    self._count(subject, diagnostic)
                elif subject not in self._warned_of:
                    self._warned_of.add(subject)
                    self._warn(diagnostic)
            if outcome.fault:
                raise Error(*outcome.fault)
        parts = [outcome.sequences for outcome in outcomes if outcome.sequences]
        return join([received(part) for part in parts] if shared else parts)

    def _count(self, line: int, fault: Diagnostic) -> None:
        if line in self._faulty:
            return
        if len(self._faulty) == self._max_errors:
            note = f"`maxErrors` is {self._max_errors}, and that many lines have been left out already"
            raise Error(replace(fault, notes=(*fault.notes, note))) from None
        self._faulty.add(line)
        if len(self._faulty) <= _WARNINGS:
            note = "the line is left out, as `maxErrors` allows"
            if len(self._faulty) == _WARNINGS:
                note += "; later ones draw no warning"
            self._warn(replace(fault, severity="warning", notes=(*fault.notes, note)))


class _PartReader:
    """Parses one part of a chunk. It keeps what it has to say, since other parts may come before it."""

    def __init__(self, index: CtfIndex, part: Part, parsers: Sequence[StreamParser], max_errors: int) -> None:
        self.path = index.path
        self._index, self._part, self._max_errors = index, part, max_errors
        self._parsers = [replace(parser, warn=partial(self._remark, parser.name)) for parser in parsers]
        self._max_lines = lines_a_block(parsers)
        self._remarks: list[_Remark] = []
        self._faulty: list[int] = []

    def read(self, *, narrow: bool) -> _Outcome:
        if self._part.start == self._part.stop:
            return _Outcome(None, [])
        try:
            sequences = self._sequences()
        except Error as fault:
            return _Outcome(None, self._remarks, fault.diagnostics)
        return _Outcome(narrowed(sequences) if narrow else sequences, self._remarks)

    def _sequences(self) -> Minibatch:
        rows: list[list] = [[] for _ in self._parsers]
        row_lines: list[list[np.ndarray]] = [[] for _ in self._parsers]
        filled, line_ids = [], []
        for block in self._index.blocks(self._part, self._max_lines):
            for parsed in self._tolerantly(block):
                first = parsed.lines.block.line
                filled.append(parsed.lines.filled + first)
                line_ids.append(parsed.lines.ids)
                for k in range(len(self._parsers)):
                    rows[k].append(parsed.rows[k])
                    row_lines[k].append(parsed.row_lines[k] + first)
        firsts, ids = self._beginnings(np.concatenate(filled), np.concatenate(line_ids))
        bounds = np.append(firsts, np.iinfo(np.int64).max)
        lengths = [np.diff(np.searchsorted(np.concatenate(each), bounds)) for each in row_lines]
        whole = self._whole(lengths, bounds, ids)
        streams = {p.stream.name: Samples(join_rows(rows[k]), lengths[k]) for k, p in enumerate(self._parsers)}
        loaded = Minibatch(streams, ids, 0.0)
        if not whole.all():
            loaded = Indexed(loaded).gather(np.flatnonzero(whole))
        if self._index.has_ids:
            return loaded
        return replace(loaded, streams={name: Samples(x.data) for name, x in loaded.streams.items()})

    def _beginnings(self, filled: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines at which a sequence begins, and its id."""
        if not self._index.has_ids:
            return filled, np.arange(len(filled), dtype=np.int64) + self._part.filled_before
        filled, ids = filled[ids != NO_ID], ids[ids != NO_ID]
        changes = np.diff(ids, prepend=NO_ID) != 0
        return filled[changes], ids[changes]

    def _whole(self, lengths: list[np.ndarray], bounds: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Which sequences have every stream that they need. Only one that has lost a faulty line may lack any."""
        whole = np.ones(len(ids), bool)
        damaged = np.diff(np.searchsorted(self._faulty, bounds)) > 0
        for parser, each in zip(self._parsers, lengths, strict=True):
            if self._index.has_ids and parser.stream.may_be_empty and (each.any() or self._is_in_file(parser.name)):
                whole &= (each > 0) | ~damaged
                continue
            if len(lacking := np.flatnonzero((each == 0) & ~damaged)):
                raise self._lacking(parser, int(bounds[lacking[0]]), int(ids[lacking[0]]), bool(each.any()))
            whole &= each > 0
        return whole

    def _is_in_file(self, name: str) -> bool:
        """A stream that is nowhere has been misspelt."""
        field = re.compile(rb"\|%s\s" % re.escape(name.encode()))
        return any(field.search(block.data) for block in read_blocks(self.path))

    def _lacking(self, parser: StreamParser, line: int, id: int, occurs: bool) -> Error:
        span, names, help = Span(self.path, line), [], ""
        for block in self._index.blocks(self._part, self._max_lines):
            if 0 <= line - block.line < block.data.count(b"\n"):
                text = block.data.split(b"\n")[line - block.line] + b"\n"
                lines = Lines(replace(block, data=text, line=line), self._index.names)
                span, names = lines.line_span(0), lines.stream_names()
        if not occurs:
            help = suggest(parser.name, names) or f"this line has {listing(names)}; `alias` gives the name in the file"
        key = self._index.names.name(id) if self._index.names else id
        return no_sample(parser, key if self._index.has_ids else None, span, help)

    def _tolerantly(self, block: TextBlock) -> Iterator[Parsed]:
        """Halves a faulty block, so that many faults do not each cost a whole block's parsing."""
        try:
            parsed = parse_block(block, self._parsers, self._index.names)
        except Error as fault:
            if not self._max_errors:
                raise
            middle = block.data.find(b"\n", len(block.data) // 2, -1) + 1 or block.data.rfind(b"\n", 0, -1) + 1
            if middle:
                above, below = block.data[:middle], block.data[middle:]
                yield from self._tolerantly(replace(block, data=above))
                yield from self._tolerantly(replace(block, data=below, line=block.line + above.count(b"\n")))
                return
            self._leave_out(block.line, fault)
            parsed = parse_block(
                replace(block, data=_emptied(block.data, self._index.names)), self._parsers, self._index.names
            )
        yield parsed

    def _remark(self, subject: str | int, diagnostic: Diagnostic) -> None:
        self._remarks.append(_Remark(subject, diagnostic))

    def _leave_out(self, line: int, fault: Error) -> None:
        self._remark(line, fault.diagnostics[0])
        self._faulty.append(line)
        if len(self._faulty) > self._max_errors:
            raise fault


def _emptied(line: bytes, names: SequenceNames | None) -> bytes:
    """The line with its id, and with a field that no stream reads, so that the others keep their sequences."""
    found = (_NAME if names else _ID).match(line)
    return found[0] + b" |\x7f\n" if found and re.search(rb"\|(?!#)", line) else b"\n"
