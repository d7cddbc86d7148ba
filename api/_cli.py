"""The `brainc` command. Each subcommand imports what it needs when it runs, so that `check` starts quickly."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from brainc.dsl.diagnostics import Diagnostic, Error, error
from brainc.dsl.findings import Findings
from brainc.dsl.render import printable, render, render_note

if TYPE_CHECKING:
    from brainc.dsl.graph import Network
    from brainc.training.selection import Selection

F = TypeVar("F", bound=Callable[..., Any])
_SETTING = re.compile(r"\w+\s*[=\[]")


def report(diagnostic: Diagnostic) -> None:
    click.echo(render(diagnostic), err=True)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as fault:
            click.echo(str(fault), err=True)
        except (MemoryError, RuntimeError) as fault:
            if isinstance(fault, RuntimeError) and not any(
                s in str(fault) for s in ("out of memory", "allocate memory")
            ):
                raise
            click.echo(str(error("there is not enough memory", help="try a smaller --minibatch-size")), err=True)
        ctx.exit(1)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        return super().resolve_command(ctx, ["exec", *args] if _SETTING.match(args[0]) else args)  # CNTK's spelling


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="brainc")
def main() -> None:
    """Check, compile, run and train BrainScript networks.

    NET is a network's .bs file, a saved model, or a .cntk config, whose keys NAME=VALUE sets.
    """


_network = click.argument("net", nargs=-1, required=True, metavar="NET [NAME=VALUE]...")
_params = click.option(
    "--params", metavar="FILE", type=click.Path(path_type=Path), help="Parameter values: .npz or .safetensors."
)
_backend = click.option("--backend", type=click.Choice(["auto", "triton", "torch"]), default="auto", show_default=True)


def _file_and_settings(net: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    path, arguments = (None, net) if _SETTING.match(net[0]) and not os.path.exists(net[0]) else (net[0], net[1:])
    for argument in arguments:
        if argument.lower() == "configfile=":
            break  # the config's reader says what is wrong with it
        if not _SETTING.match(argument) and not argument.isidentifier():
            raise click.UsageError(f"{argument!r} is not of the form NAME=VALUE; a further config is configFile=FILE")
    return path, arguments


def _read(net: tuple[str, ...], *, first_only: bool = False) -> Findings:
    from brainc.formats.models import open_networks

    return open_networks(*_file_and_settings(net), first_only=first_only)


def _read_aloud(net: tuple[str, ...], *, first_only: bool = False) -> Findings:
    findings = _read(net, first_only=first_only)
    for warning in findings.warnings:
        report(warning)
    for remark in findings.notes:
        click.echo(render_note(*remark), err=True)
    return findings


def _selecting(command: F) -> F:
    """The options that say what to compute."""
    for option in (
        click.option(
            "--precision",
            type=click.Choice(["float", "double", "half", "bfloat16"]),
            help="[default: a config's precision, or float]",
        ),
        click.option(
            "--grad", metavar="NODE", help="Add grad.NAME, the gradient of NODE's sum, for inputs and parameters."
        ),
        click.option("--node", "nodes", metavar="NAME", multiple=True, help="An output.  [default: outputNodes]"),
        _network,
    ):
        command = option(command)
    return command


def _selection(network: Network, nodes: Sequence[str], grad: str | None, precision: str) -> Selection:
    from brainc.lowering.values import PRECISIONS
    from brainc.training.selection import Selection, choose_outputs

    outputs = choose_outputs(network, nodes, "--node NAME", required=grad is None)
    return Selection(network, outputs, PRECISIONS[precision], None if grad is None else network.find(grad))


def _select(net: tuple[str, ...], nodes: tuple[str, ...], grad: str | None, precision: str | None) -> Selection:
    findings = _read_aloud(net, first_only=True)
    return _selection(findings.require_first(), nodes, grad, precision or findings.precision)


@main.command()
@_network
@click.option("--json", "as_json", is_flag=True, help="Print nodes and diagnostics as JSON.")
def check(net: tuple[str, ...], as_json: bool) -> None:
    """Print every node's type, or the errors."""
    from brainc._listing import as_record, as_text

    if not as_json:
        click.echo(as_text(_read_aloud(net)))
        return
    from contextlib import redirect_stdout

    try:
        with redirect_stdout(sys.stderr):  # the network may call Print
            findings = _read(net)
    except Error as fault:
        click.echo(json.dumps(as_record(Findings([], fault.diagnostics)), indent=1))
        sys.exit(1)
    click.echo(json.dumps(as_record(findings), indent=1))


@main.command("compile")
@_selecting
@click.option(
    "-o", "--output", "folder", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where to write."
)
@click.option(
    "--target",
    type=click.Choice(["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]),
    help="Also build PTX and a cubin of each kernel for this GPU, which need not be present.",
)
def compile_(
    net: tuple[str, ...],
    nodes: tuple[str, ...],
    grad: str | None,
    precision: str | None,
    folder: Path,
    target: str | None,
) -> None:
    """Write the generated kernels (kernels.py) and the order of launches (plan.json)."""
    findings = _read_aloud(net)
    if findings.first is None:
        note("none of the config's commands has a network yet, so nothing is written")
        return
    from brainc._compile import jobs, write_compiled

    for job in jobs(findings, nodes, grad, folder, note):
        selection = _selection(job.network, job.nodes, job.grad, precision or findings.precision)
        click.echo(write_compiled(selection, job.folder, target))


def _aliases(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    if bad := [pair for pair, (name, _, stream) in zip(pairs, parts, strict=True) if not (name and stream)]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form INPUT=STREAM")
    return {name: stream for name, _, stream in parts}


def _feeding(command: F) -> F:
    """The options that say what to compute it from."""
    for option in (
        click.option("--tune", is_flag=True, help="On a GPU, search for each kernel's best launch shape and keep it."),
        click.option(
            "--alias",
            "aliases",
            metavar="INPUT=STREAM",
            multiple=True,
            callback=_aliases,
            help="An input's name in the file.",
        ),
        _params,
        click.option(
            "--input",
            "inputs",
            metavar="DATA",
            multiple=True,
            help="An .npz, a CNTK text file, or NAME=FILE (.npy, .csv).",
        ),
    ):
        command = option(command)
    return command


@main.command()
@_selecting
@_feeding
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help=".npz, .safetensors, .npy, .csv or .ctf.  [default: print]",
)
@_backend
@click.option(
    "--minibatch-size", metavar="SAMPLES", type=click.IntRange(min=1), help="[default: by the size of the values]"
)
def run(
    net: tuple[str, ...],
    nodes: tuple[str, ...],
    grad: str | None,
    precision: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Compute a network's outputs for some data."""
    selection = _select(net, nodes, grad, precision)
    from brainc._run import run_network

    run_network(selection, output, report=report, note=note, **options)


@main.command()
@_selecting
@_feeding
@click.option(
    "--sequences", type=click.IntRange(min=1), default=64, show_default=True, help="Of random data, without --input."
)
@click.option("--length", type=click.IntRange(min=1), default=16, show_default=True, help="Their mean length.")
def bench(
    net: tuple[str, ...], nodes: tuple[str, ...], grad: str | None, precision: str | None, **options: Any
) -> None:
    """Report what each launch moves and needs; on a GPU, also time the plan beside the torch back end."""
    selection = _select(net, nodes, grad, precision)
    from brainc._bench import bench_network

    click.echo(bench_network(selection, report=report, **options))


@main.command("exec")
@click.argument("config", nargs=-1, required=True, metavar="CONFIG [NAME=VALUE]...")
@_backend
def exec_(config: tuple[str, ...], backend: str) -> None:
    """Run a config's commands: train, test, write and the others. Also: brainc configFile=CONFIG ..."""
    path, arguments = _file_and_settings(config)
    from brainc.training.execute import execute

    execute(None if path is None else Path(path), arguments, backend)


@main.command()
@_network
@click.option("--values", is_flag=True, help="Print the parameters' values too.")
def dump(net: tuple[str, ...], values: bool) -> None:
    """Print every node with its inputs and options."""
    network = _read_aloud(net, first_only=True).require_first()
    from brainc.training import inspection

    click.echo(inspection.dump(network, values).rstrip("\n"))


@main.command()
@_network
@click.option("-o", "--output", required=True, metavar="FILE", type=click.Path(path_type=Path), help="Where to write.")
def plot(net: tuple[str, ...], output: Path) -> None:
    """Draw the network's graph."""
    network = _read_aloud(net, first_only=True).require_first()
    from brainc.training import inspection

    inspection.plot(network, output)


@main.command()
@_network
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    type=click.Path(path_type=Path),
    help=".bs for BrainScript and a parameter file, .onnx for ONNX; any other name gets brainc's format.",
)
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="An output.  [default: outputNodes]")
@_params
def convert(net: tuple[str, ...], output: Path, nodes: tuple[str, ...], params: Path | None) -> None:
    """Write a model in another form."""
    from brainc import _convert
    from brainc.formats.models import is_model, read_model

    if len(net) == 1 and is_model(net[0]):  # with its groups as they are stored
        network = read_model(net[0])
        precision = network.precision
    else:
        findings = _read_aloud(net, first_only=True)
        network, precision = findings.require_first(), findings.precision
    options: dict[str, Any] = {"sources": net[:1], "params": params, "nodes": nodes, "report": report}
    click.echo(printable(_convert.convert(network, precision, output, **options)))
