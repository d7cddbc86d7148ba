"""Whether criteria that are computed on parts of a minibatch add up to those of the whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from brainc.dsl.network.graph import Network, Node
from brainc.lowering.lower import STATISTICS, needed_nodes

_LINEAR_IN_ALL = ("Plus", "Minus", "Negate", "Pass", "Reshape", "Slice", "RowStack", "SumElements", "StopGradient")
_LINEAR_IN_ONE = ("ElementTimes", "Times", "TransposeTimes")
_SUMS = ("CrossEntropyWithSoftmax", "CrossEntropy", "ClassificationError", "SquareError", "MatrixL1Reg", "SumElements")


class Additivity(NamedTuple):
    obstacle: Node | None  # the first node that needs the whole minibatch
    has_constant: bool  # whether a term, such as a penalty on weights, would count once for every part


def _sums(node: Node) -> bool:
    """Whether it adds up something over the samples."""
    if node.op.name == "Logistic":
        return len(node.inputs) == 2  # with weights it is a ratio of sums
    return node.op.name in _SUMS or node.attrs.get("reduction") == "sum"


def additivity(network: Network, roots: Sequence[Node]) -> Additivity:
    totals: set[Node] = set()  # nodes without an axis that depend on the minibatch
    constant = False
    for node in needed_nodes(network, roots):
        if node.op.name in STATISTICS:
            continue
        summed = [x for x in node.inputs if x in totals]
        if node.type.axis:
            if summed or node.op.name == "CosDistanceWithNegativeSamples":
                return Additivity(node, False)
        elif summed:
            one = node.op.name in _LINEAR_IN_ONE and len(summed) == 1
            linear = one or node.op.name in _LINEAR_IN_ALL or node.attrs.get("reduction") in ("sum", "mean")
            if not linear or any(x.type.axis for x in node.inputs):
                return Additivity(node, False)
            constant |= not one and len(summed) < len(node.inputs)
            totals.add(node)
        elif any(x.type.axis for x in node.inputs):
            if not _sums(node):
                return Additivity(node, False)
            totals.add(node)
    return Additivity(None, constant or any(not node.type.axis and node not in totals for node in roots))
