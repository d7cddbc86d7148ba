"""Sums a step's gradients over the workers while the backward pass goes on."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from brainc.driver.feeding import input_axis
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch
from brainc.formats.packing import count_rows
from brainc.lowering.ir.graph import PER_SEQUENCE, Axis, DType
from brainc.training.gradients import gradient_name
from brainc.training.workers import Workers

BUCKET_BYTES = 4 * 2**20  # less would spend more time on starting a sum than on the sum


def early_buckets(
    learned: Collection[Node], nodes: Sequence[Node], tables: Container[str], real: DType
) -> list[list[str]]:
    """Of gradients. Each is complete when the backward pass reaches the first of the `nodes` that uses its parameter.

    Those that fill no bucket are left for the end, and so are `tables`, whose rows vary in number.
    """
    buckets, names, size, parameters = [], [], 0, set(learned)
    for used in reversed(dict.fromkeys(x for node in nodes for x in node.inputs)):
        if used in parameters and (name := gradient_name(used.name)) not in tables:
            names.append(name)
            if (size := size + used.type.size * real.bytes) >= BUCKET_BYTES:
                buckets.append(names)
                names, size = [], 0
    return buckets


def summed_counts(
    workers: Workers, own: np.ndarray, axes: Sequence[Axis | None], inputs: Sequence[Node], minibatch: Minibatch
) -> list[int]:
    """The samples on each axis. A sum makes the host wait for the other workers, but all know the inputs' lengths."""
    known = {input_axis(node): count_rows(minibatch.streams[node.name].data) for node in inputs}
    known |= {PER_SEQUENCE: len(minibatch.ids)}
    if all(axis is None or axis in known for axis in axes):
        return [known[axis] if axis else 0 for axis in axes]
    return workers.start_sum({"": torch.from_numpy(own)})()[""].tolist()


class Summing:
    """The sums of one step. Buckets set off in their order, which is the same in all workers, as soon as they can.

    `complete` turns some results into this worker's terms of their sums.
    """

    def __init__(
        self,
        workers: Workers,
        buckets: Iterable[Sequence[str]],
        complete: Callable[[Mapping[str, Tensor]], dict[str, Tensor]],
    ) -> None:
        self._workers, self._waiting, self._complete = workers, deque(buckets), complete
        self._ready: dict[str, Tensor] = {}
        self._sent: set[str] = set()
        self._arrivals: list[Callable[[], dict[str, Tensor]]] = []

    def receive(self, results: Mapping[str, Tensor]) -> None:
        self._ready |= results
        while self._waiting and all(name in self._ready for name in self._waiting[0]):
            self._send(self._waiting.popleft())

    def finish(self, results: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The sums of all these. On a GPU it is the stream that waits for them, and not the host."""
        self.receive(results)
        self._send([name for name in results if name not in self._sent])
        return {name: tensor for arrival in self._arrivals for name, tensor in arrival().items()}

    def _send(self, names: Sequence[str]) -> None:
        self._sent.update(names)
        self._arrivals.append(self._workers.start_sum(self._complete({name: self._ready[name] for name in names})))
