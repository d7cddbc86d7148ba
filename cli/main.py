"""The `brainc` command. Each subcommand imports what it needs when it runs, so that `check` starts quickly."""

from __future__ import annotations

import json
import os
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO, cast

import click

from brainc.cli.arguments import (
    SETTING,
    Shapes,
    backend_option,
    feeding,
    file_and_settings,
    network_argument,
    node_option,
    note,
    params_option,
    protect,
    read,
    read_aloud,
    report,
    request_for,
    select,
    selecting,
    selection_of,
)
from brainc.dsl.diagnostics.errors import Error, error
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.network.findings import Findings
from brainc.formats.outputs.streams import ReportingStream

_NET = "NET is a .bs, .ndl or .mel file, a saved model, or a .cntk config. NAME=VALUE sets a top-level name or key."
_LESS_MEMORY = {  # by command
    "run": "try a smaller --minibatch-size",
    "bench": "try fewer --sequences, a shorter --length or less data",
    "exec": "try a smaller `minibatchSize`",
}


class _Commands(click.Group):
    """Turns faults into messages and exit status 1, and takes CNTK's spelling of a command."""

    def main(self, *args: Any, **options: Any) -> Any:
        output = sys.stdout and ReportingStream(sys.stdout, "standard output")  # there is none if it was closed
        try:
            with redirect_stdout(cast(TextIO, output)):
                try:
                    return super().main(*args, **options)
                finally:
                    if output and not output.closed:
                        output.flush()
        except Error as fault:
            click.echo(str(fault), err=True)
        except BrokenPipeError:
            pass
        sys.exit(1)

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
            help = _LESS_MEMORY.get(ctx.invoked_subcommand or "", "")
            click.echo(str(error("there is not enough memory", help=help)), err=True)
        ctx.exit(1)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] in ("train", "test", "eval"):
            ctx.fail(f"No such command {args[0]!r}. A config says what to do: brainc exec CONFIG")
        if args[0] not in self.commands and not SETTING.match(args[0]) and os.path.isfile(args[0]):
            command = "exec" if args[0].lower().endswith((".cntk", ".config")) else "check"
            ctx.fail(f"{args[0]!r} is a file, and a command must come first, as in: brainc {command} FILE")
        return super().resolve_command(ctx, ["exec", *args] if SETTING.match(args[0]) else args)  # CNTK's spelling


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}, epilog=_NET
)
@click.version_option(package_name="brainc")
def main() -> None:
    """Check, compile, run and train BrainScript networks.

    Start with `brainc check NET`. `brainc COMMAND --help` describes a command.
    """


@main.command(epilog=_NET)
@network_argument
@click.option("--json", "as_json", is_flag=True, help="Print nodes and diagnostics as JSON.")
def check(net: tuple[str, ...], shapes: Shapes, as_json: bool) -> None:
    """Print every node's type, or the errors."""
    from brainc.cli.listing import as_record, as_text

    request = request_for(shapes, may_guess=True)
    if not as_json:
        click.echo(as_text(read_aloud(net, request)))
        return
    try:
        with redirect_stdout(sys.stderr):  # the network may call Print
            findings = read(net, request)
    except Error as fault:
        click.echo(json.dumps(as_record(Findings([], fault.diagnostics)), indent=1))
        sys.exit(1)
    click.echo(json.dumps(as_record(findings), indent=1))


@main.command("compile", epilog=_NET)
@selecting
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder to write to.",
)
@click.option(
    "--target",
    type=click.Choice(["cpu", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "gfx942"]),
    help="Also build the assembly of each kernel: for a GPU, which need not be present, or for this machine's CPU.",
)
@click.option("--explain", is_flag=True, help="Print the primitives after each pass, and the reasons for each launch.")
def compile_(
    net: tuple[str, ...],
    shapes: Shapes,
    nodes: tuple[str, ...],
    grad: str | None,
    precision: str | None,
    folder: Path,
    target: str | None,
    explain: bool,
) -> None:
    """Write the generated kernels and their plan.

    DIR gets plan.json, and kernels.py or, for the CPU, kernels.txt. No GPU is needed.
    """
    findings = read_aloud(net, request_for(shapes, nodes, grad))
    if findings.first is None:
        note("none of the config's commands has a network yet, so nothing is written")
        return
    from brainc.cli.compile import jobs, write_compiled

    for job in jobs(findings, nodes, grad, folder, note):
        selection = selection_of(job.network, job.nodes, job.grad, precision or findings.precision)
        click.echo(write_compiled(selection, job.folder, target, explain=explain))


@main.command(epilog=_NET)
@selecting
@feeding
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where the results go: .npz, .safetensors, .npy, .csv or .ctf.  [default: print their start]",
)
@backend_option
@click.option(
    "--minibatch-size",
    metavar="SAMPLES",
    type=click.IntRange(min=1),
    help="How much to compute at once. Results do not depend on it.  [default: by the size of the values]",
)
@click.option("--check-nan", is_flag=True, help="Stop with an error that names the first node to make a NaN.")
def run(
    net: tuple[str, ...],
    shapes: Shapes,
    nodes: tuple[str, ...],
    grad: str | None,
    precision: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Compute a network's outputs for some data."""
    if output:
        protect(output, [*net, *options["inputs"], options["params"] or ""])
    selection = select(net, request_for(shapes, nodes, grad, options), nodes, grad, precision)
    from brainc.cli.run.command import run_network

    run_network(selection, output, report=report, note=note, **options)


@main.command(epilog=_NET)
@selecting
@feeding
@click.option(
    "--sequences",
    metavar="N",
    type=click.IntRange(min=1),
    default=64,
    show_default=True,
    help="How many random sequences to use, without --input.",
)
@click.option(
    "--length", metavar="N", type=click.IntRange(min=1), default=16, show_default=True, help="Their mean length."
)
@click.option(
    "--backend",
    type=click.Choice(["auto", "triton", "native"]),
    default="auto",
    show_default=True,
    help="Whose kernels to show. auto is triton where there is a GPU, and else native.",
)
def bench(
    net: tuple[str, ...],
    shapes: Shapes,
    nodes: tuple[str, ...],
    grad: str | None,
    precision: str | None,
    **options: Any,
) -> None:
    """Show each kernel's time, bytes and source lines.

    The whole plan is timed too, beside the torch back end. Without a GPU, --backend triton shows the kernels for an
    H100, with the times of Triton's interpreter, which are no guide to a GPU's.
    """
    selection = select(net, request_for(shapes, nodes, grad, options), nodes, grad, precision)
    from brainc.cli.bench.command import bench_network

    click.echo(bench_network(selection, report=report, **options))


@main.command("exec")
@click.argument("config", nargs=-1, required=True, metavar="CONFIG [NAME=VALUE]...")
@backend_option
def exec_(config: tuple[str, ...], backend: str) -> None:
    """Run a config's commands, such as train and test.

    CONFIG is a .cntk file, and each NAME=VALUE sets one of its keys. CNTK's spelling works too:

    \b
      brainc configFile=CONFIG [NAME=VALUE]...
    """
    path, arguments = file_and_settings(config)
    from brainc.older.running import EXTENSIONS
    from brainc.training.execute import execute

    execute(None if path is None else Path(path), arguments, backend, EXTENSIONS)


@main.command(epilog=_NET)
@network_argument
@click.option("--values", is_flag=True, help="Also print every value of every parameter.")
def dump(net: tuple[str, ...], shapes: Shapes, values: bool) -> None:
    """Print the nodes, and the size of each parameter."""
    findings = read_aloud(net, request_for(shapes, may_guess=True), first_only=True)
    from brainc.cli.dump import dump_network
    from brainc.training.actions.inspection import show

    for piece in dump_network(findings.require_first(), findings.precision, values=values):
        show(piece)


@main.command(epilog=_NET)
@selecting
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help=".svg, .png or .pdf for a picture, which needs Graphviz; .dot for Graphviz's text.",
)
def plot(
    net: tuple[str, ...], shapes: Shapes, nodes: tuple[str, ...], grad: str | None, precision: str | None, output: Path
) -> None:
    """Draw the graph, with its loops and kernels.

    With --node, only what those nodes need is drawn.
    """
    protect(output, net)
    selection = select(net, request_for(shapes, nodes, grad, may_guess=True), nodes, grad, precision, required=False)
    from brainc.cli.plot.command import plot_network

    title = Path(net[0].removeprefix("configFile=")).name
    plot_network(selection, output, title=title, whole=not nodes, report=report, note=note)


@main.command(epilog=_NET)
@network_argument
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    type=click.Path(path_type=Path),
    help=".bs for BrainScript and a parameter file, .onnx for ONNX; any other name gets brainc's format.",
)
@node_option
@params_option
def convert(net: tuple[str, ...], shapes: Shapes, output: Path, nodes: tuple[str, ...], params: Path | None) -> None:
    """Write a network as a model, BrainScript or ONNX."""
    from brainc.cli.convert import convert as write_as
    from brainc.formats.models.opening import is_model, read_model

    if len(net) == 1 and is_model(net[0]):  # with its groups as they are stored
        network = read_model(net[0], request_for(shapes, nodes))
        for warning in network.warnings:
            report(warning)
        precision = network.precision
    else:
        findings = read_aloud(net, request_for(shapes), first_only=True)
        network, precision = findings.require_first(), findings.precision
    options: dict[str, Any] = {"sources": net[:1], "params": params, "nodes": nodes, "report": report}
    click.echo(printable(write_as(network, precision, output, **options)))


@main.command()
@click.option("--stdio", is_flag=True, expose_value=False, help="Accepted because editors pass it; it changes nothing.")
def lsp() -> None:
    """Start the language server for an editor.

    It talks on standard input and output, and needs the `lsp` extra.
    """
    if find_spec("pygls") is None:
        raise error("the language server needs pygls", help="install the `lsp` extra: pip install 'brainc[lsp]'")
    from brainc.editor.server import serve

    serve()
