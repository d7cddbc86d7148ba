"""Several deserializers as one: the first leads, and the others give the sequences with the same ids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from brainc.dsl.diagnostics.errors import Diagnostic, Span, error
from brainc.formats.data import Minibatch
from brainc.formats.packing import offsets
from brainc.formats.sequences import Indexed
from brainc.training.readers.order import Chunks, gather_from


class Joined:
    """The chunks of one deserializer, with the others' streams added to its sequences."""

    def __init__(
        self, leader: Chunks, others: Sequence[Chunks], warn: Callable[[Diagnostic], None], key_of: Callable[[int], str]
    ) -> None:
        self.path, self.chunk_samples = leader.path, leader.chunk_samples
        self._leader, self._warn, self._key_of = leader, warn, key_of
        self._others = [Lookup(other, key_of) for other in others]
        self._warned: set[str] = set()

    def load(self, number: int) -> Minibatch:
        joined = self._leader.load(number)
        for other in self._others:
            places = other.find(joined.ids)
            if len(missing := joined.ids[places < 0]):
                self._warn_of_missing(other.path, self._key_of(int(missing[0])))
                joined = Indexed(joined).gather(np.flatnonzero(places >= 0))
            joined = replace(joined, streams=joined.streams | other.gather(places[places >= 0]).streams)
        return joined

    def _warn_of_missing(self, path: str, id: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            message = f"{path} has no sequence with id {id}, which {self.path} has; all such sequences are left out"
            help = "deserializers are joined by sequence id; lines without ids count from 0"
            self._warn(Diagnostic(message, Span(path), help=help, severity="warning"))


class Lookup:
    """Keeps each sequence's id, and two chunks. Files in the same order are thus read once for each pass."""

    def __init__(self, chunks: Chunks, key_of: Callable[[int], str] = str) -> None:
        self.path = chunks.path
        self._load = lru_cache(2)(lambda number: Indexed(chunks.load(number)))
        ids = [self._load(number).minibatch.ids for number in range(len(chunks.chunk_samples))]
        self._firsts = offsets(np.array([len(each) for each in ids]))
        self._ids, self._places, counts = np.unique(np.concatenate(ids), return_index=True, return_counts=True)
        if len(repeated := self._ids[counts > 1]):
            message = (
                f"several sequences of {self.path} have the id {key_of(int(repeated[0]))}, so it cannot be joined by id"
            )
            help = "keep the lines of a sequence together; only the first deserializer may repeat an id"
            raise error(message, Span(self.path), help=help)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Each sequence's number in the file, or -1."""
        if not len(self._ids):
            return np.full(len(ids), -1)
        at = np.searchsorted(self._ids[:-1], ids)
        return np.where(self._ids[at] == ids, self._places[at], -1)

    def gather(self, places: np.ndarray) -> Minibatch:
        return gather_from(self._load, self._firsts, places)
