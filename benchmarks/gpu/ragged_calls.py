"""The host's work for calls with new lengths, forward and backward, down to launches that do nothing.

It also runs on older checkouts, so of brainc it uses only the public interface.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu.standin import stand_in_gpu
from benchmarks.workloads.catalogue import brainc_form, gpu_workloads
from benchmarks.workloads.ragged import WIDTH
from benchmarks.workloads.workload import Data, varied

_WAITS = ("cpu", "tolist", "item", "__int__", "__bool__")  # the ways in which the host reads a tensor


class _Calls:
    """Calls of one workload, each with lengths, gates and indices that no earlier one had."""

    def __init__(self, name: str, tiny: bool) -> None:
        self._workload, self._random, self._built = gpu_workloads(tiny)[name], np.random.default_rng(0), {}
        self._seen: set[int] = set()
        self._kept = np.zeros(0, np.int64)  # the lengths that the current call's `Where` gives
        self._launches, self._standing_in = 0, 0.0
        self._pools = "y = Reduce" in self._workload.text  # its result has a row for each sequence

    def launch(self, source: Any, grid: object, arguments: Sequence[Any]) -> None:
        """The host may read what a `Where` has found, so that much is written, in time that does not count."""
        self._launches += 1
        if "lengths_ptr" in source.signature:
            start, given = time.process_time(), dict(zip(source.signature, arguments, strict=True))
            if "head_ptr" in given:
                given["head_ptr"].numpy()[0] = self._kept.sum()
            else:
                given["lengths_ptr"].numpy()[:] = self._kept
            self._standing_in += time.process_time() - start

    def _next(self) -> Callable[[], object]:
        lengths = varied(self._workload.lengths, self._random)
        while hash(lengths.tobytes()) in self._seen:
            lengths[0] += 1
        self._seen.add(hash(lengths.tobytes()))
        data = Data(lengths, torch.device("cpu"), filled=False)
        data.random, data.built = self._random, self._built
        given = self._workload.tensors(data)
        form = brainc_form(self._workload, data, given)
        leaves = [x for x in (*form.operands, *form.weights.values()) if x.requires_grad]
        starts = np.cumsum(data.lengths) - data.lengths
        kept = np.add.reduceat(given["keep"].numpy()[:, 0], starts).astype(np.int64) if "keep" in given else starts

        dy = torch.empty(data.sequences if self._pools else data.rows, WIDTH)

        def call() -> object:
            self._kept = kept
            y = form.function(*form.operands)
            return y, torch.autograd.grad(y, leaves, dy)

        return call

    def seconds(self, calls: int) -> list[float]:
        found = []
        for call in [self._next() for _ in range(calls)]:
            self._standing_in, start = 0, time.process_time()
            results = call()
            found.append(time.process_time() - start - self._standing_in)
            del results
        return found

    def counts(self) -> dict[str, int]:
        call, self._launches = self._next(), 0
        with _transfers() as counts:
            call()
        return {"launches": self._launches, "uploaded": counts["uploaded"], "waits": counts["waits"]}


@contextmanager
def _transfers() -> Iterator[Counter[str]]:
    """On the CPU no copy is made, but the calls that would make one are."""
    counts: Counter[str] = Counter()

    def counting(name: str) -> Callable[..., Any]:
        method = getattr(Tensor, name)

        def counted(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            counts["waits"] += name in _WAITS
            counts["uploaded"] += tensor.nbytes if options.get("non_blocking") else 0
            return method(tensor, *arguments, **options)

        return counted

    with ExitStack() as patches:
        for name in ("to", "copy_", *_WAITS):
            patches.enter_context(mock.patch.object(Tensor, name, counting(name)))
        yield counts


_stand_in = ExitStack()  # it lasts from turn to turn, and so do the kernels that it has loaded


@cache
def _calls(name: str, tiny: bool) -> _Calls:
    torch.set_num_threads(1)
    calls = _Calls(name, tiny)
    _stand_in.enter_context(stand_in_gpu(calls.launch))
    calls.seconds(3)  # the first builds the kernels
    return calls


def take_turn(name: str, tiny: bool, calls: int) -> list[float]:
    """The processor time of each call."""
    return _calls(name, tiny).seconds(calls)


def finish(name: str, tiny: bool) -> dict[str, int]:
    """One more call's launches, the bytes that it uploads, and how often it waits."""
    counts = _calls(name, tiny).counts()
    _stand_in.close()
    return counts
