"""Nodes and their values in the text format of CNTK's `dumpNode`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from brainc.driver.parameters import own_value
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.network.graph import Node
from brainc.formats.dot import shape_text
from brainc.lowering.ir.graph import PRECISIONS

_RULE = "#" * 68
_PIECE = 2**14  # values that are turned into text at once


def dumped(nodes: Iterable[Node], precision: str, values: bool, metadata: bool) -> Iterator[str]:
    """In short pieces, and with one parameter in memory at a time."""
    number = " %.17g" if precision == "double" else " %.9g"
    for node in sorted(nodes, key=lambda node: node.name.lower()):
        if metadata:
            inputs = f"({','.join(x.name for x in node.inputs)})" if node.inputs else ""
            yield "\n" + printable(f"{node.name}={node.op.name}{inputs}{_details(node)}")
        if values and has_values(node):
            if metadata:
                yield "\n"
            for row in _value_matrix(node, precision):
                for piece in np.split(row, range(_PIECE, len(row), _PIECE)):
                    yield number * len(piece) % tuple(piece.tolist())
                yield "\n"
            if metadata:
                yield _RULE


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


def has_values(node: Node) -> bool:
    return node.op.name == "LearnableParameter" or "values" in node.attrs


def _value_matrix(node: Node, precision: str) -> np.ndarray:
    """A row for each position on the parameter's first axis."""
    return own_value(node, PRECISIONS[precision]).reshape(_matrix_shape(node)[::-1]).T
