"""Uniform and normal numbers as Boost makes them of the Twister's. Each function gives pieces without end."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from decimal import Decimal, localcontext
from functools import cache

import numpy as np

from brainc.formats.cntk_random.twister import Twister

_FIRST_PIECE, _LARGEST_PIECE = 1 << 9, 1 << 16
_LAYERS = 128
# The ziggurat's lowest layer: where the tail begins, and the area that every layer has.
_EDGE, _AREA = "3.442619855896652121424320491467", "0.009912563035336461079095685305810"


def _pieces(seed: int) -> Iterator[np.ndarray]:
    twister, size = Twister(seed), _FIRST_PIECE
    while True:
        yield twister.draw(size)
        size = min(2 * size, _LARGEST_PIECE)


def _fractions(words: np.ndarray) -> np.ndarray:
    return words.astype(np.float64) * 2.0**-64


def uniform(seed: int, spread: np.floating) -> Iterator[np.ndarray]:
    for words in _pieces(seed):
        values = _fractions(words) * (2 * float(spread)) - float(spread)
        yield values[values != spread].astype(spread.dtype)


def normal(seed: int, spread: np.floating) -> Iterator[np.ndarray]:
    left = np.zeros(0, np.uint64)
    for words in _pieces(seed):
        values, left = _ziggurat(np.concatenate([left, words]))
        yield (values * float(spread)).astype(spread.dtype)


def truncated_normal(seed: int, spread: np.floating) -> Iterator[np.ndarray]:
    return (values[np.abs(values) <= 2 * abs(spread)] for values in normal(seed, spread))


Distribution = Callable[[int, np.floating], Iterator[np.ndarray]]


def drawn(distribution: Distribution, seed: int, spread: np.floating, count: int) -> np.ndarray:
    """`count` values in the precision of `spread`, which is finite."""
    values, filled, pieces = np.zeros(count, spread.dtype), 0, distribution(seed, spread)
    while filled < count and spread:
        piece = next(pieces)[: count - filled]
        values[filled : filled + len(piece)] = piece
        filled += len(piece)
    return values


@cache
def _layers() -> tuple[np.ndarray, np.ndarray]:
    """Their half-widths, and the density there. Doubles would lose the last digits, which Boost has from a table."""
    with localcontext(prec=40):
        edge, area = Decimal(_EDGE), Decimal(_AREA)
        heights = [Decimal(0), (-edge * edge / 2).exp()]
        widths = [area / heights[1], edge]
        while len(widths) < _LAYERS:
            heights.append(heights[-1] + area / widths[-1])
            widths.append((-2 * heights[-1].ln()).sqrt())
    return np.array([*map(float, widths), 0.0]), np.array([*map(float, heights), 1.0])


def _ziggurat(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit normal numbers, and the last words if they begin a number that needs more.

    Nearly every word gives a number by itself. The others take the words after them, and are gone through in turn.
    """
    widths, heights = _layers()
    layer = (words >> np.uint64(1) & np.uint64(_LAYERS - 1)).astype(np.intp)
    values = ((words & ~np.uint64(1 << 11)) >> np.uint64(8)).astype(np.float64) * 2.0**-56 * widths[layer]
    kept = values < widths[layer + 1]
    doubtful, fractions = np.flatnonzero(~kept), _fractions(words)
    low, high = heights[layer[doubtful]], heights[layer[doubtful] + 1]
    under_curve = low + fractions.take(doubtful + 1, mode="clip") * (high - low) < np.exp(-(values[doubtful] ** 2) / 2)
    free, end = 0, len(words)
    for at, is_tail, accepted in zip(doubtful.tolist(), (low == 0).tolist(), under_curve.tolist(), strict=True):
        if at < free:
            continue
        free = at + 2
        if is_tail:
            values[at], free = _tail(fractions, at + 1)
        if free > len(words):
            end = at
            break
        kept[at], kept[at + 1 : free] = is_tail or accepted, False
    return np.where(words & np.uint64(1), values, -values)[:end][kept[:end]], words[end:]


def _tail(fractions: np.ndarray, start: int) -> tuple[float, int]:
    """A number beyond the edge, and where the fractions that it takes end. That is past them if there are too few."""
    edge = float(_EDGE)
    for at in range(start, len(fractions) - 1, 2):
        beyond, height = -math.log(1 - fractions[at]) / edge, -math.log(1 - fractions[at + 1])
        if 2 * height > beyond * beyond:
            return edge + beyond, at + 2
    return edge, len(fractions) + 1
