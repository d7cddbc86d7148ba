"""Sums a step's gradients over the workers while the backward pass goes on."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from torch import Tensor

from brainc.training.workers import Workers

BUCKET_BYTES = 4 * 2**20  # less would spend more time on starting a sum than on the sum


def full_buckets(gradients: Mapping[str, int]) -> list[list[str]]:
    """Takes the bytes of each, in the order in which they will be ready. Those that fill no bucket are left out."""
    buckets, names, size = [], [], 0
    for name, own in gradients.items():
        names.append(name)
        if (size := size + own) >= BUCKET_BYTES:
            buckets.append(names)
            names, size = [], 0
    return buckets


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
