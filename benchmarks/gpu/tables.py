"""The GPU's sections as Markdown."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from benchmarks.report import Record, Section, is_peer, markdown


def times_by_case(records: Iterable[Record]) -> dict[tuple[str, str], dict[str, float]]:
    """(workload, pass) -> form -> seconds"""
    cases: dict[tuple[str, str], dict[str, float]] = {}
    for record in records:
        if "seconds" in record:
            cases.setdefault((record["workload"], record["pass"]), {})[record["form"]] = record["seconds"]
    return cases


def _times(records: list[Record]) -> str:
    cases, tables = times_by_case(records), []
    family = {record["workload"]: record["family"] for record in records}
    for name in dict.fromkeys(family.values()):
        chosen = {case: times for case, times in cases.items() if family[case[0]] == name}
        forms = list(dict.fromkeys(form for times in chosen.values() for form in times))
        rows = []
        for case, times in chosen.items():
            ours = times.get("brainc")
            best = min((seconds for form, seconds in times.items() if is_peer(form)), default=None)
            rows.append([*case, *(f"{times[form] * 1e6:,.1f}" if form in times else "" for form in forms)])
            rows[-1].append(f"{best / ours:.2f}" if ours and best else "")
            rows[-1].append(f"{times['copy'] / ours:.0%}" if ours and "copy" in times else "")
        ratios = ["best peer / brainc", "of copy bandwidth"]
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
            ", ".join(str(step["instructions"]) for step in kernels if step["instructions"]),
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
        "instructions a step, or an element of a scan",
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


SECTIONS = {
    "times": Section("Microseconds a call", _times),
    "static": Section("Launches, traffic and registers on sm_90", _static),
    "python": Section("Python's share of a call", _python),
    "lengths": Section("A cold first call by sequence length, in seconds of CPU time", _lengths),
    "cold": Section("Cold compile of the forward pass, in seconds of CPU time", _cold),
}
