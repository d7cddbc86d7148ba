"""CSV files of numbers, one sample a line, as programs and spreadsheets write them."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span, error
from brainc.formats.data import StreamSpec
from brainc.formats.decimals import is_number, number_advice
from brainc.formats.files import counted
from brainc.formats.fitting import narrow, range_advice
from brainc.formats.tables.readers import Stretches, TableReader
from brainc.formats.text import TextBlock, quote, read_blocks

_BLANKS = " "  # the separator that stands for any run of blanks and tabs
_CELLS = {
    separator: re.compile(rf'(?:^|(?<={separator}))(?:"[^"]*"|[^{separator}])*') for separator in (",", ";", "\t")
} | {_BLANKS: re.compile(r'(?:"[^"]*"|[^ \t])+')}
_NOT_A_ROW = re.compile(r'\s*$|\s*#(\s|$)|"?sep=."?\s*$')  # blank, NumPy's comment, or Excel's hint
_EMPTY_ROW = re.compile(r'[\s,;"]*')
_ONE_HEADER = "only the first row may be a header: remove titles and other rows of text"
_WORDS_IN_DATA = {"na", "n/a", "null", "none", "nil", "true", "false", "yes", "no"}


@dataclass(frozen=True)
class _Line:
    path: str
    number: int
    text: str

    def cells(self, separator: str) -> list[str]:
        """Without their quotes and the blanks around them."""
        cells = [cell.strip() for cell in _CELLS[separator].findall(self.text)]
        return [cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in cells]

    def span(self, separator: str, index: int) -> Span:
        """The place of a cell, or the end of the line if it has no such cell."""
        cell = next(islice(_CELLS[separator].finditer(self.text), index, None), None)
        start, end = cell.span() if cell else (len(self.text), len(self.text))
        return Span(self.path, self.number, start + 1, max(end - start, 1), self.text)


def csv_table(path: str, stream: StreamSpec, dtype: np.dtype, warn: Callable[[Diagnostic], None]) -> TableReader:
    return TableReader(path, _CsvFile(path, stream, dtype, warn).stretches)


class _CsvFile:
    """Opening reads the first rows, to find the separator and the header."""

    def __init__(self, path: str, stream: StreamSpec, dtype: np.dtype, warn: Callable[[Diagnostic], None]) -> None:
        self._path, self._stream, self._dtype, self._warn = path, stream, dtype, warn
        self._size = math.prod(stream.shape)
        self._has_warned = False
        lines = (line for block in read_blocks(path) for line in _lines(block))
        rows = list(islice((line for line in lines if not _EMPTY_ROW.fullmatch(line.text)), 2))
        header = rows.pop(0) if rows and _is_header(rows[0]) else None
        if not rows:
            raise error(f"{path} holds no samples", Span(path), help=f"write one sample of `{stream.name}` a line")
        self._separator = _separator(rows[0].text, self._size)
        self._header_line = header.number if header else 0
        if header:
            self._check_header(header, rows[0])
        else:
            self._check_for_column_numbers(rows)

    def stretches(self) -> Stretches:
        yield np.zeros((0, *self._stream.shape), self._dtype), 0.0
        for block in read_blocks(self._path):
            if (skipped := self._header_line - block.line + 1) > 0:
                rest = b"".join(block.data.splitlines(keepends=True)[skipped:])
                block = TextBlock(block.path, rest, block.line + skipped, block.progress)
            values = self._read_clean(block)
            if values is None:
                values = np.array([row for line in _lines(block) if (row := self._read_line(line)) is not None])
            yield values.astype(self._dtype, copy=False).reshape(-1, *self._stream.shape), block.progress

    def _read_clean(self, block: TextBlock) -> np.ndarray | None:
        """The block through NumPy's parser, or None if it needs a closer look."""
        if block.data.strip() and not block.data.translate(None, b"0123456789+-.eE,; \t\n"):
            with suppress(ValueError):
                separator = None if self._separator == _BLANKS else self._separator
                text = io.StringIO(block.data.decode())
                values = narrow(np.loadtxt(text, delimiter=separator, comments=None, ndmin=2), self._dtype)
                if values.shape[1] == self._size and np.isfinite(values).all():
                    return values
        return None

    def _read_line(self, line: _Line) -> np.ndarray | None:
        if _EMPTY_ROW.fullmatch(line.text):
            if not self._has_warned:
                self._has_warned = True
                advice = "if such a row is a sample whose values are missing, write `nan` in its cells"
                self._warning("rows of empty cells are skipped", line, advice)
            return None
        cells = line.cells(self._separator)
        while len(cells) > self._size and not cells[-1]:
            cells.pop()
        for index, cell in enumerate(cells[: self._size]):
            if not cell:
                advice = "write `nan` for a missing value, and remove columns that are empty"
                raise self._fault("a cell is empty", line, index, advice)
            if not is_number(cell):
                advice = _ONE_HEADER if _is_header(line) else number_advice(cell)
                raise self._fault(f"{quote(cell)} is not a number", line, index, advice)
        if len(cells) != self._size:
            advice = "a line holds one whole sample and nothing else, such as an index or a label"
            if self._separator == "," and len(cells) > self._size:
                advice += "; commas separate values here, so write numbers as 1234.5"
            raise self._fault(f"{counted(len(cells), 'value')} found, {self._size} expected", line, self._size, advice)
        values = narrow(np.array([float(cell) for cell in cells]), self._dtype)
        for index in np.flatnonzero(np.isinf(values)).tolist():
            if not cells[index][-1].isalpha():
                message = f"{quote(cells[index])} is too large for {self._dtype}"
                raise self._fault(message, line, index, range_advice(self._dtype))
        return values

    def _check_header(self, header: _Line, first: _Line) -> None:
        names = header.cells(self._separator)
        while len(names) > self._size and not names[-1]:
            names.pop()
        if any(map(is_number, names)):  # blanks turn out to separate, and this is a sample with a bad cell
            self._read_line(header)
        if not names[0] and len(names) > 1:
            advice = "it may be a row index: remove it (in pandas, `to_csv(index=False)`), or name it if it is data"
            raise self._fault("the first column has no name", header, 0, advice)
        if len(names) != self._size:
            if not _is_header(first):
                self._read_line(first)  # a fault there says more
            message = f"the first row is not numbers, but as a header it has {counted(len(names), 'name')}"
            raise self._fault(f"{message}, not {self._size}", header, 0, _ONE_HEADER)

    def _check_for_column_numbers(self, rows: list[_Line]) -> None:
        """pandas heads unnamed columns with 0, 1, 2 and so on, which could as well be a sample."""
        cells = rows[0].cells(self._separator)
        if len(rows) < 2 or len(cells) != self._size or cells != [str(index) for index in range(len(cells))]:
            return
        advice = "if it is a header, remove it (in pandas, `to_csv(header=False)`); if it is data, write 0 as 0.0"
        has_fractions = "." in rows[1].text
        if has_fractions and self._size >= 3:
            raise self._fault("the first row could be a sample or a header of column numbers", rows[0], 0, advice)
        if has_fractions or self._size >= 5:
            self._warning("the first row is read as a sample, but could be column numbers", rows[0], advice)

    def _fault(self, message: str, line: _Line, cell: int, advice: str) -> Error:
        return error(f"`{self._stream.name}`: {message}", line.span(self._separator, cell), help=advice)

    def _warning(self, message: str, line: _Line, advice: str) -> None:
        span = line.span(self._separator, 0)
        self._warn(Diagnostic(f"`{self._stream.name}`: {message}", span, help=advice, severity="warning"))


def _lines(block: TextBlock) -> Iterator[_Line]:
    for number, text in enumerate(block.data.decode().split("\n"), block.line):
        if not _NOT_A_ROW.match(text):
            yield _Line(block.path, number, text)


def _separator(text: str, size: int) -> str:
    """Beside a semicolon or a tab, a comma is part of a number."""
    text = re.sub(r'"[^"]*"', "0", text).strip()
    if ";" in text:
        return ";"
    if "\t" in text and not re.search(r",\s|\s,", text):
        return "\t"
    return _BLANKS if size > 1 and "," not in text else ","


def _is_header(line: _Line) -> bool:
    """A header has a name and no number, so that a first sample with one bad cell is not dropped as a header."""
    cells = line.cells(_separator(line.text, 1))
    if len(cells) == 1 and is_number(next(iter(cells[0].split()), "")):
        return False
    named = any(re.match(r"[^\W\d]|[\[(<%#](?!N/A|\w+[!?]|DIV)[^\W\d]", cell) for cell in cells)
    return named and not any(is_number(cell) or cell.lower() in _WORDS_IN_DATA for cell in cells)
