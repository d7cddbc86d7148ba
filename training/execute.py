"""`brainc exec`: checks a config, and runs its commands in order."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO, cast

import torch

from brainc.dsl.config.blocks import Block, Section
from brainc.dsl.config.config import Builders, Command, Config
from brainc.dsl.config.survey import survey
from brainc.dsl.diagnostics.errors import Error, error
from brainc.dsl.network.graph import Network
from brainc.dsl.reader import read_config
from brainc.formats.atomic import write_atomically, writing
from brainc.formats.models.opening import is_model, open_networks
from brainc.formats.outputs.streams import ReportingStream
from brainc.runtime.backends import Backend, default_device
from brainc.training.actions import inspection
from brainc.training.actions.estimation import bnstat
from brainc.training.actions.evaluation import cross_validate, test
from brainc.training.actions.train import train
from brainc.training.actions.writing import write
from brainc.training.job import Job, load_for
from brainc.training.launchers import Launch
from brainc.training.log import Log
from brainc.training.readers.reader import Reader
from brainc.training.workers import ALONE, Workers, joined

_ON_DATA: dict[str, Callable[[Job], None]] = {
    "train": train,
    "test": test,
    "cv": cross_validate,
    "bnstat": bnstat,
    "write": write,
}
_SHARED = ("train", "test", "cv", "bnstat")  # the first worker does the other actions alone
_WITHOUT_DATA: dict[str, Callable[[Config, Command, str], None]] = {
    "dumpNode": inspection.dump_node,
    "plot": inspection.plot_model,
    "edit": inspection.edit,
}


class Extensions(NamedTuple):
    """What a caller adds to the builders, actions and readers, or puts in their place."""

    builders: Callable[[], Builders] = dict  # one call for each pass through a config's commands
    on_data: Mapping[str, Callable[[Job], None]] = {}
    shared: Sequence[str] = ()  # those of `on_data` in which all workers take part
    without_data: Mapping[str, Callable[[Config, Command, str], None]] = {}
    readers: Mapping[Section, Callable[..., Reader]] = {}  # each takes the arguments of `open_reader`


_NONE = Extensions()


def _not_yet(path: str) -> Network:
    raise FileNotFoundError(path)  # an earlier command may replace the file that is there now


def execute(path: Path | None, arguments: Sequence[str], backend: str, extensions: Extensions = _NONE) -> None:
    if path and is_model(path):
        raise error(f"{path} is a saved model, and has no commands", help="give a config, or use `brainc run`")
    launch, config = Launch.from_environment(), read_config(path, arguments, _not_yet, extensions.builders())
    workers = Workers(launch.rank, launch.count)
    try:
        warnings, top = survey(config).warnings, config.top
    except Error:
        if path and _is_network(path):
            help = "`brainc run` computes a network; to train it, `include` it in a config's network"
            raise error(f"{path} is a network, and has no commands", help=help) from None
        raise
    with ExitStack() as stack:
        with config.reading():
            names, log_file = config.command_names(), _log_file(config, workers)
            tracing = top.get("progressTracing", False)
            log = Log(
                timestamps=tracing or top.get("timestamping", False),
                tracing=tracing and workers.writes,
                silent=not (workers.writes or log_file),
            )
            if log_file:
                stack.enter_context(_logging_to(log_file, top.get("appendLogFile", False), log))
            stack.enter_context(_torch_settings(top, launch))
        for warning in warnings:
            log.report(warning)
        try:
            stack.enter_context(joined(launch))
            builders = extensions.builders()
            for name in names:
                config = read_config(path, arguments, partial(load_for, top, log), builders)  # keeps no older model
                with config.reading():
                    _run(config, config.command(name), backend, workers, log, extensions)
            with config.reading():
                if workers.writes and (done := top.get("doneFile")):
                    write_atomically(done, f"successfully finished at {time.ctime()} on {platform.node()}\n".encode())
        except Error as fault:
            log.line(f"EXCEPTION occurred: {fault.diagnostics[0].message}")
            for diagnostic in fault.diagnostics if log_file else ():
                log.report(diagnostic)
            raise
        log.line("__COMPLETED__" if log.timestamps else "COMPLETED.")


def _is_network(path: Path) -> bool:
    with suppress(Error):
        return path.is_file() and not open_networks(path, first_only=True).is_config
    return False


def _run(config: Config, command: Command, backend: str, workers: Workers, log: Log, extensions: Extensions) -> None:
    if not command.actions:
        help = "add a block `train = {...}` with a `reader` and `SGD`, or use `brainc run`"
        raise error("the config has a network, but no command to execute", config.top.span, help=help)
    on_data, without_data = {**_ON_DATA, **extensions.on_data}, {**_WITHOUT_DATA, **extensions.without_data}
    shared = (*_SHARED, *extensions.shared)
    for action in command.actions:
        if action in shared or (action in on_data and workers.writes):
            chosen = Backend.choose(backend, _device(command.block, backend, workers, log), log.report)
            if action in shared:
                workers.require_own_gpus(chosen.device)
            many = f", {workers.count} workers" if workers.count > 1 and action in shared else ""
            log.line(f"{command.name} command ({action} action); back end: {chosen}{many}")
            job = Job(config, command, chosen, workers if action in shared else ALONE, log, extensions.readers)
            with log.counted(f"in `{command.name}`"):
                on_data[action](job)
        elif workers.writes:
            log.line(f"{command.name} command ({action} action)")
            without_data[action](config, command, backend)
        workers.wait()
        log.line(f'Action "{action}" complete.')


def _device(block: Block, backend: str, workers: Workers, log: Log) -> torch.device:
    """Each of several workers has the GPU of its rank."""
    wanted = block.get("deviceId", "auto")
    if wanted == -1 or backend == "native":
        return torch.device("cpu")
    if wanted != "auto" and workers.count == 1:
        if wanted < torch.cuda.device_count():
            torch.cuda.set_device(wanted)
        else:
            log.warn(f"there is no GPU {wanted}, so {default_device()} is used", block.span_of("deviceId"))
    return default_device()


def _log_file(config: Config, workers: Workers) -> str:
    """CNTK's outer format adds the commands' names to the key `stderr`."""
    name: str = config.top.get("stderr", "")
    if name in ("", "-"):
        return ""
    if not config.top.own("actions"):
        name = "_".join([name, *config.command_names()]) + ".log"
    return name if workers.writes else f"{name}.rank{workers.rank}"


@contextmanager
def _logging_to(path: str, append: bool, log: Log) -> Iterator[None]:
    log.line(f"Redirecting stderr to file {path}")
    with ExitStack() as stack:
        with writing(path):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            file = stack.enter_context(open(path, "a" if append else "w", encoding="utf-8", errors="replace"))
        sys.stderr.flush()
        with redirect_stderr(cast(TextIO, ReportingStream(file, path))):
            yield


@contextmanager
def _torch_settings(top: Block, launch: Launch) -> Iterator[None]:
    """Momenta decay to denormal numbers, on which a CPU is many times slower."""
    threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    if wanted := top.get("numCPUThreads", 0):
        cores = os.cpu_count() or 1
        torch.set_num_threads(min(wanted, cores) if wanted > 0 else max(cores + wanted, 1))
    elif launch.local_count > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # as torchrun has it, or each worker would take all the cores
    if forced := top.get("forceDeterministicAlgorithms") and not deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    products = torch.backends.cuda.matmul
    rounding = products.fp32_precision
    if (allowed := top.get("allowTF32")) is not None:
        products.fp32_precision = "tf32" if allowed else "ieee"
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        products.fp32_precision = rounding
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        if forced:
            torch.use_deterministic_algorithms(False)
