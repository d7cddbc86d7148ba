"""Results for a person to read: the start of each, and how much more there is."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import click
import numpy as np

from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.network.types import show_type
from brainc.formats.data import Csr, Samples
from brainc.formats.files import counted
from brainc.formats.packing import count_rows

MOST_LINES = 30
MOST_VALUES = 24  # of one sample
MARGIN = 8  # columns, for a sequence's id


def _words(values: np.ndarray) -> list[str]:
    digits = 15 if values.itemsize == 8 else 7
    return [f"{x + 0:.{digits}g}" for x in values.ravel()[:MOST_VALUES].tolist()]  # adding 0 turns -0 into 0


@dataclass
class _Shown:
    lines: list[str] = field(default_factory=list)
    total: int = 0  # lines that showing everything would take
    sequences: int = 0


class ResultPrinter:
    """Takes results as an output file would."""

    def __init__(self, selection: Selection) -> None:
        self._nodes = {f"grad.{node.name}": node for node in selection.nodes} | selection.outputs
        self._shown: dict[str, _Shown] = {}
        self._width = shutil.get_terminal_size().columns - MARGIN if sys.stdout.isatty() else sys.maxsize
        self._cut = False

    def expect(self, values: Mapping[str, object]) -> None:
        self._shown = {name: _Shown() for name in values}

    def append(self, name: str, samples: Samples, ids: np.ndarray) -> None:
        shown, data = self._shown[name], samples.data
        lengths = np.ones(count_rows(data), int) if samples.lengths is None else samples.lengths
        first = 0
        for number, length in zip(ids, lengths[: MOST_LINES - len(shown.lines)].tolist(), strict=False):
            rows = range(first, first + min(length, MOST_LINES))
            self._add(shown, number, [self._sample(data, row) for row in rows] or ["(empty)"])
            first += length
        shown.total += int(np.maximum(lengths, 1).sum())
        shown.sequences += len(lengths)

    def put(self, name: str, array: np.ndarray) -> None:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        self._add(self._shown[name], "", [self._line(_words(row), row.size) for row in rows[:MOST_LINES]])
        self._shown[name].total = len(rows)

    def show(self) -> None:
        for name, shown in self._shown.items():
            type = self._nodes[name].type
            count = f", {counted(shown.sequences, 'sequence')}" if type.axis else ""
            click.echo("\n".join([printable(f"{name}: {show_type(type)}{count}"), *shown.lines]))
            if more := shown.total - len(shown.lines):
                self._cut = True
                click.echo(f"{'':{MARGIN}}... {counted(more, 'more line')}")
        if self._cut:
            click.echo("only the start is shown; --output FILE writes everything", err=True)

    def _add(self, shown: _Shown, label: object, texts: Iterable[str]) -> None:
        shown.lines += [f"{'' if step else label!s:>{MARGIN - 2}}  {text}" for step, text in enumerate(texts)]
        del shown.lines[MOST_LINES:]

    def _sample(self, data: np.ndarray | Csr, row: int) -> str:
        if not isinstance(data, Csr):
            return self._line(_words(data[row]), data[row].size)
        entries = slice(data.indptr[row], data.indptr[row + 1])
        words = [f"{i}:{x}" for i, x in zip(data.indices[entries], _words(data.values[entries]), strict=False)]
        return self._line(words, len(data.values[entries])) or "(zeros)"

    def _line(self, words: list[str], count: int) -> str:
        """As many of a sample's `count` values as fit."""
        if len(words) == count and len(" ".join(words)) <= self._width:
            return " ".join(words)
        self._cut, rest = True, f"... ({count:,} values)"
        while len(words) > 1 and len(" ".join([*words, rest])) > self._width:
            words.pop()
        return " ".join([*words, rest])
