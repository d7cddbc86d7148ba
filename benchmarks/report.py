"""The results so far, as JSON and as Markdown tables."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from brainc.formats.atomic import write_atomically

Record = dict[str, Any]  # one measurement, or its "failure"


class Results:
    """Written after every record, so that a run which is cut short loses nothing."""

    def __init__(self, folder: Path, machine: str) -> None:
        self.folder, self.machine = folder, machine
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
            title, tables = _SECTIONS[section]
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


def times_by_case(records: Iterable[Record]) -> dict[tuple[str, str], dict[str, float]]:
    """(workload, pass) -> form -> seconds"""
    cases: dict[tuple[str, str], dict[str, float]] = {}
    for record in records:
        if "seconds" in record:
            cases.setdefault((record["workload"], record["pass"]), {})[record["form"]] = record["seconds"]
    return cases


def _is_peer(form: str) -> bool:
    return form != "copy" and not form.startswith("brainc")


def _times(records: list[Record]) -> str:
    cases, tables = times_by_case(records), []
    family = {record["workload"]: record["family"] for record in records}
    for name in dict.fromkeys(family.values()):
        chosen = {case: times for case, times in cases.items() if family[case[0]] == name}
        forms = list(dict.fromkeys(form for times in chosen.values() for form in times))
        has_kernels, rows = "brainc" in forms, []
        for case, times in chosen.items():
            ours = times.get("brainc" if has_kernels else "brainc, torch back end")
            best = min((seconds for form, seconds in times.items() if _is_peer(form)), default=None)
            rows.append([*case, *(f"{times[form] * 1e6:,.1f}" if form in times else "" for form in forms)])
            rows[-1].append(f"{best / ours:.2f}" if ours and best else "")
            if has_kernels:
                rows[-1].append(f"{times['copy'] / ours:.0%}" if ours and "copy" in times else "")
        ratios = ["best peer / brainc", *["of copy bandwidth"] * has_kernels]
        tables.append(markdown(["workload", "pass", *forms, *ratios], rows))
    return "\n\n".join(tables)


def _static(records: list[Record]) -> str:
    def row(record: Record) -> list[object]:
        steps, moved = record["steps"], sum(step["bytes"] for step in record["steps"])
        kernels = [step for step in steps if "registers" in step]
        repeated = sum(step["per_time_step"] for step in steps)
        wide = sum(step["bytes"] for step in kernels if step["load_bits"] in (0, 128))
        return [
            record["workload"],
            record["pass"],
            f"{len(steps) - repeated} + {repeated} a step" if repeated else len(steps),
            ", ".join(dict.fromkeys(step["strategy"] for step in steps if step["strategy"])),
            f"{moved / 1e6:,.1f}",
            f"{moved / record['least']:.2f}",
            f"{wide / sum(step['bytes'] for step in kernels):.0%}",
            max(step["registers"] for step in kernels),
            sum(step["spills"] for step in kernels),
        ]

    header = [
        "workload",
        "pass",
        "launches",
        "loops",
        "MB moved",
        "/ least",
        "in 128-bit kernels",
        "registers",
        "spills",
    ]
    return markdown(header, map(row, records))


def _cold(records: list[Record]) -> str:
    rows = []
    for name, group in groupby(records, lambda record: record["workload"]):
        seconds = {record["compiler"]: record["seconds"] for record in group}
        pair = [seconds.get("brainc"), seconds.get("torch.compile")]
        ratio = f"{pair[1] / pair[0]:.1f}" if pair[0] and pair[1] else ""
        rows.append([name.partition("/")[0], *(f"{x:.1f}" if x else "" for x in pair), ratio])
    return markdown(["workload", "brainc, to sm_90 cubins", "torch.compile, for the CPU", "ratio"], rows)


def _lengths(records: list[Record]) -> str:
    rows = ([r["workload"].partition("/")[0], r["length"], r["kernels"], f"{r['seconds']:.1f}"] for r in records)
    return markdown(["workload", "length", "kernels built", "seconds"], rows)


def _python(records: list[Record]) -> str:
    rows = ([r["workload"], r["pass"], r["launches"], f"{r['seconds'] * 1e6:.0f}"] for r in records)
    return markdown(["workload", "pass", "kernel launches", "microseconds"], rows)


_SECTIONS = {
    "times": ("Microseconds a call", _times),
    "static": ("Launches, traffic and registers on sm_90", _static),
    "python": ("Python's share of a call", _python),
    "loops": ("The torch back end beside a hand-written loop, in microseconds of one CPU core", _times),
    "lengths": ("A cold first call by sequence length, in seconds of CPU time", _lengths),
    "cold": ("Cold compile of the forward pass, in seconds of CPU time", _cold),
}
