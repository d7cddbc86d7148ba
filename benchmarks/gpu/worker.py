"""Times workloads in a process of their own, so that a crash or a hang costs one form and not the run."""

from __future__ import annotations

import multiprocessing
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from benchmarks.report import Record

PATIENCE = 90  # seconds for one form and pass


@dataclass(frozen=True)
class Job:
    workload: str
    forms: Sequence[str]
    device: str
    tiny: bool = False
    tune: bool = False
    budget: float | None = None  # seconds of timing for each form and pass; None only builds


def _serve(connection: Connection) -> None:
    import torch
    from torch._inductor import config

    from benchmarks.gpu.strategies import forced_forms
    from benchmarks.gpu.timed import forms_of, measure
    from benchmarks.workloads.catalogue import gpu_workloads

    config.compile_threads = 1
    config.autotune_local_cache = False  # launch shapes that were timed while others shared the GPU must not be kept
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    while True:
        job: Job = connection.recv()
        workload, device = gpu_workloads(job.tiny)[job.workload], torch.device(job.device)
        forms = forms_of(workload, job.tune) | forced_forms(workload)
        for record in measure(workload, {name: forms[name] for name in job.forms}, device, job.budget):
            connection.send(record)
        if device.type == "cuda":
            torch.cuda.empty_cache()
        connection.send(None)


class Worker:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline  # by `time.monotonic`
        self._process: multiprocessing.process.BaseProcess | None = None

    def run(self, job: Job) -> Iterator[Record]:
        """After a crash, a new process goes on with the next form."""
        left = list(job.forms)
        while time.monotonic() < self._deadline:
            try:
                self._start().send(replace(job, forms=left))
                while (record := self._receive()) is not None:
                    if record["pass"] != "forward" and record["form"] in left:
                        left.remove(record["form"])
                    yield record
                return
            except (EOFError, OSError) as fault:
                self.close()
                why = str(fault) if isinstance(fault, TimeoutError) else "its process died"
                yield {"workload": job.workload, "form": left[0] if left else "copy", "pass": "", "failure": why}
                if not left:
                    return
                del left[0]

    def _start(self) -> Connection:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        return self._connection

    def _receive(self) -> Record | None:
        left = max(self._deadline - time.monotonic(), 0)
        if not self._connection.poll(min(left, PATIENCE)):
            raise TimeoutError("the deadline passed" if left < PATIENCE else f"no answer in {PATIENCE} s")
        return self._connection.recv()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None


def build_ahead(jobs: Sequence[Job], workers: int, deadline: float) -> None:
    """Fills the compilers' disk caches, in several processes at once. Nothing is timed meanwhile."""
    queue = iter(jobs)

    def work(_: int) -> None:
        with closing(Worker(deadline)) as worker:
            for job in queue:
                list(worker.run(job))

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
