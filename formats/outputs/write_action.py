"""The text that the `write` action makes of a node's values."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

PRECISION = re.compile(r"[-+ #0]*[0-9]{0,3}(\.[0-9]{0,3})?")  # what may stand between `%` and the type's letter
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\s": " "}
_MARK = re.compile(r"\\[nrts]|%[sndkx]")


@dataclass(frozen=True)
class Format:
    type: str = "real"
    labels: Sequence[str] = ()
    transpose: bool = True
    precision: str = ""
    prologue: str = ""
    epilogue: str = ""
    element_separator: str = " "
    sample_separator: str = "\n"
    sequence_prologue: str = ""
    sequence_epilogue: str = "\n"
    sequence_separator: str = ""
    keys: bool = False  # whether `%k` means anything


@dataclass(frozen=True)
class NodeText:
    format: Format
    name: str
    shape: tuple[int, ...]  # in BrainScript's order
    key_of: Callable[[int], str] = str  # a sequence's key, from its id

    @property
    def has_labels(self) -> bool:
        """Labels fit the whole sample, or else its first axis."""
        return len(self.format.labels) in (math.prod(self.shape), *self.shape[:1])

    def minibatch(
        self, number: int, values: np.ndarray, lengths: Sequence[int], ids: Sequence[int], *, continued: bool = False
    ) -> Iterator[str]:
        """`values` has a flat row for each sample. If `continued`, they follow others of the same minibatch."""
        form, marks = self.format, {**_ESCAPES, "%s": self.name, "%n": str(number)}
        between, epilogue, element = (
            _expanded(text, marks) for text in (form.sequence_separator, form.sequence_epilogue, form.element_separator)
        )
        if form.type == "category":
            values = values.shape[1] - 1 - values[:, ::-1].argmax(1, keepdims=True)  # the last of equal ones
        first, dimensions = 0, "".join(f"{size} " for size in self.shape)
        for place, (length, id) in enumerate(zip(lengths, ids, strict=True)):
            own = {**marks, "%d": str(id), "%k": self.key_of(id) if form.keys else "%k", "%x": f"{dimensions}{length}"}
            rows, separator = values[first : first + length], _expanded(form.sample_separator, own)
            first += length
            if form.type == "sparse":
                body = (separator if form.transpose else element).join(self._entries(rows))
            else:
                body = separator.join(self._lines(rows if form.transpose else rows.T, element))
            yield (between if place or continued else "") + _expanded(form.sequence_prologue, own) + body + epilogue

    def _lines(self, rows: np.ndarray, element: str) -> Iterator[str]:
        form = self.format
        letter = "f" if form.type == "real" else "s" if self.has_labels else "d"
        template = element.replace("%", "%%").join([f"%{form.precision}{letter}"] * rows.shape[1])
        for number, row in enumerate((rows + 0).tolist()):  # adding turns -0 into 0
            if letter == "s":
                row = [form.labels[index % len(form.labels)] for index in row]
            is_indexed = letter == "f" and not form.transpose and len(self.shape) > 1
            yield (f"[{','.join(map(str, self._index(number)))}]\t" if is_indexed else "") + template % tuple(row)

    def _entries(self, rows: np.ndarray) -> Iterator[str]:
        form = self.format
        elements, steps = np.nonzero(rows.T) if form.transpose else np.nonzero(rows)[::-1]
        for element, step in zip(elements.tolist(), steps.tolist(), strict=True):
            index = ",".join(
                f"{k}={form.labels[k]}" if size == len(form.labels) else str(k)
                for k, size in zip(self._index(element), self.shape, strict=True)
            )
            value = "" if rows[step, element] == 1 else f"%{form.precision}f" % rows[step, element]
            yield f"{value}[{index};{step}]" if len(rows) > 1 else f"{value}[{index}]"

    def _index(self, element: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(element, self.shape, order="F")))


def _expanded(text: str, marks: dict[str, str]) -> str:
    """In one pass, so that a node's name stays as it is."""
    return _MARK.sub(lambda mark: marks.get(mark[0], mark[0]), text) if "%" in text or "\\" in text else text
