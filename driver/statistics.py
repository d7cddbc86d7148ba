"""Means and variances of the data: for `Mean` and `InvStdDev`, and for `bnstat`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.parameters import Arrays, lacks_value
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.formats.data import Minibatch
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.lower import lower, needed_nodes
from brainc.lowering.rules.context import Feed, shape_of
from brainc.lowering.sequences import axis_of
from brainc.runtime.layout import Layouts

LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Moments:
    """`squares` is the sum of squared distances from the mean, which loses nothing to a large mean."""

    count: int = 0
    mean: np.ndarray | float = 0.0
    squares: np.ndarray | float = 0.0

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count, distance = self.count + other.count, other.mean - self.mean
        share = other.count / count
        return Moments(
            count, self.mean + distance * share, self.squares + other.squares + distance**2 * self.count * share
        )


def merged(parts: Iterable[Moments]) -> Moments:
    return reduce(Moments.__add__, parts, Moments())


class _MomentFinder:
    """The moments of the first inputs of some nodes, a minibatch at a time."""

    def __init__(self, bound: BoundNetwork, nodes: Sequence[Node], feeds: Mapping[str, Feed]) -> None:
        operands = lower(bound.network, {node.name: node.inputs[0] for node in nodes}, bound.precision, feeds).exact
        self._values: dict[str, Value] = {}
        graph: dict[str, Value] = {}
        for node in nodes:
            features = node.inputs[1].type.size if node.op.name == "BatchNormalization" else node.type.size
            x = b.reshape(b.cast(operands[node.name], DType.DOUBLE), (features, node.type.size // features))
            count = b.mul(b.cast(b.table("count", axis_of(x)), DType.DOUBLE), x.shape[1])
            mean = b.div(_total(x), b.apply("maximum", count, 1))
            distance = b.sub(x, mean)
            graph |= {f"mean of {node.name}": mean, f"squares of {node.name}": _total(b.mul(distance, distance))}
            self._values[node.name] = x
        self._function = bound.backend.function(graph)

    def __call__(self, tensors: Mapping[str, Tensor], layouts: Layouts) -> dict[str, Moments]:
        found = {name: x.cpu().numpy().ravel() for name, x in self._function(tensors, layouts).items()}
        return {
            name: Moments(layouts[axis_of(x)].count * x.shape[1], found[f"mean of {name}"], found[f"squares of {name}"])
            for name, x in self._values.items()
        }


def _total(x: Value) -> Value:
    return b.reduce_rows("sum", b.reduce("sum", x, [1], keep=True), None)


def moments_of(
    bound: BoundNetwork, nodes: Sequence[Node], minibatches: Iterable[Minibatch]
) -> Iterator[dict[str, Moments]]:
    """For each minibatch, those of the nodes' first inputs."""
    inputs, find = bound.inputs([node.inputs[0] for node in nodes]), None
    for minibatch in minibatches:
        find = find or _MomentFinder(bound, nodes, bound.feeds(minibatch))
        yield find(*bound.supply(minibatch, inputs))


def find_statistics(
    bound: BoundNetwork,
    nodes: Sequence[Node],
    minibatches: Iterable[Minibatch],
    gather: Callable[[dict[str, Moments]], list[dict[str, Moments]]] = lambda own: [own],
) -> Arrays:
    """The values of one of the `rounds`. Where workers share the data, `gather` gives what each of them has found."""
    own = {node.name: Moments() for node in nodes}
    for found in moments_of(bound, nodes, minibatches):
        own = {name: moments + found[name] for name, moments in own.items()}
    shares = gather(own)
    return {node.name: _statistic(node, merged(share[node.name] for share in shares)) for node in nodes}


def _statistic(node: Node, moments: Moments) -> np.ndarray:
    if not moments.count:
        raise error(f"`{node.name}` is the {node.op.name} of the data, which has no samples", node.span)
    value = moments.mean
    if node.op.name == "InvStdDev":
        value = 1 / np.sqrt(np.maximum(moments.squares / moments.count, LEAST_VARIANCE))
    if not math.isfinite(np.sum(value)):
        raise error(f"`{node.name}` cannot be computed: `{node.inputs[0].name}` is not always finite", node.span)
    return np.reshape(value, shape_of(node))


def rounds(network: Network, roots: Iterable[Node], given: Iterable[str] = ()) -> list[list[Node]]:
    """The statistics that the roots lack. Each list needs a pass over the data, and the values of the lists before."""
    known = set(given)

    def lacking(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in needed_nodes(network, nodes) if lacks_value(node) and node.name not in known]

    waits: dict[Node, list[Node]] = {}
    pending = lacking(roots)
    while pending:
        if (node := pending.pop()) not in waits:
            waits[node] = lacking(node.inputs)
            pending += waits[node]
    found = []
    while waits:
        ready = [node for node in network.nodes if node in waits and not waits.keys() & waits[node]]
        if not ready:
            node = next(iter(waits))
            raise error(f"`{node.name}` is a statistic of values that depend on it", node.span)
        found.append(ready)
        waits = {node: others for node, others in waits.items() if node not in ready}
    return found
