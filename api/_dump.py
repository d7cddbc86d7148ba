"""`brainc dump`: a network's nodes, its parameters' sizes and their values, for a person."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from brainc._listing import show_type, table
from brainc.dsl.graph import Network, Node
from brainc.dsl.render import printable
from brainc.dsl.types import show_shape
from brainc.lowering.lower import PARAMETER, STATISTICS
from brainc.training.dumping import has_values, row_pieces, value_matrix
from brainc.training.selection import is_learnable

MOST_ALIGNED = 10_000  # values; padding more would only lengthen lines that nobody reads in columns
_LONGEST_OPTION = 40


def dump_network(network: Network, precision: str, *, values: bool) -> Iterator[str]:
    """The text in pieces, so that only one parameter's values are in memory, and none of them whole as text."""
    stored = [node for node in network.nodes if node.op.name in (PARAMETER, *STATISTICS) and not _is_literal(node)]
    nodes = [(node.name, show_type(node.type), _definition(node)) for node in network.nodes if not _is_literal(node)]
    yield table([("node", "type", "definition"), *nodes]) + "\n\n"
    if stored:
        rows = [(node.name, show_shape(node.type.shape), node.type.size, _kind(node)) for node in stored]
        yield table([("parameter", "shape", "values", "kind"), *rows]) + "\n\n"
    yield _summary(network, stored) + "\n"
    for node in filter(has_values, stored if values else ()):
        yield from _values(node, precision)


def _is_literal(node: Node) -> bool:
    """A number in an expression, which is shown where it is used."""
    return bool(node.options.get("literal")) and not node.top_level


def _definition(node: Node) -> str:
    """With the options that differ from their defaults. The type and the second table say all about a source."""
    operands = [x.describe() if _is_literal(x) else x.name for x in node.inputs]
    defaults = {key: field.default for key, field in node.op.fields.items()}
    texts = {key: _option(value) for key, value in node.options.items() if node.inputs and key != "shape"}
    options = [f"{key}={text}" for key, text in texts.items() if text and text != _option(defaults.get(key))]
    return node.op.name + f" ({', '.join([*operands, *options])})" * bool(operands or options)


def _option(value: object) -> str:
    """In BrainScript's spelling; empty for one that is not set, or too long to read."""
    if isinstance(value, list | tuple):
        text = f"({':'.join(map(_option, value))})" if 0 < len(value) <= _LONGEST_OPTION else ""
    elif isinstance(value, bool):
        text = str(value).lower()
    else:
        text = f"{value:g}" if isinstance(value, float) else str(value) if isinstance(value, int | str) else ""
    return text if len(text) <= _LONGEST_OPTION else ""


def _kind(node: Node) -> str:
    if node.op.name in STATISTICS:
        return "statistic, " + ("stored values" if has_values(node) else "not computed yet")
    init, rate = node.attrs["init"], node.attrs["learningRateMultiplier"]
    start = f"all {node.attrs['value']:g}" if init == "fixedValue" else f"init={init}"
    role = "constant" if not rate else "learnable" if rate == 1 else f"learnable at {rate:g} times the rate"
    return f"{role}, {'stored values' if init == 'values' else start}"


def _summary(network: Network, stored: list[Node]) -> str:
    learnable = sum(node.type.size for node in stored if is_learnable(node))
    parts = [f"{len(network.nodes):,} nodes", f"{network.learnable_count:,} learnable values"]
    if unread := learnable - network.learnable_count:
        parts.append(f"{unread:,} more that nothing reads")
    if others := sum(node.type.size for node in stored) - learnable:
        parts.append(f"{others:,} in constants and statistics")
    return ", ".join(parts)


def _values(node: Node, precision: str) -> Iterator[str]:
    """Each number has the fewest digits that read back exactly."""
    matrix = value_matrix(node, precision)
    matrix = matrix.T if len(node.type.shape) == 1 else matrix
    low, high = matrix.min(), matrix.max()
    extent = "with NaN" if np.isnan(low) else f"all {low:g}" if low == high else f"from {low:g} to {high:g}"
    yield f"\n{printable(node.name)} {show_shape(node.type.shape)}, {extent}\n"
    width = max(map(len, matrix.astype(str).flat)) if matrix.size <= MOST_ALIGNED else 0
    for piece, ending in row_pieces(matrix):
        yield "".join(f"  {word:>{width}}" for word in piece.astype(str).tolist()) + ending
