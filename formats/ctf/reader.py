"""Reading a file of CNTK Text Format as whole sequences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error
from brainc.formats.batching import FileReader, Pieces
from brainc.formats.ctf.lines import NO_ID, Lines
from brainc.formats.ctf.names import SequenceNames
from brainc.formats.ctf.values import StreamParser
from brainc.formats.data import Minibatch, Samples, StreamSpec
from brainc.formats.packing import Backlog, Rows
from brainc.formats.text import TextBlock, read_blocks

_DENSE_VALUES_A_BLOCK = 1 << 22


class CtfFile:
    """Opening reads as far as the second sequence, since the first must have every stream that is used."""

    def __init__(self, path: str, dtype: np.dtype, warn: Callable[[Diagnostic], None]) -> None:
        self.path, self._dtype, self._warn = path, dtype, warn
        self._has_warned = False
        names: dict[str, None] = {}
        first_id = None
        for block in read_blocks(path):
            lines = Lines(block)
            if len(ids := lines.ids):
                names |= dict.fromkeys(lines.stream_names())
                first_id = int(ids[0]) if first_id is None else first_id
                if first_id == NO_ID or np.any((ids != first_id) & (ids != NO_ID)):
                    break
        if first_id is None:
            raise error(f"{path} holds no samples", Span(path), help="each line needs a field such as `|x 0.5 1`")
        self.names = list(names)
        self._has_ids = first_id != NO_ID

    def readers(self, streams: Mapping[StreamSpec, str]) -> list[FileReader]:
        """For the given inputs, each with its stream's name in the file."""
        parsers = [
            StreamParser(stream, name, stream.sparse or self._is_sparse(name), self._dtype, self._warn)
            for stream, name in streams.items()
        ]
        advice = "" if self._has_ids else f"the first line of {self.path} has no id, so each line is a sequence"
        names = tuple(stream.name for stream in streams)
        return [FileReader(self.path, names, lambda: self._pieces(parsers), has_ids=self._has_ids, advice=advice)]

    def _is_sparse(self, name: str) -> bool:
        """A field with no values fits both kinds, so the first value decides."""
        for block in read_blocks(self.path):
            lines = Lines(block)
            if len(words := lines.fields(name).words):
                return ":" in lines.word(words[0])
        return True

    def _pieces(self, parsers: Sequence[StreamParser]) -> Pieces:
        assembler = _Assembler(parsers, self._has_ids)
        for block in read_blocks(self.path, lines_a_block(parsers)):
            parsed = parse_block(block, parsers)
            if not self._has_ids:
                self._warn_of_ids(parsed.lines)
            if piece := assembler.add(parsed):
                yield piece
        if not assembler.count:
            raise error(f"{self.path} was emptied while it was being read", Span(self.path))
        yield assembler.finish()

    def _warn_of_ids(self, lines: Lines) -> None:
        if not self._has_warned and len(numbered := lines.filled[lines.ids != NO_ID]):
            self._has_warned = True
            self._warn(
                Diagnostic(
                    "sequence ids are ignored, since the first line has none: every line is its own sequence",
                    lines.line_span(numbered[0]),
                    help="to group lines into sequences, give the first line an id too",
                    severity="warning",
                )
            )


def lines_a_block(parsers: Sequence[StreamParser]) -> int:
    """Short samples are padded, so a block's bytes do not bound its values."""
    return max(_DENSE_VALUES_A_BLOCK // max(sum(parser.size for parser in parsers if not parser.sparse), 1), 1)


def no_sample(parser: StreamParser, id: int | str | None, span: Span, help: str = "") -> Error:
    """For a sequence that lacks a stream. It has no `id` in a file without ids."""
    if id is None:
        help = help or "without ids each line is a sequence and needs every input; ids let lines share a sequence"
        return error(f"{parser.label} has no sample on this line", span, help=help)
    help = help or "every sequence needs at least one sample of each input"
    return error(f"{parser.label} has no sample in the sequence with id {id}", span, help=help)


@dataclass(frozen=True)
class Parsed:
    lines: Lines
    rows: list[Rows]  # by stream
    row_lines: list[np.ndarray]  # by stream: the line of each row


def parse_block(block: TextBlock, parsers: Sequence[StreamParser], names: SequenceNames | None = None) -> Parsed:
    try:
        return _parsed(block, parsers, names)
    except Error as fault:
        earliest = fault
    # Each check covers the whole block, so one that has not run yet may have a fault on an earlier line.
    while (span := earliest.diagnostics[0].span) and span.line > block.line:
        try:
            _parsed(block.above(span.line), parsers, names)
            break
        except Error as fault:
            earliest = fault
    raise earliest


def _parsed(block: TextBlock, parsers: Sequence[StreamParser], names: SequenceNames | None) -> Parsed:
    lines = Lines(block, names)
    fields = [lines.fields(parser.name) for parser in parsers]
    rows = [parser.parse(lines, each) for parser, each in zip(parsers, fields, strict=True)]
    return Parsed(lines, rows, [each.lines for each in fields])


class _Assembler:
    """Groups lines into sequences. The last one stays open, since the next block may continue it."""

    def __init__(self, parsers: Sequence[StreamParser], has_ids: bool) -> None:
        self._parsers, self._has_ids = parsers, has_ids
        self._backlogs = [Backlog() for _ in parsers]
        self._open_id = NO_ID
        self._open_span = Span("")
        self.count = 0  # of sequences begun

    def add(self, parsed: Parsed) -> Minibatch | None:
        """The sequences that end in this block, if any."""
        lines = parsed.lines
        first_lines, ids = self._beginnings(lines)
        carried = [backlog.count for backlog in self._backlogs]
        for backlog, rows in zip(self._backlogs, parsed.rows, strict=True):
            backlog.add(rows)
        if not len(ids):
            return None

        # Column 0 is the sequence that was open, and column k the one that begins at `first_lines[k - 1]`.
        lengths = np.array([np.diff(np.searchsorted(each, first_lines), prepend=0) for each in parsed.row_lines])
        lengths[:, 0] += carried
        ended = np.append(self._open_id, ids[:-1])
        skip = 0 if self.count else 1

        def place(index: int) -> Span:
            return lines.line_span(first_lines[index + skip - 1]) if index + skip else self._open_span

        piece = self._piece(lengths[:, skip:], ended[skip:], place, lines.block.progress)
        self._open_id, self._open_span = int(ids[-1]), lines.line_span(first_lines[-1])
        self.count += len(ids)
        return piece

    def finish(self) -> Minibatch:
        lengths = np.array([[backlog.count] for backlog in self._backlogs], np.int64)
        return self._piece(lengths, np.array([self._open_id], np.int64), lambda _: self._open_span, 1.0)

    def _beginnings(self, lines: Lines) -> tuple[np.ndarray, np.ndarray]:
        """The lines at which a sequence begins, and its id."""
        if not self._has_ids:
            return lines.filled, np.arange(self.count, self.count + len(lines.filled), dtype=np.int64)
        numbered = lines.ids != NO_ID
        ids = lines.ids[numbered]
        changes = np.diff(ids, prepend=self._open_id) != 0
        return lines.filled[numbered][changes], ids[changes]

    def _piece(self, lengths: np.ndarray, ids: np.ndarray, place: Callable[[int], Span], progress: float) -> Minibatch:
        is_needed = np.array([not (self._has_ids and parser.stream.may_be_empty) for parser in self._parsers])
        if (is_lacking := (lengths.T == 0) & is_needed).any():
            sequence, stream = np.argwhere(is_lacking)[0]
            raise no_sample(self._parsers[stream], int(ids[sequence]) if self._has_ids else None, place(sequence))
        streams = {
            parser.stream.name: Samples(backlog.take(int(each.sum())), each if self._has_ids else None)
            for parser, backlog, each in zip(self._parsers, self._backlogs, lengths, strict=True)
        }
        return Minibatch(streams, ids, progress)
