"""The `brainc` command. Each subcommand imports what it needs when it runs, so that `check` starts quickly."""

from __future__ import annotations

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from brainc._arguments import (
    SETTING,
    backend_option,
    feeding,
    file_and_settings,
    network_argument,
    note,
    params_option,
    read,
    read_aloud,
    report,
    select,
    selecting,
    selection_of,
)
from brainc.dsl.diagnostics import Error, error
from brainc.dsl.findings import Findings
from brainc.dsl.render import printable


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
        return super().resolve_command(ctx, ["exec", *args] if SETTING.match(args[0]) else args)  # CNTK's spelling


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="brainc")
def main() -> None:
    """Check, compile, run and train BrainScript networks.

    NET is a network's .bs file, a saved model, or a .cntk config, whose keys NAME=VALUE sets.
    """


@main.command()
@network_argument
@click.option("--json", "as_json", is_flag=True, help="Print nodes and diagnostics as JSON.")
def check(net: tuple[str, ...], as_json: bool) -> None:
    """Print every node's type, or the errors."""
    from brainc._listing import as_record, as_text

    if not as_json:
        click.echo(as_text(read_aloud(net)))
        return
    from contextlib import redirect_stdout

    try:
        with redirect_stdout(sys.stderr):  # the network may call Print
            findings = read(net)
    except Error as fault:
        click.echo(json.dumps(as_record(Findings([], fault.diagnostics)), indent=1))
        sys.exit(1)
    click.echo(json.dumps(as_record(findings), indent=1))


@main.command("compile")
@selecting
@click.option(
    "-o", "--output", "folder", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where to write."
)
@click.option(
    "--target",
    type=click.Choice(["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "gfx942"]),
    help="Also build the assembly and machine code of each kernel for this GPU, which need not be present.",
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
    findings = read_aloud(net)
    if findings.first is None:
        note("none of the config's commands has a network yet, so nothing is written")
        return
    from brainc._compile import jobs, write_compiled

    for job in jobs(findings, nodes, grad, folder, note):
        selection = selection_of(job.network, job.nodes, job.grad, precision or findings.precision)
        click.echo(write_compiled(selection, job.folder, target))


@main.command()
@selecting
@feeding
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help=".npz, .safetensors, .npy, .csv or .ctf.  [default: print]",
)
@backend_option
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
    selection = select(net, nodes, grad, precision)
    from brainc._run import run_network

    run_network(selection, output, report=report, note=note, **options)


@main.command()
@selecting
@feeding
@click.option(
    "--sequences", type=click.IntRange(min=1), default=64, show_default=True, help="Of random data, without --input."
)
@click.option("--length", type=click.IntRange(min=1), default=16, show_default=True, help="Their mean length.")
def bench(
    net: tuple[str, ...], nodes: tuple[str, ...], grad: str | None, precision: str | None, **options: Any
) -> None:
    """Report what each launch moves and needs; on a GPU, also time the plan beside the torch back end."""
    selection = select(net, nodes, grad, precision)
    from brainc._bench import bench_network

    click.echo(bench_network(selection, report=report, **options))


@main.command("exec")
@click.argument("config", nargs=-1, required=True, metavar="CONFIG [NAME=VALUE]...")
@backend_option
def exec_(config: tuple[str, ...], backend: str) -> None:
    """Run a config's commands: train, test, write and the others. Also: brainc configFile=CONFIG ..."""
    path, arguments = file_and_settings(config)
    from brainc.training.execute import execute

    execute(None if path is None else Path(path), arguments, backend)


@main.command()
@network_argument
@click.option("--values", is_flag=True, help="Print the parameters' values too.")
def dump(net: tuple[str, ...], values: bool) -> None:
    """Print every node with its inputs and options."""
    network = read_aloud(net, first_only=True).require_first()
    from brainc.training import inspection

    click.echo(inspection.dump(network, values).rstrip("\n"))


@main.command()
@network_argument
@click.option("-o", "--output", required=True, metavar="FILE", type=click.Path(path_type=Path), help="Where to write.")
def plot(net: tuple[str, ...], output: Path) -> None:
    """Draw the network's graph."""
    network = read_aloud(net, first_only=True).require_first()
    from brainc.training import inspection

    inspection.plot(network, output)


@main.command()
@network_argument
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    type=click.Path(path_type=Path),
    help=".bs for BrainScript and a parameter file, .onnx for ONNX; any other name gets brainc's format.",
)
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="An output.  [default: outputNodes]")
@params_option
def convert(net: tuple[str, ...], output: Path, nodes: tuple[str, ...], params: Path | None) -> None:
    """Write a model in another form."""
    from brainc import _convert
    from brainc.formats.models import is_model, read_model

    if len(net) == 1 and is_model(net[0]):  # with its groups as they are stored
        network = read_model(net[0])
        precision = network.precision
    else:
        findings = read_aloud(net, first_only=True)
        network, precision = findings.require_first(), findings.precision
    options: dict[str, Any] = {"sources": net[:1], "params": params, "nodes": nodes, "report": report}
    click.echo(printable(_convert.convert(network, precision, output, **options)))


@main.command()
@click.option("--stdio", is_flag=True, expose_value=False, help="Accepted because editors pass it; it changes nothing.")
def lsp() -> None:
    """Serve an editor, on standard input and output."""
    if find_spec("pygls") is None:
        raise error("the language server needs pygls", help="install the `lsp` extra: pip install 'brainc[lsp]'")
    from brainc.editor.server import serve

    serve()
