"""The time that a call takes as its caller sees it, and the time that each launch of a plan takes by itself."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from brainc.runtime.layout import Layouts
from brainc.runtime.native.executor import NativeExecutor
from brainc.runtime.plans.executor import Executor, Tensors

WARM_UPS = 3  # the first builds, the second may record a CUDA graph, and the third replays it
ROUNDS = 5
_HEAD_START = 500_000  # GPU clock cycles, which outlast the Python of one launch

Reading = Callable[[], float]  # seconds; on a GPU it waits for the launch to end
Stopwatch = Callable[[Callable[[], None]], Reading]  # makes a launch


def seconds_per_call(
    call: Callable[[], object], device: torch.device, budget: float = 0.2, *, warm_ups: int = WARM_UPS
) -> float:
    """The median of some rounds of calls in a row, which take about `budget` seconds in all.

    It counts Python, launches and the device's work together.
    """

    def timed(calls: int) -> float:
        synchronize(device)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize(device)
        return (time.perf_counter() - start) / calls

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


def on_device(launch: Callable[[], None]) -> Reading:
    """The GPU idles first. Else it would reach the first event and wait for Python, and that wait would count."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(_HEAD_START)
    start.record()
    launch()
    end.record()

    def reading() -> float:
        end.synchronize()
        return start.elapsed_time(end) / 1000

    return reading


def on_processor(launch: Callable[[], None]) -> Reading:
    start = time.process_time()
    launch()
    seconds = time.process_time() - start
    return lambda: seconds


def on_clock(launch: Callable[[], None]) -> Reading:
    """For a launch that several threads share."""
    start = time.perf_counter()
    launch()
    seconds = time.perf_counter() - start
    return lambda: seconds


class StepTimer:
    """Times each launch where it stands in a run, so on its real data and with the caches that it would find.

    The executor is changed, and is of no other use afterwards.
    """

    def __init__(self, executor: Executor | NativeExecutor, stopwatch: Stopwatch) -> None:
        self._executor, self._stopwatch = executor, stopwatch
        self._readings: dict[int, list[Reading]] = {}
        for number, step in enumerate(executor.steps):
            step.run = partial(self._launch, number, step.run)  # type: ignore[method-assign]

    def _launch(self, number: int, run: Callable[[Any], Any], arguments: object) -> Any:
        results = []
        reading = self._stopwatch(lambda: results.append(run(arguments)))
        self._readings.setdefault(number, []).append(reading)
        return results[0]

    def run(self, tensors: Tensors, layouts: Layouts) -> None:
        self._readings = {}
        self._executor.forget_parameters()  # so that the launches which depend only on them are made too
        self._executor(tensors, Layouts(layouts, layouts.sequences, layouts.ids))

    def seconds(self) -> dict[int, float]:
        """Of each step that the latest run came to, by its number; a loop's, over all time steps."""
        return {number: sum(reading() for reading in readings) for number, readings in self._readings.items()}

    def medians(self, tensors: Tensors, layouts: Layouts, budget: float = 1) -> dict[int, float]:
        """Over some runs, but fewer if they take more than `budget` seconds."""
        self.run(tensors, layouts)  # builds the kernels, and lets the libraries choose theirs
        rounds, end = list[dict[int, float]](), time.perf_counter() + budget
        while not rounds or (len(rounds) < ROUNDS and time.perf_counter() < end):
            self.run(tensors, layouts)
            rounds.append(self.seconds())
        return {number: statistics.median(seconds[number] for seconds in rounds) for number in rounds[0]}
