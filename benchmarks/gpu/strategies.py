"""Each recurrence under every loop strategy that can run it, beside the one that brainc chooses."""

from __future__ import annotations

from functools import partial

from benchmarks.gpu.tables import times_by_case
from benchmarks.report import Record, Section, markdown
from benchmarks.workloads.catalogue import brainc_form
from benchmarks.workloads.workload import Peer, Workload
from brainc.lowering.schedule.strategies import STRATEGIES

FORCED = {f"brainc, {strategy}": strategy for strategy in STRATEGIES}  # by the form's name


def forced_forms(workload: Workload) -> dict[str, Peer]:
    return {name: partial(brainc_form, workload, loop_strategy=strategy) for name, strategy in FORCED.items()}


def is_a_strategys(record: Record) -> bool:
    """Neither the copy's record, nor the refusal of a strategy that does not apply."""
    return record["form"] != "copy" and "cannot use the strategy" not in record.get("failure", "")


def _table(records: list[Record]) -> str:
    rows = []
    for case, times in times_by_case(records).items():
        forced = {strategy: times[name] for name, strategy in FORCED.items() if name in times}
        fastest = min(forced, key=forced.__getitem__, default="")
        shown = (f"{times[name] * 1e6:,.1f}" if name in times else "" for name in ("brainc", *FORCED))
        loss = f"{times['brainc'] / forced[fastest]:.2f}" if forced and "brainc" in times else ""
        rows.append([*case, *shown, fastest, loss])
    return markdown(["workload", "pass", "as chosen", *STRATEGIES, "fastest", "chosen / fastest"], rows)


SECTIONS = {"strategies": Section("Microseconds a call, by loop strategy", _table)}
