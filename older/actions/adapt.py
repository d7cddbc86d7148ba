"""The action `adapt`: training from a saved model, with labels that may be drawn towards what that model says."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from brainc.driver.bound import BoundNetwork
from brainc.driver.parameters import require_statistics
from brainc.driver.parts import InParts
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import error, suggest
from brainc.dsl.network.graph import Network, Node
from brainc.dsl.network.types import show_shape
from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.packing import count_rows, flatten, to_csr
from brainc.lowering.rules.context import shape_of
from brainc.training.actions.train import train
from brainc.training.job import Job
from brainc.training.readers.packing import Batch
from brainc.training.readers.reader import Reader


def adapt(job: Job) -> None:
    sgd = job.block.require("SGD")
    if sgd.get("adaptationRegWeight", 0.0) > 1:
        raise error("`adaptationRegWeight` must be from 0 to 1", sgd.span_of("adaptationRegWeight"))
    is_regularized = sgd.get("adaptationRegType") == "KL" and sgd.get("adaptationRegWeight")
    train(_Regularized(**vars(job)) if is_regularized else job)


class _Regularized(Job):
    """Its training data have the mixed labels. Validation keeps the true ones."""

    def reader(self, key: str, network: Network, inputs: Sequence[Node], **options: Any) -> Reader:
        if key != "reader":
            return super().reader(key, network, inputs, **options)
        labels = next(iter(network.groups["label"]), None)
        if labels is None:
            raise error("the model has no input that is marked as labels", self.block.span, help="`KL` mixes those")
        if labels not in inputs:
            return super().reader(key, network, inputs, **options)
        original = self.network()
        reference = self._reference(original, labels)
        require_statistics(original, [reference])
        model = BoundNetwork(Selection.of(original, [reference], self.precision), self.backend, mixed=True)
        needed = [*inputs, *(network.find(node.name) for node in model.selection.inputs)]
        reader = super().reader(key, network, list(dict.fromkeys(needed)), **options)
        reader.last_step = _Mixing(model, labels, self.block.get("SGD").get("adaptationRegWeight"))
        return reader

    def _reference(self, original: Network, labels: Node) -> Node:
        name, span = self.block.require("refNodeName"), self.block.span_of("refNodeName")
        known = original.meant_by([name])
        if name not in known:
            raise error(f"the model has no node `{name[:100]}`", span, help=suggest(name[:100], known))
        if (known[name].type.size, known[name].type.axis) != (labels.type.size, labels.type.axis):
            message = (
                f"`{name}` cannot be mixed with `{labels.name}`, which is {show_shape(labels.type.shape)} a sample"
            )
            raise error(message, span, help="name the node that gives the classes' probabilities")
        return known[name]


class _Mixing:
    """Puts a share of a frozen model's output in the place of that share of the labels."""

    def __init__(self, model: BoundNetwork, labels: Node, weight: float) -> None:
        self._model, self._labels, self._weight = model, labels, weight
        self._compute: InParts | None = None

    def __call__(self, batch: Batch) -> Batch:
        if batch.slots:
            raise error("`adaptationRegType = KL` needs whole sequences", help="set `truncated = false`")
        return batch._replace(minibatch=self._mixed(batch.minibatch))

    def _mixed(self, minibatch: Minibatch) -> Minibatch:
        outputs, labels = self._model.selection.outputs, minibatch.streams[self._labels.name]
        self._compute = self._compute or InParts(self._model, outputs, minibatch, lambda lowering: lowering.exact)
        (name,) = outputs
        parts = [flatten(results[name].cpu().numpy()) * self._weight for results, _, _ in self._compute(minibatch)]
        mixed, given = np.concatenate(parts), labels.data
        if isinstance(given, Csr):
            rows = np.repeat(np.arange(count_rows(given)), np.diff(given.indptr))
            np.add.at(mixed, (rows, given.indices), (1 - self._weight) * given.values)
        else:
            mixed += (1 - self._weight) * flatten(given)
        data = to_csr(mixed) if self._labels.type.sparse else mixed.reshape(-1, *shape_of(self._labels))
        return replace(minibatch, streams=minibatch.streams | {self._labels.name: Samples(data, labels.lengths)})
