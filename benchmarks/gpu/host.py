"""The section `host`: ragged calls with new lengths, in this checkout and in another, which take turns."""

from __future__ import annotations

import multiprocessing
import statistics
from collections.abc import Iterable, Iterator, Mapping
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
    roots = {OURS: ROOT} | ({OTHER: against} if against else {})
    for workload in workloads:
        try:
            yield from _in_turns(workload.name, tiny, roots)
        except Exception as fault:  # the other checkout may be anything
            yield {"workload": workload.name, "form": OURS, "failure": f"in one of the checkouts: {fault!r}"[:400]}


def _in_turns(name: str, tiny: bool, roots: Mapping[str, Path]) -> Iterator[Record]:
    """In new processes: the memory that an earlier workload has left to the allocator would change the times."""
    from benchmarks.gpu.ragged_calls import finish, take_turn  # needs Triton

    context, seconds = multiprocessing.get_context("spawn"), {form: list[float]() for form in roots}
    with ExitStack() as stack:
        pools = {form: ProcessPoolExecutor(1, context, import_from, (root,)) for form, root in roots.items()}
        for pool in pools.values():
            stack.enter_context(pool)
        for _ in range(1 if tiny else TURNS):
            for form, pool in pools.items():
                seconds[form] += pool.submit(take_turn, name, tiny, CALLS).result()
        for form, pool in pools.items():
            counts = pool.submit(finish, name, tiny).result()
            yield {"workload": name, "form": form, "seconds": statistics.median(seconds[form]), **counts}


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
