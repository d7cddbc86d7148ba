"""Where the values of parameters and statistics come from. Needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.network.graph import Network, Node
from brainc.formats.initial import initial_value
from brainc.formats.parameters import read_parameters
from brainc.lowering.ir.graph import DType
from brainc.lowering.lower import PARAMETER, STATISTICS, needed_nodes
from brainc.lowering.rules.context import shape_of

Arrays = dict[str, np.ndarray]  # by node name


def host_type(precision: DType) -> np.dtype:
    return np.dtype(precision.computed_in.value)


def stored_parameters(
    network: Network, path: str | PathLike[str], precision: DType, warn: Callable[[Diagnostic], None]
) -> Arrays:
    """A parameter file's values, by node name. The file may use any of a node's top-level names."""
    named = network.named(PARAMETER, *STATISTICS)
    values = read_parameters(path, {name: shape_of(n) for name, n in named.items()}, host_type(precision), warn)
    return {named[name].name: value for name, value in values.items()}


def lacks_value(node: Node) -> bool:
    return node.op.name in STATISTICS and "values" not in node.attrs


def no_value(node: Node, help: str) -> Error:
    message = f"`{node.name}` is the {node.op.name} of the training data, and has not been given a value"
    return Error(Diagnostic(message, node.span, help=help))


def require_statistics(network: Network, nodes: Sequence[Node]) -> None:
    for node in filter(lacks_value, needed_nodes(network, nodes)):
        raise no_value(node, "it gets one in a `train` command; use the model which that saves")


def own_value(node: Node, precision: DType) -> np.ndarray:
    """What the network's text or its model gives the node: stored values, or fresh initial ones."""
    try:
        return initial_value(node.type.shape, node.attrs, host_type(precision))
    except Error as fault:
        raise Error(*(replace(d, span=d.span or node.span) for d in fault.diagnostics)) from None
