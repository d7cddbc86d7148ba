"""The sections that time Triton kernels, or describe them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click
import torch

from benchmarks.gpu.cold import FIRST_CALL, cold_compile
from benchmarks.gpu.host import host_costs
from benchmarks.gpu.overhead import python_cost
from benchmarks.gpu.static import describe
from benchmarks.gpu.strategies import FORCED, is_a_strategys
from benchmarks.gpu.timed import forms_of
from benchmarks.gpu.worker import Job, Worker, build_ahead
from benchmarks.report import Record
from benchmarks.workloads.workload import Workload
from brainc import Error

BUILDING_SHARE = 0.35  # of the time, at most, goes to filling the compilers' caches
BYTES_PER_WORKER = 12 * 2**30  # of the GPU's memory


class GpuRun:
    """Each public method is a section, and gives its records."""

    def __init__(
        self,
        chosen: Sequence[Workload],
        deadline: float,
        template: Job,
        skipped: Sequence[str],
        against: Path | None = None,
    ) -> None:
        """`against` is another checkout, which the section `host` measures too."""
        self._against = against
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

    def strategies(self) -> Iterator[Record]:
        chosen = [workload for workload in self._chosen if workload.family == "recurrent"]
        jobs = {workload.name: self._job(workload, ["brainc", *FORCED]) for workload in chosen}
        ahead = [replace(job, forms=[form], budget=None, tune=False) for job in jobs.values() for form in job.forms]
        if (workers := _builders(self._template.device, len(ahead))) > 1:
            now = time.monotonic()
            build_ahead(ahead, workers, now + 2 * BUILDING_SHARE * (self._deadline - now))  # there are no peers to time
        return filter(is_a_strategys, self._timed(chosen, jobs))

    def static(self) -> Iterator[Record]:
        for workload in self._in_time(self._chosen):
            try:
                yield from describe(workload)
            except Error as fault:
                yield {"workload": workload.name, "form": "brainc", "failure": str(fault)}

    def python(self) -> Iterator[Record]:
        for workload in self._one_of_each_network("dense"):
            yield from python_cost(workload)

    def host(self) -> Iterator[Record]:
        ragged = [workload for workload in self._chosen if workload.family == "ragged"]
        return host_costs(self._in_time(ragged), self._template.tiny, self._against)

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
