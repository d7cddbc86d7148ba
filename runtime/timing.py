"""The time that a call takes, as its caller sees it: Python, launches and the device's work together."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch

WARM_UPS = 3  # the first builds, the second may record a CUDA graph, and the third replays it
ROUNDS = 5


def seconds_per_call(
    call: Callable[[], object], device: torch.device, budget: float = 0.2, *, warm_ups: int = WARM_UPS
) -> float:
    """The median of some rounds of calls in a row, which take about `budget` seconds in all.

    On the CPU this is processor time, which other programs disturb less.
    """
    clock = time.perf_counter if device.type == "cuda" else time.process_time

    def timed(calls: int) -> float:
        synchronize(device)
        start = clock()
        for _ in range(calls):
            call()
        synchronize(device)
        return (clock() - start) / calls

    for _ in range(warm_ups):
        call()
    once = timed(1)
    if once > budget:
        return min(once, timed(1))
    calls = min(int(budget / ROUNDS / max(once, 1e-6)) + 1, 1000)
    return statistics.median(timed(calls) for _ in range(ROUNDS))


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
