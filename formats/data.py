"""Samples in memory, as readers give them and writers take them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class HmmFiles(NamedTuple):
    """What describes the units of lattices, as a node names it."""

    symbols: str
    tying: str
    state_list: str
    transitions: str


class LatticeUse(NamedTuple):
    """The criterion for which an input holds lattices."""

    criterion: str
    states: int  # that it scores
    files: HmmFiles | None  # if the node names them; else the reader does


@dataclass(frozen=True)
class StreamSpec:
    """What the network expects of one input."""

    name: str
    shape: tuple[int, ...]  # of one sample, in array order: BrainScript's, reversed
    sparse: bool = False  # as declared; a file may still feed a dense input sparsely
    other_names: tuple[str, ...] = ()  # after `y = x` the input has two, and a file may use either
    axis: str = ""  # the name of its dynamic axis, where a reader may need to know which inputs share one
    lattices: LatticeUse | None = None
    may_be_empty: bool = False  # the transcripts of a `CTC` may, so a sequence of a text file need not have them
    needs_marks: bool = False  # `ForwardBackward` finds a label only where a sample has a 2


@dataclass(slots=True)
class Csr:
    """Sparse samples: sample r has `values[indptr[r]:indptr[r + 1]]` at those flat `indices`. Repeats add up."""

    indptr: np.ndarray  # int64, starts at 0
    indices: np.ndarray  # int64, in range
    values: np.ndarray

    def ascending(self) -> Csr:
        """The same samples, with the indices of each in order and its repeats added up."""
        counts = self.indptr[1:] - self.indptr[:-1]
        if counts.max(initial=0) < 2:
            return self
        rows = np.repeat(np.arange(len(counts)), counts)
        new_row = np.diff(rows) > 0
        if (new_row | (np.diff(self.indices) > 0)).all():
            return self
        order = np.lexsort((self.indices, rows))
        firsts = np.flatnonzero(np.append(True, new_row | (np.diff(self.indices[order]) > 0)))
        sums = np.add.reduceat(self.values[order], firsts)
        return Csr(np.searchsorted(firsts, self.indptr), self.indices[order[firsts]], sums)


@dataclass(slots=True)
class Samples:
    """Packed sequences: `data` is `(samples, *shape)` or sparse. Without `lengths` each sample is a sequence."""

    data: np.ndarray | Csr
    lengths: np.ndarray | None = None  # int64


@dataclass(slots=True)
class Minibatch:
    """The same whole sequences of every stream."""

    streams: dict[str, Samples]
    ids: np.ndarray  # int64: each sequence's id in the file, or else its position there, from 0
    progress: float  # the share of the input that has been read, up to 1
