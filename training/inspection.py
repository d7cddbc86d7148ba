"""The actions that need no data: `dumpNode`, `plot` and `edit`. They import neither torch nor Triton."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.config import Command, Config
from brainc.dsl.diagnostics import Diagnostic, Error, error, suggest
from brainc.dsl.graph import Network, Node
from brainc.dsl.render import printable, render
from brainc.formats.atomic import write_atomically
from brainc.formats.dot import PICTURES, draw, shape_text, to_dot
from brainc.formats.initial import initial_value
from brainc.formats.models import write_model

_ALL_NODES = "__AllNodes__"
_RULE = "#" * 68


def dump(network: Network, values: bool) -> str:
    """Every node in CNTK's `dumpNode` format."""
    return _dumped(network.nodes, network.precision, values, metadata=True).lstrip("\n") + "\n"


def plot(network: Network, path: Path) -> None:
    """A picture if the extension names a kind that Graphviz draws, else Graphviz's text."""
    kind, text = path.suffix.lower()[1:], to_dot(network).encode()
    write_atomically(path, draw(text, kind) if kind in PICTURES else text)


def dump_node(config: Config, command: Command, backend: str) -> None:
    block, network = command.block, config.network(command)
    values, metadata = block.get("printValues", True), block.get("printMetadata", True)
    if not values and not metadata:
        raise error("`printValues` and `printMetadata` are both false, so there is nothing to write", block.span)
    path = _result_path(block, "outputFile", f".{block.get('nodeName', _ALL_NODES)}.txt")
    _write(path, _dumped(_chosen(config, block, network), network.precision, values, metadata))


def plot_model(config: Config, command: Command, backend: str) -> None:
    """`renderCmd` is never run: a config is data. At most its `-T` is read, to choose what Graphviz draws."""
    block, network = command.block, config.network(command)
    path, text = _result_path(block, "outputDotFile", ".dot"), to_dot(network)
    _write(path, text)
    log(f"Created network description in dot format: {path}")
    if setting := block.get("renderCmd") and block.find("renderCmd"):
        help = "Graphviz's `dot` draws `outputFile`, in the format that `-T` or the extension names"
        warn(config, Diagnostic("`renderCmd` is not run", setting.key_span, help=help, severity="warning"))
    if block.get("outputFile"):
        picture = _result_path(block, "outputFile", "")
        option = re.search(r"\s-T\s*(\w+)", block.get("renderCmd", ""))
        write_atomically(picture, draw(text.encode(), option[1] if option else Path(picture).suffix.lower()[1:]))
    log("Done.")


def edit(config: Config, command: Command, backend: str) -> None:
    block = command.block
    path = block.get("outputModelPath")
    if path and block.get("makeMode", True) and os.path.exists(path):
        log(f"'{path}' exists, skipping. Specify makeMode=false to force executing the action.")
        return
    network = config.network(command)
    for warning in network.warnings:
        warn(config, warning)
    write_model(block.require("outputModelPath"), network, {}, config.top.get("precision", "float"))
    log(f"\nModel with {len(network.nodes)} nodes saved as '{path}'.")


def log(line: str) -> None:
    print("\n".join(map(printable, line.split("\n"))), file=sys.stderr)


def show(text: str) -> None:
    """On standard output, whose encoding may lack some of the characters."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def warn(config: Config, diagnostic: Diagnostic) -> None:
    print(render(config.explain(diagnostic)), file=sys.stderr)


def _result_path(block: Block, key: str, ending: str) -> str:
    model: str = block.require("modelPath")
    path: str = block.get(key) or model + ending
    if os.path.exists(path) and os.path.exists(model) and os.path.samefile(path, model):
        raise error(f"`{key}` would replace the model {model}", block.span, help="choose another name")
    return path


def _write(path: str, text: str) -> None:
    if path == "-":
        show(text)
    else:
        write_atomically(path, text.encode())


def _chosen(config: Config, block: Block, network: Network) -> list[Node]:
    if setting := block.get("nodeNameRegex") and block.find("nodeNameRegex"):
        try:
            pattern = re.compile(setting.text)
        except (re.error, OverflowError, RecursionError) as cause:
            raise setting.error(f"`nodeNameRegex` is not a regular expression: {cause}") from None
        nodes = [node for node in network.nodes if pattern.fullmatch(node.name)]
        log(f"DumpNodeInfo: {len(nodes)} nodes matching RegEx({setting.text}): ")
        log("\n".join(f"\t{node.name}" for node in nodes))
        return nodes
    name, known = block.get("nodeName", _ALL_NODES), network.aliases | network.by_name
    if name in known:
        return [known[name]]
    if name != _ALL_NODES and (setting := block.find("nodeName")):
        message = f"the network has no node `{name[:100]}`, so all nodes are written"
        warn(config, Diagnostic(message, setting.span, help=suggest(name[:100], known), severity="warning"))
    return network.nodes


def _dumped(nodes: Iterable[Node], precision: str, values: bool, metadata: bool) -> str:
    ordered = sorted(nodes, key=lambda node: node.name.lower())
    return "".join(part for node in ordered for part in _entry(node, precision, values, metadata))


def _entry(node: Node, precision: str, values: bool, metadata: bool) -> Iterator[str]:
    is_parameter = node.op.name == "LearnableParameter"
    if metadata:
        inputs = f"({','.join(x.name for x in node.inputs)})" if node.inputs else ""
        yield f"\n{node.name}={node.op.name}{inputs}{_details(node)}"
    if values and (is_parameter or "values" in node.attrs):
        number = " %.17g" if precision == "double" else " %.9g"
        matrix = _value(node, np.dtype(np.float64 if precision == "double" else np.float32))
        yield "\n" * metadata
        yield from (number * len(row) % tuple(row.tolist()) + "\n" for row in matrix)
        yield _RULE * metadata


def _details(node: Node) -> str:
    if node.op.name == "LearnableParameter":
        rate, (rows, columns) = node.attrs.get("learningRateMultiplier", 0), _matrix_shape(node)
        return f" [{rows},{columns}]   learningRateMultiplier={rate:f}  NeedsGradient={str(rate > 0).lower()} "
    if node.op.name in ("Mean", "InvStdDev"):
        return f" [{shape_text(node)}]   HasComputed={str('values' in node.attrs).lower()} "
    return f" [ {shape_text(node)} ] " if node.op.name in ("InputValue", "SparseInputValue") else ""


def _matrix_shape(node: Node) -> tuple[int, int]:
    rows = node.type.shape[0] if node.type.shape else 1
    return rows, node.type.size // max(rows, 1)


def _value(node: Node, dtype: np.dtype) -> np.ndarray:
    try:
        return initial_value(node.type.shape, node.attrs, dtype).reshape(_matrix_shape(node)[::-1]).T
    except Error as fault:
        raise Error(*(replace(d, span=d.span or node.span) for d in fault.diagnostics)) from None
