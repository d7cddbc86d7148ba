"""The action `SVD`: a saved model with some of its matrices as products of two thinner ones."""

from __future__ import annotations

import math
import re

import numpy as np

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.config import Command, Config
from brainc.dsl.config.keys import precision_of_weights
from brainc.dsl.config.kinds import real
from brainc.dsl.diagnostics.errors import Span, error
from brainc.dsl.export.rebuilding import NodeRecord, rebuild, record_of
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.ops.base import is_parameter
from brainc.formats.models.opening import write_model
from brainc.older.readers.streams import columns_of
from brainc.training.locking import holding
from brainc.training.log import Log

Records = dict[str, NodeRecord]  # by name


def decompose(config: Config, command: Command, backend: str) -> None:
    block, log = command.block, Log()
    path, patterns, network = block.require("outputModelPath"), _patterns(block), config.network(command)
    records = {node.name: record_of(node)._replace(values=node.attrs.get("values")) for node in network.nodes}
    matrices = [node for node in network.nodes if _is_matrix(node)]
    for pattern, ratio, span in patterns:
        if not (chosen := [node for node in matrices if pattern.fullmatch(node.name)]):
            help = "a pattern must match the whole name of a parameter with two axes, as `W.*` does"
            log.warn(f"`{pattern.pattern[:100]}` matches no matrix that is still whole", span, help=help)
        for node in chosen:
            left, right = _factors(node, ratio, block.get("alignedSize", 8))
            (rows, rank), columns = left.shape, right.shape[1]
            log.line(
                f"Performing SVD for a {rows:5}-by-{columns:<5} matrix (node name: {node.name:20}) --- keep "
                f"{100 * ratio:4.1f}% energy ===> keep {rank:5} svd values "
                f"(reduce to {100 * (rows + columns) * rank / (rows * columns):4.1f}% parameters)"
            )
            _replace(records, network, node, left, right)
            matrices.remove(node)
    groups = {group: [node.name for node in nodes] for group, nodes in network.groups.items()}
    aliases = {alias: node.name for alias, node in network.aliases.items() if node.name in records}
    with holding(path):
        result = rebuild(block.get("modelPath"), records.values(), groups=groups, aliases=aliases)
        write_model(path, result, {}, precision_of_weights(config.top))


def _patterns(block: Block) -> list[tuple[re.Pattern[str], float, Span]]:
    """Each with its ratio and its place. As in CNTK, they take their turns in sorted order."""
    if text := block.get("nodeNameRegex"):
        written = {text: (block.get("keepRatio", 0.4), block.span_of("nodeNameRegex"))}
    elif path := block.get("SVDConfig"):
        written = {}
        for line in columns_of(path, 2, "a line has a pattern of names and the ratio to keep, as in `W.* 0.4`"):
            if (ratio := real(0).convert(line.words[1])) is None:
                raise error("the ratio to keep must be a number of at least 0", line.span(1))
            written[line.words[0]] = ratio, line.span()
    else:
        raise error(f"{block.title} needs `nodeNameRegex` or `SVDConfig`", block.span, help="they choose the matrices")
    patterns = []
    for text, (ratio, span) in sorted(written.items()):
        try:
            patterns.append((re.compile(text), ratio, span))
        except (re.error, OverflowError, RecursionError) as cause:
            raise error(f"this is not a regular expression: {cause}", span) from None
    return patterns


def _is_matrix(node: Node) -> bool:
    shape = node.type.shape
    return (
        is_parameter(node)
        and "values" in node.attrs
        and min(shape[0], math.prod(shape[1:])) > 1
        and all(size == 1 for size in shape[2:])
    )


def _factors(node: Node, ratio: float, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """They keep the largest singular values, up to that share of their plain sum."""
    matrix = np.asarray(node.attrs["values"], np.float64).reshape(-1, node.type.shape[0]).T
    if not np.isfinite(matrix).all():
        raise error(f"`{node.name}` holds values that are not finite, so it cannot be decomposed", node.span)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    needed = int(np.searchsorted(np.cumsum(values), min(ratio, 1.0) * values.sum(), "right")) + 1
    roots = np.sqrt(values[: min(math.ceil(needed / multiple) * multiple, len(values))])
    return left[:, : len(roots)] * roots, roots[:, None] * right[: len(roots)]


def _replace(records: Records, network: Network, matrix: Node, left: np.ndarray, right: np.ndarray) -> None:
    """`W * x` becomes `W_U * (W_V * x)`, and any other use of the matrix gets `W_U * W_V`.

    A product's result keeps its name, so that what refers to it still means the same.
    """

    def add(ending: str, operation: str, options: dict, *inputs: str, values: object = None) -> str:
        name = matrix.name + ending
        while name in records or name in network.aliases:
            name += "_"
        records[name] = NodeRecord(name, operation, options, inputs, values=values)
        return name

    options = dict(records.pop(matrix.name).options)
    first = add("_U", matrix.op.name, options | {"shape": left.shape}, values=left.T.ravel())
    shape = (len(right), *matrix.type.shape[1:])
    second = add("_V", matrix.op.name, options | {"shape": shape}, values=right.T.ravel())
    for user in [record for record in records.values() if matrix.name in record.inputs]:
        if user.operation == "Times" and user.inputs[0] == matrix.name and user.options["outputRank"] == 1:
            thin = add("_SVD", "Times", dict(user.options), second, user.inputs[1])
            records[user.name] = user._replace(inputs=(first, thin))
    is_listed = any(matrix in nodes for nodes in network.groups.values())
    if is_listed or any(matrix.name in record.inputs for record in records.values()):
        records[matrix.name] = NodeRecord(matrix.name, "Times", inputs=(first, second))
