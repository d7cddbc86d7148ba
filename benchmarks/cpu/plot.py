"""A picture of brainc's speed over the best peer's: a row for each workload, and a panel for each pass."""

from __future__ import annotations

import io
from itertools import cycle, groupby

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cpu.tables import TITLES, Case, cases_of, on_threads
from benchmarks.report import Results
from brainc.formats.atomic import write_atomically

_MARKS = (("o", "#0072b2"), ("D", "#d55e00"), ("s", "#009e73"))
_TICKS = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)


def _figure(cases: list[Case], machine: str) -> Figure:
    families = {case.workload: case.family for case in cases}
    names, passes = list(families), list(dict.fromkeys(case.which for case in cases))
    ratios = [case.ratio for case in cases if case.ratio]
    figure = Figure(figsize=(8.5, 1.5 + 0.19 * len(names)), layout="constrained")
    figure.suptitle(f"Speed over the best peer's: right of the line, brainc is faster\n{machine}", fontsize=9)
    panels = figure.subplots(1, len(passes), sharex=True, sharey=True, squeeze=False)[0]
    for panel, which in zip(panels, passes, strict=True):
        panel.set_title(which)
        panel.set_xscale("log")
        panel.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
        panel.minorticks_off()
        panel.set_xlim(min(*ratios, 1) / 1.25, max(*ratios, 2) * 1.25)
        panel.set_yticks(range(len(names)), names)
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.tick_params(length=0)
        panel.grid(color="#e9e9e9")
        panel.set_axisbelow(True)
        panel.axvline(1, color="#333333", linewidth=1)
        for threads, (marker, colour) in zip(sorted({case.threads for case in cases}), cycle(_MARKS)):
            shown = [case for case in cases if (case.threads, case.which) == (threads, which)]
            points = [case.ratio for case in shown], [names.index(case.workload) for case in shown]
            panel.plot(*points, marker, color=colour, markersize=4.5, alpha=0.85, label=on_threads(threads))
    for family, members in groupby(names, families.get):
        rows = [names.index(name) for name in members]
        for panel in panels:
            panel.axhline(rows[-1] + 0.5, color="#888888", linewidth=0.6)
        beside = panels[-1].get_yaxis_transform()
        panels[-1].text(1.02, sum(rows) / len(rows), TITLES.get(family, family), transform=beside, va="center")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def write_plot(results: Results) -> None:
    records = [*results.sections.get("cpu", ()), *results.sections.get("epoch", ())]
    cases = [case for case in cases_of(records) if case.ratio and case.family != "small"]
    if not cases:
        return
    style = {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "brainc"}  # text stays text, and ids stay the same
    with matplotlib.rc_context(style):
        figure = _figure(cases, results.machine)
        for format, options in (("svg", {"metadata": {"Date": None}}), ("png", {"dpi": 130})):
            figure.savefig(picture := io.BytesIO(), format=format, **options)
            write_atomically(results.folder / f"cpu.{format}", picture.getvalue())
