"""A picture of the results: a row for each workload, and a panel for each pass."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.gpu.tables import times_by_case
from benchmarks.report import Results
from benchmarks.workloads.workload import PASSES
from brainc.formats.atomic import write_atomically

_MARKS = {  # the fastest of the forms of each kind is drawn
    "copy": ("|", "#000000"),
    "eager, or a torch loop": ("o", "#0072b2"),
    "torch.compile": ("s", "#d55e00"),
    "under a CUDA graph": ("^", "#009e73"),
    "torch.nn (cuDNN)": ("D", "#cc79a7"),
}


def _kind(form: str) -> str:
    if form.endswith("CUDA graph"):
        return "under a CUDA graph"
    return next((kind for kind in _MARKS if kind.startswith(form.partition(",")[0])), "eager, or a torch loop")


def _panels(results: Results, names: Sequence[str], title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(11, 1.9 + 0.26 * len(names)), layout="constrained")
    figure.suptitle(f"{title}\n{results.machine}", fontsize=10)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, which in zip(panels, PASSES, strict=True):
        panel.set_title(which, fontsize=10)
        panel.set_yticks(range(len(names)), names, fontsize=9)
        panel.set_ylim(len(names) - 0.4, -0.6)
        panel.axvline(1, color="#444444", linewidth=1)
        panel.grid(color="#e6e6e6")
        panel.set_axisbelow(True)
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.tick_params(axis="x", labelsize=8)
    return figure, panels


def _times(results: Results) -> Figure:
    cases = {case: times for case, times in times_by_case(results.sections["times"]).items() if "brainc" in times}
    names = list(dict.fromkeys(name for name, _ in cases))
    figure, panels = _panels(results, names, "Time as a multiple of brainc's: right of the line, brainc is faster")
    for panel, which in zip(panels, PASSES, strict=True):
        for (kind, (marker, colour)), shift in zip(_MARKS.items(), (0, -0.15, 0, 0.15, 0.15), strict=True):
            points = []
            for row, name in enumerate(names):
                times = cases.get((name, which), {})
                if found := [t for form, t in times.items() if not form.startswith("brainc") and _kind(form) == kind]:
                    points.append((min(found) / times["brainc"], row + shift))
            if points:
                panel.scatter(*zip(*points, strict=True), marker=marker, color=colour, label=kind, alpha=0.85)
    low, high = panels[0].get_xlim()
    if high / low > 1000:
        panels[0].xaxis.set_major_locator(LogLocator())
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _traffic(results: Results) -> Figure:
    records = [record for record in results.sections["static"] if "failure" not in record]
    names = list(dict.fromkeys(record["workload"] for record in records))
    figure, panels = _panels(results, names, "Bytes moved, as a multiple of the least possible")
    for record in records:
        ratio = sum(step["bytes"] for step in record["steps"]) / record["least"]
        panel, launches = panels[PASSES.index(record["pass"])], len(record["steps"])
        label = f"{ratio:.2f} in {launches} {'launches' if launches > 1 else 'launch'}"
        if any(step["per_time_step"] for step in record["steps"]):
            label = f"{ratio:.2f}, by steps"
        bars = panel.barh(names.index(record["workload"]), ratio - 1, 0.6, 1, color="#0072b2")
        panel.bar_label(bars, [label], padding=3, fontsize=8)
    panels[0].set_xlim(0.95, max(panel.dataLim.x1 for panel in panels) ** 1.3 * 1.2)
    return figure


def write_plot(results: Results) -> None:
    if any(record["form"] == "brainc" and "seconds" in record for record in results.sections.get("times", ())):
        figure = _times(results)
    elif any("steps" in record for record in results.sections.get("static", ())):
        figure = _traffic(results)
    else:
        return
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    write_atomically(results.folder / "results.png", picture.getvalue())
