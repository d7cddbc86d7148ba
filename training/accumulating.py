"""Metrics of `EpochAccumulator` nodes. They are functions of means over all samples so far, and so are no sums."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from brainc.driver.bound import BoundNetwork
from brainc.driver.feeding import feeds_of
from brainc.dsl.network.graph import Node
from brainc.lowering.lower import INPUTS, lower, needed_nodes
from brainc.lowering.rules.context import Feed
from brainc.runtime.backends import Function
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.training.log import Score

OPERAND = "operand of "  # starts the name of a total that has a number for each value of a sample


class ScoreSoFar(Score):
    """It always stands for all samples since the start. As in CNTK, it counts as one."""

    def since(self, earlier: Score) -> Score:
        return self


def _accumulates(node: Node) -> bool:
    return node.op.name == "EpochAccumulator" and node.inputs[0].type.axis is not None


class Accumulation:
    """What must be added up for some nodes, and their scores from those totals.

    A metric that sees the data only through accumulators is replaced by their operands. The first node is not, if it
    is `trained`.
    """

    def __init__(self, model: BoundNetwork, nodes: Sequence[Node], *, trained: bool) -> None:
        self._model, self._nodes = model, nodes
        self._metrics: dict[str, Node] = {}
        self._accumulators: dict[str, Node] = {}
        every = {node.name for node in needed_nodes(model.network, nodes) if _accumulates(node)}
        for node in nodes[trained:] if every else ():
            needed = needed_nodes(model.network, [node], every)
            if (own := [x for x in needed if x.name in every]) and not any(x.op.name in INPUTS for x in needed):
                self._metrics[node.name] = node
                self._accumulators |= {x.name: x for x in own}
        self.summed = {node.name: node for node in nodes if node.name not in self._metrics}
        self.summed |= {OPERAND + name: node.inputs[0] for name, node in self._accumulators.items()}
        self.sizes = [node.type.size if name.startswith(OPERAND) else 1 for name, node in self.summed.items()]
        self.by_minibatch = list(filter(_accumulates, needed_nodes(model.network, self.summed.values())))

    @cached_property
    def _function(self) -> Function:
        model = self._model
        feeds = feeds_of(model.tensors, {}) | dict.fromkeys(self._accumulators, Feed(model.held))
        return model.backend.function(lower(model.network, self._metrics, model.precision, feeds).exact)

    def scores(self, totals: Sequence[float], counts: Sequence[int]) -> dict[str, Score]:
        """`totals` has `sizes` numbers for each of `summed`, and `counts` one."""
        if not self._metrics:
            return dict(zip(self.summed, map(Score, totals, counts), strict=True))
        pieces = np.split(np.array(totals), np.cumsum(self.sizes)[:-1])
        sums = dict(zip(self.summed, zip(pieces, counts, strict=True), strict=True))
        scores = {name: Score(float(total[0]), count) for name, (total, count) in sums.items()}
        tensors, dtype = dict(self._model.tensors), TORCH_TYPES[self._model.held]
        for name, node in self._accumulators.items():
            total, count = sums[OPERAND + name]
            mean = total.reshape(node.type.shape[::-1]) / max(count, 1)
            tensors[name] = torch.tensor(mean, dtype=dtype, device=self._model.backend.device)
        results = self._function(tensors, Layouts({}, 1))
        scores |= {name: ScoreSoFar(value.sum().item(), 1) for name, value in results.items()}
        return {node.name: scores[node.name] for node in self._nodes}
