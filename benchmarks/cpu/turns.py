"""Times the forms of a workload by turns, so that a slow spell of the host hits them alike."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch

from benchmarks.report import Record, is_peer
from benchmarks.workloads.checking import Minibatch, Step, check, step_of
from benchmarks.workloads.workload import Peer
from brainc.runtime import layout

LEAST_ROUNDS = 3
TURN_SHARE = 0.02  # of the budget: a quick form repeats its calls for so long in each turn
HOPELESS = 3  # a peer that takes so many times as long as the best one gets no more turns
SETTLING = 0.01  # seconds for torch's threads to stop spinning


def measure(
    minibatches: Sequence[Minibatch], forms: Mapping[str, Peer], passes: Sequence[str], budget: float
) -> Iterator[Record]:
    """A record for each pass and form, on torch's current number of threads. `budget` is in seconds for each pass."""
    torch.compiler.reset()  # or a function that many workloads share would run out of recompilations
    minibatches[0].data.built.clear()  # a session is made for a number of threads
    for which in passes:
        steps: dict[str, list[Step]] = {}
        errors: dict[str, float] = {}
        for name, make in forms.items():
            try:
                if checked := _checked_steps(make, minibatches, backward=which != "forward"):
                    steps[name], errors[name] = checked
            except Exception as fault:  # one form's failure must not cost the others their turn
                yield {"form": name, "pass": which, "failure": f"{type(fault).__name__}: {fault}".strip()[:400]}
        steps["copy"] = [_copy(minibatch, backward=which != "forward") for minibatch in minibatches]
        for name, seconds in take_turns(steps, budget).items():
            yield {"form": name, "pass": which, "seconds": seconds, "error": errors.get(name, 0)}


def _checked_steps(make: Peer, minibatches: Sequence[Minibatch], backward: bool) -> tuple[list[Step], float] | None:
    """A form's step for each minibatch, and their largest error. None where it has no such pass."""
    steps, errors = [], []
    for minibatch in minibatches:
        form = make(minibatch.data, minibatch.given)
        if backward and form.forward_only:
            return None
        steps.append(step := step_of(form, minibatch.dy if backward else None))
        errors.append(check(form, step(), minibatch.given, minibatch.expected))
    return steps, max(errors)


def _copy(minibatch: Minibatch, backward: bool) -> Step:
    """Moves as many bytes as the inputs, the parameters and the result hold; with `backward`, their gradients too."""
    moved = sum(x.nbytes for x in (*minibatch.given.values(), minibatch.dy))
    if backward:
        moved += sum(x.nbytes for x in minibatch.expected.values())
    source = torch.ones(moved // 8)
    return partial(torch.empty_like(source).copy_, source)  # type: ignore[return-value]


def take_turns(steps: Mapping[str, Sequence[Step]], budget: float) -> dict[str, float]:
    """Each form's seconds a call: the mean, over the minibatches, of its best time for each."""
    best = {name: [math.inf] * len(its_steps) for name, its_steps in steps.items()}
    playing, rounds, end = list(steps), 0, time.perf_counter() + budget
    gc.disable()  # as timeit does: a collection would hit whichever form is running
    try:
        while rounds < LEAST_ROUNDS or time.perf_counter() < end:
            for name in playing:
                if budget and torch.get_num_threads() > 1:
                    time.sleep(SETTLING)
                _take_turn(steps[name], best[name], budget * TURN_SHARE)
            rounds += 1
            if rounds > 1:
                bar = HOPELESS * min((sum(best[name]) for name in playing if is_peer(name)), default=math.inf)
                playing = [name for name in playing if not is_peer(name) or sum(best[name]) <= bar]
    finally:
        gc.enable()
    return {name: sum(times) / len(times) for name, times in best.items()}


def _take_turn(steps: Sequence[Step], best: list[float], seconds: float) -> None:
    end = time.perf_counter() + seconds
    while True:
        for i, step in enumerate(steps):
            if len(steps) > 1:
                layout._recent.clear()  # brainc meets each set of lengths as if for the first time
            start = time.perf_counter()
            step()
            best[i] = min(best[i], time.perf_counter() - start)
        if time.perf_counter() >= end:
            return
