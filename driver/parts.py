"""Computes a minibatch that may not fit in memory a few sequences at a time, with the values of the whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.merging import Reducer
from brainc.driver.selection import Selection
from brainc.driver.splitting import fitting, passes, samples_for, why_whole
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch
from brainc.formats.sequences import Indexed
from brainc.lowering.ir.graph import Graph
from brainc.lowering.lower import Lowering, lower
from brainc.lowering.rules.context import Feed
from brainc.runtime.backends import Function
from brainc.runtime.layout import Layouts


class Part(NamedTuple):
    """The results for some sequences. One of a node without an axis is the whole minibatch's, in every part."""

    results: dict[str, Tensor]
    layouts: Layouts
    minibatch: Minibatch


class InParts:
    """Some nodes of a bound network, for minibatches like `first`. `wanted` makes the graph to run of their values.

    A minibatch that is split first takes a pass over its parts for each round of reductions over the batch.
    """

    def __init__(
        self, model: BoundNetwork, outputs: Mapping[str, Node], first: Minibatch, wanted: Callable[[Lowering], Graph]
    ) -> None:
        self._model, self._wanted, self._feeds = model, wanted, model.feeds(first)
        self._selection = Selection(model.network, dict(outputs), model.precision)
        self._lowering = lower(model.network, outputs, model.precision, self._feeds)
        self.axes = {name: value.axis for name, value in self._lowering.outputs.items()}
        self._most = None if why_whole(self._selection) else samples_for(self._lowering.exact.values())

    @cached_property
    def _whole(self) -> Function:
        return self._model.backend.function(self._wanted(self._lowering))

    @cached_property
    def _split(self) -> tuple[list[Reducer], Function]:
        model, feeds, reducers = self._model, dict(self._feeds), []
        for nodes in passes(self._selection):
            reducers.append(Reducer(model, nodes, feeds))
            feeds |= {node.name: Feed(model.precision.computed_in) for node in nodes}
        lowering = lower(model.network, self._selection.outputs, model.precision, feeds)
        return reducers, model.backend.function(self._wanted(lowering))

    def split(self, minibatch: Minibatch) -> list[Minibatch]:
        if self._most is None or len(ranges := fitting(minibatch, 0, len(minibatch.ids), self._most)) == 1:
            return [minibatch]
        indexed = Indexed(minibatch)
        return [indexed.take(begin, end) for begin, end in ranges]

    def __call__(self, minibatch: Minibatch) -> Iterator[Part]:
        parts, reduced = self.split(minibatch), dict[str, Tensor]()

        def supply(part: Minibatch) -> tuple[dict[str, Tensor], Layouts]:
            tensors, layouts = self._model.supply(part, self._selection.inputs)
            return tensors | reduced, layouts

        reducers, function = self._split if len(parts) > 1 else ([], self._whole)
        for reducer in reducers:
            reduced |= reducer(map(supply, parts))
        for part in parts:
            tensors, layouts = supply(part)
            yield Part(function(tensors, layouts), layouts, part)
