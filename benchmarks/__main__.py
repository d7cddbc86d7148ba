"""`python -m benchmarks`: brainc beside its peers, on the GPU if there is one and else on the CPU."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import click
import torch

from benchmarks.cpu import tables as cpu_tables
from benchmarks.cpu.sections import CpuRun
from benchmarks.gpu import host, strategies
from benchmarks.gpu import tables as gpu_tables
from benchmarks.options import SETTINGS, output_option
from benchmarks.report import Results
from benchmarks.workloads.catalogue import cpu_workloads, gpu_workloads
from benchmarks.workloads.workload import PASSES, Workload
from brainc.runtime.backends import BACKENDS, Backend

SECTIONS = cpu_tables.SECTIONS | gpu_tables.SECTIONS | strategies.SECTIONS | host.SECTIONS
GPU_DEADLINE = 450  # seconds, which leaves half a minute of eight for starting and for the plot


def _chosen(known: Mapping[str, Workload], patterns: Sequence[str]) -> list[Workload]:
    for pattern in patterns:
        if not any(w.name.startswith(pattern) or w.family == pattern for w in known.values()):
            raise click.UsageError(f"no workload starts with {pattern!r}; there are {', '.join(known)}")
    starts = tuple(set(patterns) - {w.family for w in known.values()})  # `attention` does not mean `attention-pool`
    return [w for w in known.values() if not patterns or w.name.startswith(starts) or w.family in patterns]


def _machine(on_cpu: bool, backend: str) -> str:
    if on_cpu:
        vectors = torch.backends.cpu.get_cpu_capability()
        hardware = f"{os.cpu_count()} {platform.machine()} cores with {vectors}"
        return f"{hardware}, torch {torch.__version__}, {Backend.choose(backend, torch.device('cpu')).name} back end"
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{hardware}, torch {torch.__version__}, triton {version('triton')}"


def _plot(results: Results, on_cpu: bool) -> None:
    if not find_spec("matplotlib"):
        click.echo("there is no plot without matplotlib: pip install -e '.[bench]'", err=True)
        return
    from benchmarks.cpu.plot import write_plot as write_cpu_plot
    from benchmarks.gpu.plot import write_plot as write_gpu_plot

    (write_cpu_plot if on_cpu else write_gpu_plot)(results)


@click.command(context_settings=SETTINGS)
@click.argument("patterns", nargs=-1)
@click.option(
    "--section",
    "sections",
    multiple=True,
    type=click.Choice(list(SECTIONS)),
    help="The first four time the CPU, and the others are about Triton.  "
    "[default: times on a GPU; else cpu, and without PATTERNS also epoch, start and memory]",
)
@click.option("--skip", "skipped", multiple=True, metavar="FORM", help="Leave out the forms that start so.")
@click.option("--deadline", type=click.FloatRange(min=0), metavar="SECONDS", help=f"[default: {GPU_DEADLINE} on a GPU]")
@click.option("--tiny", is_flag=True, help="A few samples, to try the benchmark itself.")
@click.option("--tune", is_flag=True, help="GPU: let brainc search for launch shapes.")
@click.option("--only", multiple=True, metavar="FORM", help="CPU: time only the forms that start so.")
@click.option("--threads", multiple=True, type=click.IntRange(1), metavar="N", help="CPU.  [default: 1, and all]")
@click.option("--pass", "passes", multiple=True, type=click.Choice(PASSES), help="CPU.  [default: both]")
@click.option("--backend", type=click.Choice(BACKENDS), default="auto", help="CPU: brainc's back end.")
@click.option(
    "--budget",
    type=click.FloatRange(min=0),
    default=0.7,
    show_default=True,
    metavar="SECONDS",
    help="CPU: how long the forms of one case take turns; three times as long on several threads.",
)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="CPU: a folder with atis/atis.train.ctf, for the epoch.  [default: a little made-up data]",
)
@click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="CHECKOUT",
    help="The section host: measure another checkout of brainc too.",
)
@output_option
def main(
    patterns: Sequence[str],
    sections: Sequence[str],
    skipped: tuple[str, ...],
    deadline: float | None,
    tiny: bool,
    tune: bool,
    only: tuple[str, ...],
    threads: Sequence[int],
    passes: Sequence[str],
    backend: str,
    budget: float,
    data: Path | None,
    against: Path | None,
    output: Path,
) -> None:
    """Measure the workloads whose name starts with one of PATTERNS, or whose family it is, or all.

    The families are dense, ragged, custom, stock, matrix, attention and small on the CPU,
    and dense, ragged, recurrent and attention on a GPU.
    """
    start, gpu = time.monotonic(), torch.cuda.is_available()
    if not sections:
        on_this_cpu = ["cpu"] if patterns else list(cpu_tables.SECTIONS)
        sections = ["times"] if gpu else on_this_cpu
    on_cpu = sections[0] in cpu_tables.SECTIONS
    if any((section in cpu_tables.SECTIONS) != on_cpu for section in sections):
        raise click.UsageError("the CPU's sections and Triton's have different workloads: run them apart")
    if {"times", "strategies"} & set(sections) and not (gpu or tiny):
        raise click.UsageError("without a GPU, Triton's kernels run in an interpreter: add --tiny")
    if data and not (data / "atis" / "atis.train.ctf").is_file():
        raise click.UsageError(f"{data} has no atis/atis.train.ctf")
    if against and not (against / "pyproject.toml").is_file():
        raise click.UsageError(f"{against} is no checkout of brainc: it has no pyproject.toml")
    if against and "host" not in sections:
        raise click.UsageError("--against needs --section host")
    if deadline is None:
        deadline = GPU_DEADLINE if gpu and not on_cpu else 24 * 3600
    chosen = _chosen(cpu_workloads(tiny) if on_cpu else gpu_workloads(tiny), patterns)
    if on_cpu:
        threads = threads or sorted({1, torch.get_num_threads()})
        budget = 0 if tiny else budget
        run = CpuRun(chosen, start + deadline, skipped, only, backend, threads, passes or PASSES, budget, data, tiny)
    else:
        from benchmarks.gpu.sections import GpuRun  # needs Triton
        from benchmarks.gpu.worker import Job

        template = Job("", (), "cuda:0" if gpu else "cpu", tiny, tune, budget=0.005 if tiny else 0.1)
        run = GpuRun(chosen, start + deadline, template, skipped, against)
    results = Results(output, _machine(on_cpu, backend) + (", tiny" if tiny else ""), SECTIONS)
    for section in sections:
        click.echo(section, err=True)
        results.add(section, getattr(run, section)())
    click.echo(results.text())
    _plot(results, on_cpu)
    ending = "the deadline passed" if run.cut_short else "done"
    click.echo(f"{ending} after {time.monotonic() - start:.0f} s; the results are in {output}", err=True)
    # A peer's failure is only reported.
    sys.exit(any((record.get("form") or record["compiler"]).startswith("brainc") for record in results.failures))


if __name__ == "__main__":
    main()
