"""The actions that need no data: `dumpNode`, `plot` and `edit`. They import neither torch nor Triton."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.keys import precision_of_weights
from brainc.dsl.diagnostics.errors import Diagnostic, error, suggest
from brainc.dsl.diagnostics.render import printable, render
from brainc.dsl.network.graph import Network, Node
from brainc.formats.atomic import write_atomically
from brainc.formats.dot import draw, to_dot
from brainc.formats.models.opening import write_model
from brainc.training.actions.dumping import dumped
from brainc.training.locking import holding

_ALL_NODES = "__AllNodes__"


def dump_node(config: Config, command: Command, backend: str) -> None:
    block, network = command.block, config.network(command)
    values, metadata = block.get("printValues", True), block.get("printMetadata", True)
    if not values and not metadata:
        raise error("`printValues` and `printMetadata` are both false, so there is nothing to write", block.span)
    path = _result_path(block, "outputFile", f".{block.get('nodeName', _ALL_NODES)}.txt")
    _write(path, dumped(_chosen(config, block, network), network.precision, values, metadata))


def plot_model(config: Config, command: Command, backend: str) -> None:
    """`renderCmd` is never run: a config is data. At most its `-T` is read, to choose what Graphviz draws."""
    block, network = command.block, config.network(command)
    path, text = _result_path(block, "outputDotFile", ".dot"), to_dot(network)
    _write(path, [text])
    _log(f"Created network description in dot format: {path}")
    if setting := block.get("renderCmd") and block.find("renderCmd"):
        help = "Graphviz's `dot` draws `outputFile`, in the format that `-T` or the extension names"
        _warn(config, Diagnostic("`renderCmd` is not run", setting.key_span, help=help, severity="warning"))
    if block.get("outputFile"):
        picture = _result_path(block, "outputFile", "")
        option = re.search(r"\s-T\s*(\w+)", block.get("renderCmd", ""))
        write_atomically(picture, draw(text, option[1] if option else Path(picture).suffix.lower()[1:]))
    _log("Done.")


def edit(config: Config, command: Command, backend: str) -> None:
    block = command.block
    path = block.get("outputModelPath")
    if path and block.get("makeMode", True) and os.path.exists(path):
        _log(f"'{path}' exists, skipping. Specify makeMode=false to force executing the action.")
        return
    network = config.network(command)
    for warning in network.warnings:
        _warn(config, warning)
    with holding(block.require("outputModelPath")):
        write_model(path, network, {}, precision_of_weights(config.top))
    _log(f"\nModel with {len(network.nodes)} nodes saved as '{path}'.")


def _log(line: str) -> None:
    print("\n".join(map(printable, line.split("\n"))), file=sys.stderr)


def show(text: str) -> None:
    """On standard output, whose encoding may lack some of the characters."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def _warn(config: Config, diagnostic: Diagnostic) -> None:
    print(render(config.explain(diagnostic)), file=sys.stderr)


def _result_path(block: Block, key: str, ending: str) -> str:
    model: str = block.require("modelPath")
    path: str = block.get(key) or model + ending
    if os.path.exists(path) and os.path.exists(model) and os.path.samefile(path, model):
        raise error(f"`{key}` would replace the model {model}", block.span, help="choose another name")
    return path


def _write(path: str, pieces: Iterable[str]) -> None:
    if path == "-":
        for piece in pieces:
            show(piece)
    else:
        write_atomically(path, (piece.encode() for piece in pieces))


def _chosen(config: Config, block: Block, network: Network) -> list[Node]:
    if setting := block.get("nodeNameRegex") and block.find("nodeNameRegex"):
        try:
            pattern = re.compile(setting.text)
        except (re.error, OverflowError, RecursionError) as cause:
            raise setting.error(f"`nodeNameRegex` is not a regular expression: {cause}") from None
        nodes = [node for node in network.nodes if pattern.fullmatch(node.name)]
        _log(f"DumpNodeInfo: {len(nodes)} nodes matching RegEx({setting.text}): ")
        _log("\n".join(f"\t{node.name}" for node in nodes))
        return nodes
    name = block.get("nodeName", _ALL_NODES)
    known = network.meant_by([name])
    if name in known:
        return [known[name]]
    if name != _ALL_NODES and (setting := block.find("nodeName")):
        message = f"the network has no node `{name[:100]}`, so all nodes are written"
        _warn(config, Diagnostic(message, setting.span, help=suggest(name[:100], known), severity="warning"))
    return network.nodes
