"""CNTK's order, which utterances have, and which `randomNumbers = "CNTK"` asks for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from brainc.formats.cntk_random.shuffling import Pass, shuffled_pass
from brainc.formats.data import Minibatch
from brainc.training.readers.order import Bookmark, Chunks, CompactChunks, Order, Shuffling


class CntkOrder(Order):
    """Its window rolls over the chunks, so a bookmark's `window` is a place in their shuffled row."""

    def __init__(self, chunks: Chunks, shuffling: Shuffling, dtype: np.dtype, *, keep: bool) -> None:
        super().__init__(chunks, shuffling, dtype, keep=keep)
        self._rule, self._counts = shuffling, chunks.chunk_sequences if isinstance(chunks, CompactChunks) else []
        self._pass = lru_cache(1)(self._shuffled)

    def pieces(self, start: Bookmark) -> Iterator[tuple[Bookmark, Minibatch]]:
        chunks, firsts, windows, sequences = self._pass(start.sweep)
        for number in range(start.window, len(chunks)):
            place, window = (
                Bookmark(start.sweep, number, start.offset if number == start.window else 0),
                windows[number],
            )
            order = sequences[firsts[number] : firsts[number + 1]] - firsts[window.start]
            before, after = (first / max(firsts[-1], 1) for first in firsts[number : number + 2])
            yield from self._copies(
                self._load_apart(tuple(chunks[window.start : window.stop])), order, place, before, after
            )

    def _shuffled(self, sweep: int) -> Pass:
        rule, samples = self._rule, self._chunks.chunk_samples
        if not self._counts:  # the order needs them all before its first sequence; what a window holds is read once
            numbers = tuple(range(len(samples)))
            if (sum(samples) if rule.in_samples else len(samples)) <= rule.window:
                self._load(numbers)
                self._counts = [len(self._held[number]) for number in numbers]
            else:
                self._counts = [len(self._load((number,))) for number in numbers]
        return shuffled_pass(self._counts, samples if rule.in_samples else None, rule.window, rule.seed + sweep)
