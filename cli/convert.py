"""`brainc convert`: a network with its values, as a model, as BrainScript with a parameter file, or as ONNX."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from brainc.driver.parameters import stored_parameters
from brainc.dsl.diagnostics.errors import Diagnostic, Span, error
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.export.writing import write_script
from brainc.dsl.network.graph import Network
from brainc.formats.atomic import destination, write_atomically
from brainc.formats.files import listing
from brainc.formats.models.opening import write_model
from brainc.formats.models.own import stored_values
from brainc.lowering.ir.graph import PRECISIONS
from brainc.older.ndl.builder import DescribedNetwork
from brainc.older.ndl.converting import write_described

_TEXTS = (".cntk", ".config", ".csv", ".ctf", ".json", ".mel", ".ndl", ".txt")
_NO_MODELS = (*_TEXTS, ".npy", ".npz", ".pb", ".pt", ".pth")


def convert(
    network: Network,
    precision: str,
    output: Path,
    *,
    sources: Sequence[str],
    params: Path | None,
    nodes: Sequence[str],
    report: Callable[[Diagnostic], None],
) -> str:
    """Gives a summary. `sources` are the files that the network was read from."""
    suffix, beside = output.suffix.lower(), output.parent / f"{output.stem}.params.safetensors"
    if suffix in _NO_MODELS:
        help = "use .bs for BrainScript, .onnx for ONNX, or a name such as NAME.model for brainc's format"
        raise error(f"a model cannot be written as `{suffix}`", Span(str(output)), help=help)
    read = {os.path.realpath(path) for path in [*sources, *([str(params)] if params else [])]}
    for path in map(str, [output, beside] if suffix == ".bs" else [output]):
        if destination(path) in read:
            raise error(f"writing {path} would replace a file that is read", Span(path), help="choose another name")
    if nodes:
        network = replace(network, groups=network.groups | {"output": list(dict.fromkeys(map(network.find, nodes)))})
    values = stored_parameters(network, params, PRECISIONS[precision], report) if params else {}
    if suffix == ".bs":
        return _as_script(network, stored_values(network, values, precision), precision, output, beside, report)
    if suffix != ".onnx":
        write_model(output, network, values, precision)
        return f"wrote {output}, in brainc's format"
    from brainc.formats.onnx.export import write_onnx

    groups = network.groups
    chosen = groups["output"] or [*groups["criterion"], *groups["evaluation"]]
    outputs = {name: network.find(name) for name in nodes} or {node.name: node for node in chosen}
    if not outputs:
        raise error("the network names no outputs", help="choose with --node NAME")
    write_onnx(output, network, values, outputs)
    return f"wrote {output}"


def _as_script(
    network: Network,
    values: Mapping[str, np.ndarray],
    precision: str,
    output: Path,
    beside: Path,
    report: Callable[[Diagnostic], None],
) -> str:
    text, names = (
        write_described(network, values) if isinstance(network, DescribedNetwork) else write_script(network, values)
    )
    values = {name: x for name, x in values.items() if network.by_name[name] in names}
    seen = {node for node in network.nodes if not node.inputs and node.type.axis}.union(network.groups["output"])
    if renamed := [node for node in network.nodes if node in seen and names.get(node, node.name) != node.name]:
        old, new = listing(node.name for node in renamed), listing(names[node] for node in renamed)
        report(Diagnostic(f"BrainScript cannot keep {old}, and has {new} instead", severity="warning"))
    flags = f"--params {printable(beside.name)}"
    if precision != "float":
        flags += f" --precision {precision}"
    header = (
        f"# The parameters' values are in a file of their own:\n#   brainc run {printable(output.name)} {flags} ...\n\n"
    )
    write_atomically(beside, safetensors.numpy.save({names[network.by_name[name]]: x for name, x in values.items()}))
    write_atomically(output, (header + text).encode())
    return f"wrote {output} and {beside}"
