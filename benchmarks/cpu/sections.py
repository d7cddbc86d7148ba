"""The sections that time the CPU."""

from __future__ import annotations

import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch

from benchmarks.cpu import memory
from benchmarks.cpu.start import COMMANDS, first_runs
from benchmarks.cpu.tables import progress
from benchmarks.cpu.turns import measure
from benchmarks.options import ROOT
from benchmarks.report import Record
from benchmarks.training.launch import JOBS, launch, with_threads
from benchmarks.workloads.catalogue import brainc_form
from benchmarks.workloads.checking import minibatches_of
from benchmarks.workloads.workload import PASSES, Workload

EPOCH_ROUNDS = 4
LONGER_WITH_THREADS = 3  # times the budget: a best time needs all their cores to be undisturbed at once


@dataclass
class CpuRun:
    """Each public method is a section, and gives its records."""

    chosen: Sequence[Workload]
    deadline: float  # by `time.monotonic`
    skipped: tuple[str, ...]  # the forms that start so are left out
    only: tuple[str, ...]  # if there are any, so are the forms that do not
    backend: str
    threads: Sequence[int]
    passes: Sequence[str]
    budget: float
    data: Path | None
    tiny: bool
    cut_short: bool = field(default=False, init=False)

    def _wanted(self, form: str) -> bool:
        return form.startswith(self.only or "") and not form.startswith(self.skipped)

    def _in_time(self) -> bool:
        self.cut_short = time.monotonic() > self.deadline
        return not self.cut_short

    def cpu(self) -> Iterator[Record]:
        before = torch.get_num_threads()
        try:
            for workload in self.chosen:
                if self._in_time():
                    yield from self._workload(workload)
        finally:
            torch.set_num_threads(before)

    def _workload(self, workload: Workload) -> Iterator[Record]:
        forms = {"brainc": partial(brainc_form, workload, backend=self.backend), **workload.peers}
        forms = {name: make for name, make in forms.items() if self._wanted(name)}
        minibatches = minibatches_of(workload, torch.device("cpu"))
        for threads in self.threads:
            torch.set_num_threads(threads)
            case = {"workload": workload.name, "family": workload.family, "threads": threads}
            budget = self.budget * (LONGER_WITH_THREADS if threads > 1 else 1)
            with warnings.catch_warnings(action="ignore"):
                records = [case | record for record in measure(minibatches, forms, self.passes, budget)]
            click.echo(progress(records), err=True)
            yield from records

    def epoch(self) -> Iterator[Record]:
        """The tagger's first epoch, each time in a fresh process. The sides take turns, and the best time counts."""
        jobs: dict[str, Record] = {
            "brainc": {"kind": "epoch", "backend": self.backend},
            "torch.nn, padded": {"kind": "torch_epoch", "padded": True},
        }
        with TemporaryDirectory() as scratch:
            folder = self.data / "atis" if self.data else Path(scratch)
            if not self.data:
                subprocess.run([sys.executable, ROOT / "examples" / "make_data.py", folder], check=True)
            name = "tagger/atis" if self.data else "tagger/made-up"
            for threads in self.threads:
                if not self._in_time():
                    return
                runs: dict[str, list[Record]] = {form: [] for form in jobs if self._wanted(form)}
                for form in list(runs) * EPOCH_ROUNDS:
                    found = launch(JOBS, _on_the_cpu(threads), folder=str(folder), scratch=scratch, **jobs[form])
                    runs[form].append(found)
                case = {"workload": name, "family": "epoch", "threads": threads, "pass": PASSES[1]}
                records = [case | {"form": form} | min(runs[form], key=lambda run: run["seconds"]) for form in runs]
                click.echo(progress(records), err=True)
                yield from records

    def start(self) -> Iterator[Record]:
        for name in COMMANDS:
            if self._in_time():
                click.echo(f"  {name}", err=True)
                yield from first_runs(name, self.backend, _on_the_cpu(max(self.threads)))

    def memory(self) -> Iterator[Record]:
        """Each form in a fresh process. Only Linux tells a process's own peak."""
        for name, workload in memory.long_sequences(self.tiny).items() if memory.IS_MEASURABLE else ():
            for form in filter(self._wanted, ("brainc", *workload.peers)):
                if self._in_time():
                    case, environment = {"workload": name, "form": form}, _on_the_cpu(max(self.threads))
                    yield case | launch(memory.JOB, environment, backend=self.backend, tiny=self.tiny, **case)


def _on_the_cpu(threads: int) -> dict[str, str]:
    return with_threads(threads) | {"CUDA_VISIBLE_DEVICES": ""}
