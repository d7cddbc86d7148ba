"""The numbers in one stream's fields of CNTK Text Format."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error, error
from brainc.formats import memory
from brainc.formats.ctf.lines import Lines, StreamWords
from brainc.formats.data import Csr, StreamSpec
from brainc.formats.decimals import BadWord, number_advice, parse_naturals, parse_reals
from brainc.formats.files import counted
from brainc.formats.fitting import narrow, range_advice
from brainc.formats.packing import Rows
from brainc.formats.text import quote


@dataclass
class StreamParser:
    """Turns one stream's fields into dense or sparse rows for its input."""

    stream: StreamSpec
    name: str  # in the file
    sparse: bool  # as the file is read
    dtype: np.dtype
    warn: Callable[[Diagnostic], None]
    _has_warned: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.stream.shape)

    @property
    def label(self) -> str:
        return f"stream `{self.name}`" + (f" (input `{self.stream.name}`)" if self.name != self.stream.name else "")

    @property
    def _check_dimension(self) -> str:
        return f"check the dimension of the input `{self.stream.name}`"

    def parse(self, lines: Lines, fields: StreamWords) -> Rows:
        return self._sparse(lines, fields) if self.sparse else self._dense(lines, fields)

    def _dense(self, lines: Lines, fields: StreamWords) -> np.ndarray:
        values = self._reals(lines, lines.starts.take(fields.words), lines.ends.take(fields.words))
        counts = np.diff(fields.indptr)
        if len(long := np.flatnonzero(counts > self.size)):
            raise error(
                f"{self.label}: {counts[long[0]]} values found, {self.size} expected",
                lines.span(fields.words[fields.indptr[long[0]] + self.size]),
                help=f"{self._check_dimension}, and that no `|name` is missing here",
            )
        if len(short := np.flatnonzero(counts < self.size)):
            self._warn_of_padding(lines, fields.names[short[0]], counts[short[0]])
            what, span = f"samples of {self.size:,} values in {self.label}", lines.span(fields.names[short[0]])
            memory.require(len(counts) * self.size * self.dtype.itemsize, what, span, self._check_dimension)
            padded = np.zeros((len(counts), self.size), self.dtype)
            padded[:, : counts.max()][np.arange(counts.max()) < counts[:, None]] = values
            values = padded
        return values.reshape(len(counts), *self.stream.shape)

    def _sparse(self, lines: Lines, fields: StreamWords) -> Csr:
        starts, ends = lines.starts.take(fields.words), lines.ends.take(fields.words)
        colons = np.append(np.flatnonzero(lines.text == ord(":")), len(lines.text))
        colons = colons[np.searchsorted(colons, starts)]
        if len(unpaired := np.flatnonzero((colons >= ends - 1) | (colons == starts))):
            raise self._not_a_pair(lines, fields.words[unpaired[0]])
        try:
            indices = parse_naturals(lines.text, starts, colons)
        except BadWord as bad:
            raise self._bad_index(lines, starts[bad.index], colons[bad.index]) from None
        if len(outside := np.flatnonzero(indices >= self.size)):
            raise self._bad_index(lines, starts[outside[0]], colons[outside[0]])
        return Csr(fields.indptr, indices, self._reals(lines, colons + 1, ends))

    def _reals(self, lines: Lines, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        try:
            values = narrow(parse_reals(lines.text, starts, ends), self.dtype)
        except BadWord as bad:
            raise self._not_a_number(lines, starts[bad.index], ends[bad.index]) from None
        infinite = np.flatnonzero(np.isinf(values))
        if len(overflows := infinite[lines.text[ends[infinite] - 1] <= ord("9")]):  # `inf` itself ends in a letter
            start, end = starts[overflows[0]], ends[overflows[0]]
            message = f"{self.label}: {_quoted(lines, start, end)} is too large for {self.dtype}"
            raise error(message, lines.block.span(start, end), help=range_advice(self.dtype))
        return values

    def _not_a_number(self, lines: Lines, start: int, end: int) -> Error:
        word = lines.block.data[start:end].decode()
        advice = number_advice(word)
        if ":" in word and not self.sparse:
            advice = "the stream's first values are dense, so all must be; `index:value` is for sparse streams"
        return error(f"{self.label}: {quote(word)} is not a number", lines.block.span(start, end), help=advice)

    def _not_a_pair(self, lines: Lines, word: int) -> Error:
        found = lines.word(word)
        message = f"{self.label}: `index:value` expected, found {quote(found)}"
        if ":" in found:
            return error(message, lines.span(word), help="write both numbers, with no blank around the colon")
        advice = "the stream's first values are sparse, so all must be; write pairs such as `3:0.5`"
        if self.stream.sparse:
            advice = f"the input `{self.stream.name}` is declared sparse: declare it dense, or write pairs like `3:0.5`"
        return error(f"{message}; the stream may be dense", lines.span(word), help=advice)

    def _bad_index(self, lines: Lines, start: int, end: int) -> Error:
        return error(
            f"{self.label}: {_quoted(lines, start, end)} is not an index from 0 to {self.size - 1}",
            lines.block.span(start, end),
            help=f"indices count from 0, and the input `{self.stream.name}` has dimension {self.size}",
        )

    def _warn_of_padding(self, lines: Lines, name: int, count: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.warn(
                Diagnostic(
                    f"{self.label}: {counted(count, 'value')} found, {self.size} expected; the rest are taken as zeros",
                    lines.span(name),
                    notes=("later short samples of this stream are padded with no further warning",),
                    help=self._check_dimension,
                    severity="warning",
                )
            )


def _quoted(lines: Lines, start: int, end: int) -> str:
    return quote(lines.block.data[start:end].decode())
