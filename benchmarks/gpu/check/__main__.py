"""Runs the stages in turn, each with a share of the time that is left."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO

import click
import psutil

from benchmarks.gpu.check.stages import STAGES, Choices
from benchmarks.gpu.check.summary import Summary
from benchmarks.options import ROOT, SETTINGS, made_folder

CLOSING = 8  # seconds that are kept back for ending the last stage
REFRESH = 5  # seconds between summaries


def _machine(tiny: bool) -> str:
    import torch

    from brainc.kernels.triton.driver import launch_obstacle

    on_gpu = torch.cuda.is_available()
    if not on_gpu and not tiny:
        raise click.ClickException(f"torch {torch.__version__} sees no GPU; --tiny tries the check itself on the CPU")
    if on_gpu and (obstacle := launch_obstacle()):
        raise click.ClickException(f"{obstacle.message}; {obstacle.help}")
    hardware = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}" if on_gpu else "no GPU"
    software = f"Python {sys.version.split()[0]}, torch {torch.__version__}, triton {version('triton')}"
    return f"{hardware}, {software}" + ", tiny" * tiny


def run_until(
    command: Sequence[str], variables: Mapping[str, str], log: IO[bytes], deadline: float, refresh: Callable[[], None]
) -> int | None:
    """The exit status, or None if the deadline came first. No process that the command has started outlives this."""
    options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
    process = psutil.Popen([sys.executable, "-u", *command], cwd=ROOT, env=os.environ | variables, **options)
    try:
        while (left := deadline - time.monotonic()) > 0:
            with suppress(psutil.TimeoutExpired):
                return int(process.wait(min(left, REFRESH)))
            refresh()
        return None
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # or it could replace a worker
            family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(family, timeout=2)


@click.command(context_settings=SETTINGS)
@click.argument("out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), callback=made_folder)
@click.option("--seconds", type=click.FloatRange(min=0), default=540, show_default=True, help="The limit, with set-up.")
@click.option("--stage", "stages", multiple=True, type=click.Choice(list(STAGES)), help="[default: all]")
@click.option("-k", "tests", default="", metavar="EXPRESSION", help="Only the tests that match, as for pytest.")
@click.option("--workload", "workloads", multiple=True, metavar="PATTERN", help="In place of the headline workloads.")
@click.option("--tiny", is_flag=True, help="A few samples, to try the check itself. It then needs no GPU.")
@click.option("--spent", type=float, default=0, hidden=True)
def main(
    out: Path, seconds: float, stages: Sequence[str], tests: str, workloads: Sequence[str], tiny: bool, spent: float
) -> None:
    """Check the kernels' values on this GPU, time the loop strategies and the benchmarks, and write it all to OUT."""
    end = time.monotonic() + seconds - spent - CLOSING
    chosen = {name: stage for name, stage in STAGES.items() if name in stages or not stages}
    summary, choices = Summary(out, _machine(tiny), list(chosen)), Choices(out, tests, workloads, tiny)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with open(out / "log.txt", "wb") as log, suppress(KeyboardInterrupt):
        for name, stage in list(chosen.items()):
            start = time.monotonic()
            allowed = max(end - start, 0) * stage.share / sum(each.share for each in chosen.values())
            click.echo(f"{name}, for at most {allowed:.0f} s", err=True)
            summary.begin(name)
            status = run_until(stage.command(choices, allowed), choices.variables, log, start + allowed, summary.write)
            summary.end(name, status, time.monotonic() - start)
            del chosen[name]
    summary.write()
    click.echo(summary.text())
    click.echo(f"the results are in {out}", err=True)
    sys.exit(not summary.has_passed())


if __name__ == "__main__":
    main(prog_name="gpu-check")
