"""`python -m benchmarks`: times on a GPU; without one, all that can be known of the same workloads."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import click
import torch

from benchmarks.catalogue import workloads
from benchmarks.cold import FIRST_CALL, cold_compile
from benchmarks.options import SETTINGS, output_option
from benchmarks.overhead import python_cost
from benchmarks.report import Record, Results
from benchmarks.static import describe
from benchmarks.timed import forms_of, measure_in_turns
from benchmarks.worker import Job, Worker, build_ahead
from benchmarks.workload import Workload
from brainc import Error

WITHOUT_GPU = ("static", "python", "loops", "lengths", "cold")
GPU_DEADLINE = 450  # seconds, which leaves half a minute of eight for starting and for the plot
BUILDING_SHARE = 0.35  # of the time, at most, goes to filling the compilers' caches
BYTES_PER_WORKER = 12 * 2**30  # of the GPU's memory


class _Run:
    """Each public method is a section, and gives its records."""

    def __init__(self, chosen: Sequence[Workload], deadline: float, template: Job, skipped: Sequence[str]) -> None:
        self._chosen, self._deadline, self._template, self._skipped = chosen, deadline, template, tuple(skipped)
        self.cut_short = False

    def _in_time(self, chosen: Sequence[Workload]) -> Iterator[Workload]:
        for workload in chosen:
            if time.monotonic() > self._deadline:
                self.cut_short = True
                return
            click.echo(f"  {workload.name}", err=True)
            yield workload

    def _one_of_each_network(self, family: str = "") -> Iterator[Workload]:
        first: dict[str, Workload] = {}
        for workload in self._chosen:
            first.setdefault(workload.name.partition("/")[0], workload)
        return self._in_time([workload for workload in first.values() if workload.family.startswith(family)])

    def _job(self, workload: Workload, forms: Sequence[str]) -> Job:
        forms = [form for form in forms if not form.startswith(self._skipped)]
        return replace(self._template, workload=workload.name, forms=forms)

    def _timed(self, chosen: Sequence[Workload], jobs: dict[str, Job]) -> Iterator[Record]:
        with closing(Worker(self._deadline)) as worker:
            for workload in self._in_time(chosen):
                yield from (record | {"family": workload.family} for record in worker.run(jobs[workload.name]))

    def times(self) -> Iterator[Record]:
        """The longest sequences, whose torch loops take seconds, come last."""
        chosen = sorted(self._chosen, key=lambda workload: workload.lengths.min() > 1024)
        jobs = {workload.name: self._job(workload, list(forms_of(workload))) for workload in chosen}
        if (workers := _builders(self._template.device, len(jobs))) > 1:
            click.echo(f"  building in {workers} processes", err=True)
            built = ("brainc", "torch.compile", "torch.compile, padded")
            ahead = [
                replace(job, forms=[form for form in job.forms if form in built], budget=None, tune=False)
                for job in jobs.values()
            ]
            now = time.monotonic()
            build_ahead(ahead, workers, now + BUILDING_SHARE * (self._deadline - now))
        return self._timed(chosen, jobs)

    def loops(self) -> Iterator[Record]:
        chosen = [w for w in self._chosen if w.family == "recurrent" and not w.name.endswith("wide")]
        for workload in self._in_time(chosen):
            yield from measure_in_turns(workload, ["brainc, torch back end", "torch loop, packed data", "torch loop"])

    def static(self) -> Iterator[Record]:
        for workload in self._in_time(self._chosen):
            try:
                yield from describe(workload)
            except Error as fault:
                yield {"workload": workload.name, "form": "brainc", "failure": str(fault)}

    def python(self) -> Iterator[Record]:
        for workload in self._one_of_each_network("dense"):
            yield from python_cost(workload)

    def lengths(self) -> Iterator[Record]:
        for workload in self._one_of_each_network("recurrent"):
            yield from (cold_compile(workload.name, FIRST_CALL, length) for length in (16, 4096))

    def cold(self) -> Iterator[Record]:
        for workload in self._one_of_each_network():
            compilers = self._job(workload, ["brainc", "torch.compile"]).forms
            yield from (cold_compile(workload.name, compiler) for compiler in compilers)


def _builders(device: str, jobs: int) -> int:
    room = torch.cuda.mem_get_info()[0] // BYTES_PER_WORKER if device != "cpu" else jobs
    return min(len(os.sched_getaffinity(0)) // 2, room, jobs, 8)


@click.command(context_settings=SETTINGS)
@click.argument("patterns", nargs=-1)
@click.option(
    "--section",
    "sections",
    multiple=True,
    type=click.Choice(["times", *WITHOUT_GPU]),
    help="[default: times on a GPU, else all the others]",
)
@click.option("--skip", "skipped", multiple=True, metavar="FORM", help="Leave out the forms that start so.")
@click.option("--deadline", type=click.FloatRange(min=0), metavar="SECONDS", help=f"[default: {GPU_DEADLINE} on a GPU]")
@click.option("--tiny", is_flag=True, help="A few samples, to try the benchmark itself.")
@click.option("--tune", is_flag=True, help="Let brainc search for launch shapes.")
@output_option
def main(
    patterns: Sequence[str],
    sections: Sequence[str],
    skipped: Sequence[str],
    deadline: float | None,
    tiny: bool,
    tune: bool,
    output: Path,
) -> None:
    """Measure the workloads whose name or family (dense, ragged, recurrent) starts with one of PATTERNS, or all."""
    start, gpu, known = time.monotonic(), torch.cuda.is_available(), workloads(tiny)
    for pattern in patterns:
        if not any(w.name.startswith(pattern) or w.family == pattern for w in known.values()):
            raise click.UsageError(f"no workload starts with {pattern!r}; there are {', '.join(known)}")
    if "times" in sections and not (gpu or tiny):
        raise click.UsageError("without a GPU, kernels run in an interpreter: add --tiny")
    chosen = [w for w in known.values() if w.name.startswith(tuple(patterns) or "") or w.family in patterns]
    if deadline is None:
        deadline = GPU_DEADLINE if gpu else 24 * 3600
    hardware = torch.cuda.get_device_name() if gpu else f"no GPU, {os.cpu_count()} {platform.machine()} cores"
    results = Results(output, f"{hardware}, torch {torch.__version__}, triton {version('triton')}" + ", tiny" * tiny)
    template = Job("", (), "cuda:0" if gpu else "cpu", tiny, tune, budget=0.005 if tiny else 0.1)
    run = _Run(chosen, start + deadline, template, skipped)
    for section in sections or (["times"] if gpu else WITHOUT_GPU):
        click.echo(section, err=True)
        results.add(section, getattr(run, section)())
    click.echo(results.text())
    if find_spec("matplotlib"):
        from benchmarks.plot import write_plot

        write_plot(results)
    else:
        click.echo("there is no plot without matplotlib: pip install -e '.[bench]'", err=True)
    ending = "the deadline passed" if run.cut_short else "done"
    click.echo(f"{ending} after {time.monotonic() - start:.0f} s; the results are in {output}", err=True)
    # A peer's failure is only reported.
    sys.exit(any((record.get("form") or record["compiler"]).startswith("brainc") for record in results.failures))


if __name__ == "__main__":
    main()
