"""The arguments and options that several commands share, and how they become a network and a selection of it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from brainc.dsl.diagnostics.errors import Diagnostic, error
from brainc.dsl.diagnostics.render import printable, render, render_note
from brainc.dsl.network.findings import Findings
from brainc.formats.models.request import Pattern, Request, ResizableNetwork, Sizes

if TYPE_CHECKING:
    from brainc.driver.selection import Selection
    from brainc.dsl.network.graph import Network

F = TypeVar("F", bound=Callable[..., Any])
Shapes = dict[str, tuple[int, ...]]
SETTING = re.compile(r"(\[\s*)?\w+\s*[=\[]")  # CNTK also takes some in brackets, as in `[command=a:b]`
_DATA_FILES = (".csv", ".ctf", ".npy", ".npz", ".txt")


def report(diagnostic: Diagnostic) -> None:
    click.echo(render(diagnostic), err=True)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def _shapes(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> Shapes:
    if bad := [pair for pair in pairs if not re.fullmatch(r".+=[0-9]{1,12}(,[0-9]{1,12})*", pair)]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form INPUT=SIZE,SIZE,...")
    return {name: tuple(map(int, sizes.split(","))) for name, _, sizes in (pair.rpartition("=") for pair in pairs)}


def network_argument(command: F) -> F:
    shape_option = click.option(
        "--shape",
        "shapes",
        metavar="INPUT=SIZES",
        multiple=True,
        callback=_shapes,
        help="For a CNTK model with free dimensions: a sample's shape as an array, such as x=3,32,32.",
    )
    return click.argument("net", nargs=-1, required=True, metavar="NET [NAME=VALUE]...")(shape_option(command))


node_option = click.option(
    "--node", "nodes", metavar="NAME", multiple=True, help="An output; repeat it for several.  [default: outputNodes]"
)
params_option = click.option(
    "--params", metavar="FILE", type=click.Path(path_type=Path), help="Parameter values: .npz or .safetensors."
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "triton", "native", "torch"]),
    default="auto",
    show_default=True,
    help="Kernels for a GPU, kernels for the CPU, or torch's operators. auto is triton with a GPU, else native.",
)


def file_and_settings(net: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    path, arguments = (None, net) if SETTING.match(net[0]) and not os.path.exists(net[0]) else (net[0], net[1:])
    for argument in arguments:
        if argument.lower() == "configfile=":
            break  # the config's reader says what is wrong with it
        if not SETTING.match(argument) and not argument.isidentifier():
            is_data = Path(argument).suffix.lower() in _DATA_FILES
            hint = "data is given with --input FILE" if is_data else "a further config is configFile=FILE"
            raise click.UsageError(f"{argument!r} is not of the form NAME=VALUE; {hint}")
    return path, arguments


def request_for(
    shapes: Shapes,
    nodes: Sequence[str] = (),
    grad: str | None = None,
    data: Mapping[str, Any] | None = None,
    *,
    may_guess: bool = False,
) -> Request:
    """`data` has the options of `feeding`, if the command takes them."""

    def measure(name: str, pattern: Pattern) -> Sizes | None:
        from brainc.formats.models.sizes import sizes_in_data

        return sizes_in_data(data["inputs"], data["aliases"], name, pattern) if data else None

    return Request([*nodes, grad] if nodes and grad else nodes, shapes, measure, may_guess)


def read(net: tuple[str, ...], request: Request, *, first_only: bool = False) -> Findings:
    from brainc.formats.models.opening import open_networks
    from brainc.older.builders import builders

    return open_networks(*file_and_settings(net), first_only=first_only, builders=builders(), request=request)


def read_aloud(net: tuple[str, ...], request: Request, *, first_only: bool = False) -> Findings:
    findings = read(net, request, first_only=first_only)
    for warning in findings.warnings:
        report(warning)
    for remark in findings.notes:
        click.echo(render_note(*remark), err=True)
    if isinstance(network := findings.first, ResizableNetwork):
        for name, sizes in network.guessed.items():
            note(f"the input `{name}` has free dimensions, and is shown as {sizes}; choose others with --shape")
    return findings


def selecting(command: F) -> F:
    """The options that say what to compute."""
    for option in (
        click.option(
            "--precision",
            type=click.Choice(["float", "double", "half", "bfloat16"]),
            help="The type of values.  [default: a config's or a model's own, or float]",
        ),
        click.option(
            "--grad", metavar="NODE", help="Add grad.NAME, the gradient of NODE's sum, for inputs and parameters."
        ),
        node_option,
        network_argument,
    ):
        command = option(command)
    return command


def selection_of(
    network: Network, nodes: Sequence[str], grad: str | None, precision: str, *, required: bool = True
) -> Selection:
    """`required` says whether there must be something to compute."""
    from brainc.driver.selection import Selection, choose_outputs
    from brainc.lowering.ir.graph import PRECISIONS

    outputs = choose_outputs(network, nodes, "--node NAME", required=required and grad is None)
    return Selection(network, outputs, PRECISIONS[precision], None if grad is None else network.find(grad))


def select(
    net: tuple[str, ...],
    request: Request,
    nodes: tuple[str, ...],
    grad: str | None,
    precision: str | None,
    *,
    required: bool = True,
) -> Selection:
    findings = read_aloud(net, request, first_only=True)
    return selection_of(findings.require_first(), nodes, grad, precision or findings.precision, required=required)


def protect(output: Path, arguments: Sequence[str | Path]) -> None:
    """Refuses to write over a file that the arguments name, as FILE or as NAME=FILE."""
    for path in (path for argument in map(str, arguments) for path in (argument, argument.partition("=")[2])):
        with suppress(OSError, ValueError):  # a file that is not there is nothing to lose
            if path and output.samefile(os.path.expanduser(path)):
                raise error(f"the results would replace {path}, which this run reads", help="choose another --output")


def _aliases(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    if bad := [pair for pair, (name, _, stream) in zip(pairs, parts, strict=True) if not (name and stream)]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form INPUT=STREAM")
    return {name: stream for name, _, stream in parts}


def feeding(command: F) -> F:
    """The options that say what to compute it from."""
    for option in (
        click.option("--tune", is_flag=True, help="On a GPU, search for each kernel's best launch shape and keep it."),
        click.option(
            "--alias",
            "aliases",
            metavar="INPUT=STREAM",
            multiple=True,
            callback=_aliases,
            help="The name that an input has in the data.",
        ),
        params_option,
        click.option(
            "--input",
            "inputs",
            metavar="DATA",
            multiple=True,
            help="The data: an .npz, a CNTK text file, or NAME=FILE (.npy, .csv, .scp, .ark). Repeat it for several.",
        ),
    ):
        command = option(command)
    return command
