"""The order of one pass over chunks of sequences, as CNTK's `BlockRandomizer` makes it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from brainc.formats.cntk_random.twister import Twister


class Pass(NamedTuple):
    """The chunks stand in a shuffled row, and sequences are numbered along it. Each moves only within a window."""

    chunks: list[int]  # for each place in the row, the file's chunk
    firsts: list[int]  # and the number of its first sequence; the last is the number of all
    windows: list[range]  # and the places from which sequences may come to it
    sequences: np.ndarray


def shuffled(count: int, seed: int) -> list[int]:
    """Each place in turn is swapped with any place, which is not Fisher and Yates's method."""
    order = list(range(count))
    for place, other in enumerate((Twister(seed).draw(count) % np.uint64(max(count, 1))).tolist()):
        order[place], order[other] = order[other], order[place]
    return order


def shuffled_pass(sequences: Sequence[int], samples: Sequence[int] | None, window: int, seed: int) -> Pass:
    """Of chunks with so many `sequences`. The `window` counts their `samples` if those are given, and else chunks."""
    chunks = shuffled(len(sequences), seed)
    firsts = [0, *accumulate(sequences[k] for k in chunks)]
    windows = _in_chunks(len(chunks), window) if samples is None else _in_samples([samples[k] for k in chunks], window)
    is_free = all(len(each) == len(chunks) for each in windows)
    order = shuffled(firsts[-1], seed) if is_free else _within(firsts, windows, seed)
    return Pass(chunks, firsts, windows, np.array(order, np.int64))


def _in_chunks(count: int, size: int) -> list[range]:
    begins = (max(min(place - size // 2, count - size), 0) for place in range(count))
    return [range(begin, min(begin + size, count)) for begin in begins]


def _in_samples(samples: Sequence[int], size: int) -> list[range]:
    starts = [0, *accumulate(samples)]
    return [
        range(
            min(bisect_left(starts, start - size // 2), place),
            max(bisect_left(starts, start + size // 2) - 1, place + 1),
        )
        for place, start in enumerate(starts[:-1])
    ]


def _within(firsts: list[int], windows: list[range], seed: int) -> list[int]:
    """A partner is drawn again until the swap leaves both sequences within the windows of their new places."""
    order, numbers = list(range(firsts[-1])), Twister(seed).each()
    reach = [range(firsts[window.start], firsts[window.stop]) for window in windows]
    for chunk, near in enumerate(reach):
        for place in range(firsts[chunk], firsts[chunk + 1]):
            for number in numbers:
                other = near[number % len(near)]
                if order[other] in near and order[place] in reach[bisect_right(firsts, other) - 1]:
                    order[place], order[other] = order[other], order[place]
                    break
    return order
