"""What each stage runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ESSENTIAL = "tests/gpu"  # the check fails unless all of these have run; the others run while there is time
TESTS = (
    ESSENTIAL,
    "tests/training/test_workers.py::test_real_gpus_sum_through_nccl_or_are_too_few",
    "tests/runtime/cuda_graphs",
    "tests/runtime/plans",
    "tests/runtime/test_in_place.py",
    "tests/runtime/test_staged.py",
    "tests/ops/test_division.py",
    "tests/training/test_precision.py",
    "tests/training/sgd/test_adam.py",
    "tests/kernels/test_forms.py",
    "tests/kernels/test_functions.py",
    "tests/lowering/schedule/test_strategies.py",
    "tests/training/sgd/test_learners.py",
    "tests/test_golden.py::test_triton_with_the_launch_shapes_of_a_gpu",
)
LOOPS = ("lstm/64x16", "lstm/256x256", "lstm/1024x64", "peephole-ln/256x256", "gated-linear/1024x512")
ATTENTION = ("attention-pool/atis", "causal-attention")
HEADLINES = ("softmax", "layer-norm", "cross-entropy-32k", "embedding-bag/atis", *ATTENTION, *LOOPS)
STRATEGY_LOOPS = (*LOOPS, "gru/256xragged", "gated-linear/64x4096")
SLOW_PEERS = ("torch loop", "brainc,", "torch.compile,")
MOST_TEST_WORKERS = 12
WRAPPING_UP = 15  # seconds that a benchmark needs beyond its deadline, to start and to plot


@dataclass(frozen=True)
class Choices:
    """The command line's."""

    out: Path
    tests: str
    workloads: Sequence[str]
    tiny: bool

    @property
    def variables(self) -> dict[str, str]:
        return {"OMP_NUM_THREADS": "1", "BRAINC_TEST_BACKENDS": "triton", "BRAINC_TINY": "1" * self.tiny}


def _values(choices: Choices, seconds: float) -> list[str]:
    """Workers take one test at a time, so the tests start in their order."""
    workers = min(len(os.sched_getaffinity(0)) - 1, MOST_TEST_WORKERS)
    sharing = ["-n", str(workers), "--dist", "load", "--maxschedchunk", "1"] if workers > 1 else []
    recording = ["-p", "benchmarks.gpu.check.outcomes", f"--outcomes={choices.out / 'tests.jsonl'}"]
    wanted = "not native" + (f" and ({choices.tests})" if choices.tests else "")
    options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider", "-k", wanted]
    return ["-m", "pytest", "--thorough", *options, *sharing, *recording, *TESTS]


def _benchmark(section: str, choices: Choices, seconds: float, *arguments: str) -> list[str]:
    options = ["--section", section, "-o", str(choices.out / section), "--deadline", str(max(seconds - WRAPPING_UP, 0))]
    return ["-m", "benchmarks", *options, *["--tiny"] * choices.tiny, *arguments]


def _strategies(choices: Choices, seconds: float) -> list[str]:
    return _benchmark("strategies", choices, seconds, *(choices.workloads or STRATEGY_LOOPS))


def _times(choices: Choices, seconds: float) -> list[str]:
    skipped = [f"--skip={form}" for form in (*SLOW_PEERS, *["torch.compile"] * choices.tiny)]
    return _benchmark("times", choices, seconds, *skipped, *(choices.workloads or HEADLINES))


class Stage(NamedTuple):
    """One process, which writes its results as they come."""

    share: int  # of the time
    command: Callable[[Choices, float], list[str]]  # Python's arguments, given the seconds that it may take


# The last finds the recurrences' kernels built.
STAGES = {"values": Stage(3, _values), "strategies": Stage(2, _strategies), "times": Stage(4, _times)}
