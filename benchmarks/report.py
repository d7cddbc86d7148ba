"""The results so far, as JSON and as Markdown tables."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from brainc.formats.atomic import write_atomically

Record = dict[str, Any]  # one measurement, or its "failure"


class Section(NamedTuple):
    """How a kind of records is shown."""

    title: str
    tables: Callable[[list[Record]], str]


class Results:
    """Written after every record, so that a run which is cut short loses nothing."""

    def __init__(self, folder: Path, machine: str, shown: Mapping[str, Section]) -> None:
        self.folder, self.machine, self._shown = folder, machine, shown
        self.sections: dict[str, list[Record]] = {}

    def add(self, section: str, records: Iterable[Record]) -> None:
        for record in records:
            self.sections.setdefault(section, []).append(record)
            everything = {"machine": self.machine, **self.sections}
            write_atomically(self.folder / "results.json", json.dumps(everything, indent=1).encode())
            write_atomically(self.folder / "results.md", self.text().encode())

    @property
    def failures(self) -> list[Record]:
        return [record for records in self.sections.values() for record in records if "failure" in record]

    def text(self) -> str:
        parts = [f"# Benchmark\n\n{self.machine}"]
        for section, records in self.sections.items():
            title, tables = self._shown[section]
            parts += [f"## {title}", tables([record for record in records if "failure" not in record])]
        if self.failures:
            parts.append("## Failures")
            names = ("workload", "form", "compiler", "pass")
            lines = (
                f"- {', '.join(r[k] for k in names if r.get(k))}: {' '.join(r['failure'].split())}"
                for r in self.failures
            )
            parts.append("\n".join(lines))
        return "\n\n".join(parts) + "\n"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def is_peer(form: str) -> bool:
    return form != "copy" and not form.startswith("brainc")
