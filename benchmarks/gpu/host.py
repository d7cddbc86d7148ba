"""The section `host`: ragged calls with new lengths, in this checkout and in another, which take turns."""

from __future__ import annotations

import multiprocessing
import statistics
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from benchmarks.gpu.checkout import import_from
from benchmarks.options import ROOT
from benchmarks.report import Record, Section, markdown
from benchmarks.workloads.workload import Workload

TURNS, CALLS = 6, 25
OURS, OTHER = "brainc", "other checkout"


def host_costs(workloads: Iterable[Workload], tiny: bool, against: Path | None) -> Iterator[Record]:
    from benchmarks.gpu.ragged_calls import finish, take_turn  # needs Triton

    roots, context = {OURS: ROOT, OTHER: against}, multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        processes = {
            form: stack.enter_context(ProcessPoolExecutor(1, context, import_from, (root,)))
            for form, root in roots.items()
            if root
        }
        for workload in workloads:
            seconds: dict[str, list[float]] = {form: [] for form in processes}
            try:
                for _ in range(1 if tiny else TURNS):
                    for form, process in processes.items():
                        seconds[form] += process.submit(take_turn, workload.name, tiny, CALLS).result()
                for form, process in processes.items():
                    counts = process.submit(finish, workload.name, tiny).result()
                    yield {
                        "workload": workload.name,
                        "form": form,
                        "seconds": statistics.median(seconds[form]),
                        **counts,
                    }
            except Exception as fault:  # the other checkout may be anything
                yield {"workload": workload.name, "form": OURS, "failure": f"in {form}: {fault!r}"[:400]}


def _table(records: list[Record]) -> str:
    rows = []
    for name, group in groupby(records, lambda record: record["workload"]):
        ours, *others = group
        for r in (ours, *others):
            shares = [
                f"{ours[key] / r[key]:.1%}" if r is not ours and r[key] else "" for key in ("seconds", "uploaded")
            ]
            measured = [f"{r['seconds'] * 1e6:,.0f}", f"{r['uploaded']:,}", r["launches"], r["waits"]]
            rows.append([name, r["form"], *measured, *shares])
    header = ["microseconds", "bytes uploaded", "launches", "waits", "our share of its time", "of its uploads"]
    return markdown(["workload", "form", *header], rows)


SECTIONS = {"host": Section("The host's work for a call with new lengths, forward and backward", _table)}
