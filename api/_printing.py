"""Results for a person to read: the start of each, and how much more there is."""

from __future__ import annotations

from dataclasses import dataclass, field

import click
import numpy as np

from brainc._listing import show_type
from brainc._selection import Selection
from brainc.dsl.render import printable
from brainc.formats.data import Csr, Samples

MOST_LINES = 30
MOST_VALUES = 24  # of one sample


def _show(values: np.ndarray) -> str:
    words = [f"{x:.7g}" for x in values.ravel()[:MOST_VALUES].tolist()]
    return " ".join(words) + (f" ... ({values.size:,} values)" if values.size > MOST_VALUES else "")


def _sample(data: np.ndarray | Csr, row: int) -> str:
    if not isinstance(data, Csr):
        return _show(data[row])
    entries = range(data.indptr[row], data.indptr[row + 1])
    words = [f"{data.indices[i]}:{data.values[i]:.7g}" for i in entries[:MOST_VALUES]]
    return " ".join(words) + (" ..." if len(entries) > MOST_VALUES else "")


@dataclass
class _Shown:
    lines: list[str] = field(default_factory=list)
    total: int = 0  # lines that showing everything would take
    sequences: int = 0


class Printer:
    """Takes results as an output file would."""

    def __init__(self, selection: Selection) -> None:
        self._nodes = {f"grad.{node.name}": node for node in selection.nodes} | selection.outputs
        self._shown: dict[str, _Shown] = {}

    def append(self, name: str, samples: Samples) -> None:
        shown, data = self._shown.setdefault(name, _Shown()), samples.data
        rows = len(data.indptr) - 1 if isinstance(data, Csr) else len(data)
        lengths = np.ones(rows, int) if samples.lengths is None else samples.lengths
        first = 0
        for number, length in enumerate(lengths[:MOST_LINES].tolist(), shown.sequences):
            texts = [_sample(data, row) for row in range(first, first + min(length, MOST_LINES))] or ["(empty)"]
            shown.lines += [f"{'' if step else number:>6}  {text}" for step, text in enumerate(texts)]
            first += length
        del shown.lines[MOST_LINES:]
        shown.total += int(np.maximum(lengths, 1).sum())
        shown.sequences += len(lengths)

    def put(self, name: str, array: np.ndarray) -> None:
        rows = array.reshape(-1, array.shape[-1])
        self._shown[name] = _Shown([f"        {_show(row)}" for row in rows[:MOST_LINES]], len(rows))

    def show(self) -> None:
        for name, shown in self._shown.items():
            type = self._nodes[name].type
            count = f", {shown.sequences:,} sequence{'s' * (shown.sequences != 1)}" if type.axis else ""
            click.echo("\n".join([printable(f"{name}: {show_type(type)}{count}"), *shown.lines]))
            if shown.total > len(shown.lines):
                click.echo(f"        ... {shown.total - len(shown.lines):,} more lines; --output FILE writes them all")
