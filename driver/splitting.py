"""How to run a network a minibatch at a time, and still get the results of running all the data at once."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from brainc.driver.selection import Selection
from brainc.driver.streams import counts_across_batch
from brainc.dsl.network.graph import Node
from brainc.lowering.ir.graph import Value, in_order
from brainc.lowering.lower import needed_nodes

VALUE_BYTES = 64 * 2**20  # what the largest value of a minibatch may take
MOST_SAMPLES = 2**16


def samples_for(values: Iterable[Value]) -> int:
    widest = max((value.type.row_bytes for value in in_order(values) if value.axis), default=1)
    return min(max(VALUE_BYTES // widest, 1), MOST_SAMPLES)


def _over_batch(node: Node) -> bool:
    return node.attrs.get("over") == "batch" and any(x.type.axis for x in node.inputs)


def summand(node: Node) -> Node:
    """A node whose values have the same sum, from before any sum over the batch."""
    while _over_batch(node) and node.op.name == "ReduceElements" and node.attrs["reduction"] == "sum":
        node = node.inputs[0]
    return node


def why_whole(selection: Selection) -> str | None:
    """The reason, if there is one, why the data cannot be split."""
    if selection.grad:
        for node in needed_nodes(selection.network, [summand(selection.grad)]):
            if _over_batch(node):
                return f"the gradient passes through `{node.name}`, which reduces over the batch"
    numbered = {node for node in selection.outputs.values() if node.op.name == "PackedIndex"}
    for node in selection.nodes:
        if counts_across_batch(node):
            numbered.add(node)
        if _over_batch(node) and node.attrs["reduction"] in ("argmin", "argmax", "whole"):
            numbered.add(node)
    return f"`{min(node.name for node in numbered)}` relates samples across the whole batch" if numbered else None


def passes(selection: Selection) -> list[list[Node]]:
    """The reductions over the batch. Each list needs a pass over the data, and the results of the lists before."""
    depth: dict[Node, int] = {}
    found: dict[int, list[Node]] = {}
    for node in needed_nodes(selection.network, selection.outputs.values()):
        depth[node] = max((depth.get(x, 0) for x in node.inputs), default=0) + _over_batch(node)
        if _over_batch(node):
            found.setdefault(depth[node], []).append(node)
    return [found[number] for number in sorted(found)]


class Merger:
    """Combines a reduction's results for the minibatches, in double precision."""

    def __init__(self, reduction: str, *, zero_if_empty: bool = False) -> None:
        self._least_rows = int(zero_if_empty)
        self._mean = reduction == "mean"
        combiners = {"prod": torch.mul, "max": torch.maximum, "min": torch.minimum, "logsum": torch.logaddexp}
        self._combine = combiners.get(reduction, torch.add)
        self._state: Tensor | None = None
        self._rows = 0

    def add(self, part: Tensor, rows: int = 1) -> None:
        part = part.double()
        if self._mean:
            part = part * rows if rows else torch.zeros_like(part)
        self._state = part if self._state is None else self._combine(self._state, part)
        self._rows += rows

    def result(self) -> Tensor:
        assert self._state is not None
        return self._state / max(self._rows, self._least_rows) if self._mean else self._state
