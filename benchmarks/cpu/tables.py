"""The CPU's sections as Markdown: each case's speed over its best peer's, and each family beside its goal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from benchmarks.report import Record, Section, is_peer, markdown
from benchmarks.workloads.workload import PASSES

GOALS = {"dense": 1.2, "ragged": 2, "custom": 3, "stock": 1.5, "epoch": 1.7}  # for the geometric mean of the ratios
GOALS |= {"matrix": 3, "attention": 1.3}
MOST_MEGABYTES = 200  # of growth, for a long sequence
LEAST_RATIO = 0.9  # of any case
TITLES = {"dense": "dense", "ragged": "ragged", "custom": "custom cells", "stock": "LSTM and GRU"}
TITLES |= {"matrix": "matrix states", "attention": "attention"}


@dataclass
class Case:
    """A workload's pass on some number of threads, and each form's seconds."""

    workload: str
    family: str
    threads: int
    which: str
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def best_peer(self) -> str | None:
        return min(filter(is_peer, self.seconds), key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """brainc's speed over the best peer's."""
        if self.best_peer is None or "brainc" not in self.seconds:
            return None
        return self.seconds[self.best_peer] / self.seconds["brainc"]


def cases_of(records: Iterable[Record]) -> list[Case]:
    cases: dict[tuple[str, str, int, str], Case] = {}
    for record in records:
        if "seconds" in record:
            key = record["workload"], record["family"], record["threads"], record["pass"]
            cases.setdefault(key, Case(*key)).seconds[record["form"]] = record["seconds"]
    return list(cases.values())


def on_threads(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def _ratio(case: Case) -> str:
    return f"{case.ratio:.2f}" if case.ratio else ""


def _milliseconds(case: Case, form: str | None) -> str:
    return f"{case.seconds[form] * 1e3:,.3f}" if form in case.seconds else ""


def progress(records: Sequence[Record]) -> str:
    """A line for each case, to watch a run by."""
    lines = [f"  {r['workload']}, {r['form']}: {r['failure']}" for r in records if "failure" in r]
    for case in cases_of(records):
        forms = [form for form in ("brainc", case.best_peer, "copy") if form in case.seconds]
        times = "; ".join(f"{form} {_milliseconds(case, form)} ms" for form in forms)
        lines.append(f"  {case.workload:28} {on_threads(case.threads):10} {case.which:16} {_ratio(case):>6}  {times}")
    return "\n".join(lines)


def _summary(cases: Sequence[Case]) -> str:
    groups: dict[tuple[str, int], list[tuple[float, Case]]] = {}
    for case in cases:
        if case.ratio:
            groups.setdefault((case.family, case.threads), []).append((case.ratio, case))
    rows = []
    for (family, threads), rated in groups.items():
        by_pass = [[ratio for ratio, case in rated if case.which == which] for which in PASSES]
        means = [geometric_mean(ratios) if ratios else None for ratios in by_pass]
        least, worst = min(rated, key=lambda pair: pair[0])
        met = least >= LEAST_RATIO and all(mean >= GOALS[family] for mean in means if mean)
        shown = [f"{mean:.2f}" if mean else "" for mean in means]
        worst_case = f"{least:.2f}, `{worst.workload}` {worst.which}"
        rows.append([TITLES[family], threads, *shown, worst_case, GOALS[family], "yes" if met else "no"])
    return markdown(["Work", "Threads", "Forward", "Forward+backward", "Worst case", "Goal", "Met"], rows)


def _ratios(cases: Sequence[Case]) -> str:
    """A row for each workload. A cell has brainc's milliseconds, and in brackets its speed over the best peer's."""
    columns = list(dict.fromkeys((case.threads, case.which) for case in cases))
    cells: dict[str, dict[tuple[int, str], str]] = {}
    peers: dict[str, dict[str, None]] = {}
    for case in cases:
        ratio = f" ({_ratio(case)})" if case.ratio else ""
        cells.setdefault(case.workload, {})[case.threads, case.which] = _milliseconds(case, "brainc") + ratio
        peers.setdefault(case.workload, {})[case.best_peer or ""] = None
    header = ["Workload", *(f"{which.capitalize()}, {on_threads(threads)}" for threads, which in columns), "Best peers"]
    rows = ([f"`{name}`", *(row.get(c, "") for c in columns), "; ".join(peers[name])] for name, row in cells.items())
    return markdown(header, rows)


def _every_form(cases: Sequence[Case]) -> str:
    forms = sorted(dict.fromkeys(form for case in cases for form in case.seconds), key=is_peer)
    rows = ([f"`{c.workload}`", c.threads, c.which, *(_milliseconds(c, form) for form in forms)] for c in cases)
    return markdown(["Workload", "Threads", "Pass", *forms], rows)


def _small(cases: Sequence[Case]) -> str:
    forms = "brainc", "eager"
    rows = (
        [f"`{c.workload}`", c.threads, c.which, *(f"{c.seconds[f] * 1e6:.0f}" if f in c.seconds else "" for f in forms)]
        for c in cases
    )
    return markdown(["Workload", "Threads", "Pass", "brainc", "torch eager"], rows)


def _times(records: list[Record]) -> str:
    cases, parts = cases_of(records), []
    rated = [case for case in cases if case.family in TITLES]
    for family, title in TITLES.items():
        if chosen := [case for case in rated if case.family == family]:
            parts += [f"### Every form's milliseconds: {title}", _every_form(chosen)]
    if rated:
        parts += ["### brainc's milliseconds, and its speed over the best peer's", _ratios(rated)]
    if small := [case for case in cases if case.family == "small"]:
        parts += ["### Microseconds for a small call", _small(small)]
    if any(case.ratio for case in rated):
        parts += ["### Geometric means of the speed over the best peer's", _summary(rated)]
    return "\n\n".join(parts)


def _epoch(records: list[Record]) -> str:
    losses = {(record["threads"], record["form"]): record["loss"] for record in records}
    forms = "brainc", "torch.nn, padded"

    def cell(case: Case, form: str) -> str:
        return f"{case.seconds[form]:.2f} s, loss {losses[case.threads, form]:.3f}" if form in case.seconds else ""

    rows = (
        [f"`{case.workload}`", case.threads, *(cell(case, form) for form in forms), _ratio(case), GOALS["epoch"]]
        for case in cases_of(records)
    )
    return markdown(["Workload", "Threads", "brainc", "`nn.LSTM`, padded", "Ratio", "Goal"], rows)


def _start(records: list[Record]) -> str:
    forms = list(dict.fromkeys(record["form"] for record in records))
    seconds = {(record["workload"], record["form"]): f"{record['seconds']:.1f}" for record in records}
    names = dict.fromkeys(record["workload"] for record in records)
    return markdown(["Command", *forms], ([name, *(seconds.get((name, f), "") for f in forms)] for name in names))


def _memory(records: list[Record]) -> str:
    goals = {"brainc": f"at most {MOST_MEGABYTES}"}
    rows = (
        [f"`{r['workload']}`", f"{r['steps']:,}", r["form"], f"{r['bytes'] / 1e6:,.0f}", goals.get(r["form"], "")]
        for r in records
    )
    return markdown(["Workload", "Steps", "Form", "MB", "Goal"], rows)


SECTIONS = {
    "cpu": Section("Times on the CPU", _times),
    "epoch": Section("An epoch of examples/tagger.cntk", _epoch),
    "start": Section("Seconds from a command's start to its end", _start),
    "memory": Section("Growth of the peak memory, forward and backward", _memory),
}
