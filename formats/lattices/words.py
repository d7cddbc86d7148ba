"""Unpacks a lattice, with the HMMs of its units, into the words of `lowering/ir/lattice_words.py`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brainc.formats.files import Damaged
from brainc.formats.lattices.archive import Lattice, require_room
from brainc.formats.lattices.hmms import Hmms
from brainc.formats.packing import offsets
from brainc.formats.sequences import runs
from brainc.lowering.ir.lattice_words import MARK, SPARE, TRANSITIONS, Edge, Header, Node, Segment

LEAST_LANGUAGE_SCORE = -200  # as in CNTK, a lower one counts as 0


@dataclass(frozen=True)
class _Segments:
    """The distinct tokens. Many edges differ only in their language scores, or in some of their units."""

    units: np.ndarray
    starts: np.ndarray
    durations: np.ndarray
    of_token: np.ndarray
    edges: np.ndarray  # those that have the first segment, then those that have the second, and so on
    edge_bounds: np.ndarray


class _Words:
    """Words that are filled part after part."""

    def __init__(self, sizes: dict[str, int], dtype: np.dtype) -> None:
        bounds = offsets(np.array(list(sizes.values()))).tolist()
        require_room(bounds[-1] + SPARE)
        self.all = np.zeros(bounds[-1] + SPARE, dtype)
        self.start, self._sizes = dict(zip(sizes, bounds, strict=False)), sizes

    def part(self, name: str) -> np.ndarray:
        return self.all[self.start[name] :][: self._sizes[name]]

    def put_lists(self, name: str, places: np.ndarray, bounds: np.ndarray, records: np.ndarray, field: int) -> None:
        """A list for each record."""
        self.part(name)[:] = places
        records[:, field], records[:, field + 1] = self.start[name] + bounds[:-1], self.start[name] + bounds[1:]


def checked_units(lattice: Lattice, hmms: Hmms, units_of_symbols: np.ndarray) -> np.ndarray:
    """Each token's. Raises `Damaged` if the lattice does not fit the HMMs."""
    if (highest := lattice.symbols.max(initial=0)) >= len(units_of_symbols):
        raise Damaged(f"it uses the symbol number {highest}, which its symbol list does not have")
    units = units_of_symbols[lattice.symbols]
    _require_path(lattice, lattice.edge_of_token[~hmms.can_last(units, lattice.durations)])
    return units


def unpack(lattice: Lattice, units: np.ndarray, hmms: Hmms, dtype: np.dtype) -> np.ndarray:
    segments = _segments(lattice, units)
    matrices, matrix_of_segment = np.unique(hmms.matrices[segments.units], return_inverse=True)
    sizes = {
        "header": len(Header),
        "segments": len(segments.units) * len(Segment),
        "edges": len(lattice.sources) * len(Edge),
        "nodes": len(lattice.times) * len(Node),
        "frames": lattice.frames + 1,
        "matrices": len(matrices) * TRANSITIONS,
        **dict.fromkeys(("edges of segments", "segments of edges"), len(units)),
        **dict.fromkeys(("incoming", "outgoing"), len(lattice.sources)),
        "covering": int(segments.durations.sum()),
    }
    words = _Words(sizes, dtype)
    words.part("header")[:] = MARK, lattice.frames, *(words.start[x] for x in ("segments", "edges", "nodes", "frames"))
    words.part("matrices")[:] = hmms.transitions[matrices].ravel()
    _put_segments(words, segments, hmms.states[segments.units], matrix_of_segment)
    _put_edges(words, lattice, segments.of_token, lattice.edge_of_token[units == hmms.silence])
    _put_nodes(words, lattice)
    _put_frames(words, segments, lattice.frames)
    return words.all


def _segments(lattice: Lattice, units: np.ndarray) -> _Segments:
    before, edge_of_token = offsets(lattice.durations), lattice.edge_of_token
    edge_starts = lattice.times[lattice.sources] - before[offsets(lattice.token_counts)[:-1]]
    starts = before[:-1] + edge_starts[edge_of_token]
    keys = starts << 47 | lattice.durations << 31 | units
    order = np.argsort(keys, kind="stable")
    is_new = np.diff(keys[order], prepend=-1) != 0
    of_token = np.empty(len(units), np.int64)
    of_token[order] = np.cumsum(is_new) - 1
    firsts, bounds = order[is_new], np.append(np.flatnonzero(is_new), len(units))
    return _Segments(units[firsts], starts[firsts], lattice.durations[firsts], of_token, edge_of_token[order], bounds)


def _require_path(lattice: Lattice, impossible: np.ndarray) -> None:
    """`impossible` are the edges with a unit whose HMM cannot take its number of frames. No path takes those."""
    sources, targets = np.delete(lattice.sources, impossible), np.delete(lattice.targets, impossible)
    if np.bincount(targets, minlength=len(lattice.times))[1:].all():  # each node then has a way back to the start
        return
    is_reached = np.arange(len(lattice.times)) == 0
    while len(fresh := targets[is_reached[sources] & ~is_reached[targets]]):
        is_reached[fresh] = True
    if not is_reached[-1]:
        cause = (
            f"; edge {impossible[0]} has a unit whose HMM cannot take so many or so few frames"
            if len(impossible)
            else ""
        )
        raise Damaged(f"no path leads from its first node to its last{cause}")


def _put_segments(words: _Words, segments: _Segments, states: np.ndarray, matrices: np.ndarray) -> None:
    records = words.part("segments").reshape(-1, len(Segment))
    records[:, Segment.START], records[:, Segment.FRAMES] = segments.starts, segments.durations
    records[:, Segment.MATRIX] = words.start["matrices"] + matrices * TRANSITIONS
    records[:, Segment.PATH] = words.start["covering"] + offsets(segments.durations)[:-1]  # there are as many of those
    records[:, Segment.FIRST_STATE :] = states
    edges = words.start["edges"] + segments.edges * len(Edge)
    words.put_lists("edges of segments", edges, segments.edge_bounds, records, Segment.EDGES)


def _put_edges(words: _Words, lattice: Lattice, segments: np.ndarray, with_silence: np.ndarray) -> None:
    records, scores = words.part("edges").reshape(-1, len(Edge)), lattice.language_scores
    records[:, Edge.FROM] = words.start["nodes"] + lattice.sources * len(Node)
    records[:, Edge.TO] = words.start["nodes"] + lattice.targets * len(Node)
    records[:, Edge.LANGUAGE_SCORE] = np.where(scores < LEAST_LANGUAGE_SCORE, 0, scores)
    records[:, Edge.IS_SPEECH] = 1
    records[with_silence, Edge.IS_SPEECH] = lattice.token_counts[with_silence] > 1
    places = words.start["segments"] + segments * len(Segment)
    words.put_lists("segments of edges", places, offsets(lattice.token_counts), records, Edge.SEGMENTS)


def _put_nodes(words: _Words, lattice: Lattice) -> None:
    records, count = words.part("nodes").reshape(-1, len(Node)), len(lattice.times)
    sides = (
        ("incoming", Node.INCOMING, lattice.targets, Node.NEEDS_FROM_START, lattice.sources + 1),
        ("outgoing", Node.OUTGOING, lattice.sources, Node.NEEDS_FROM_END, count - lattice.targets),
    )
    for name, field, nodes, needs_field, needs in sides:
        edges = words.start["edges"] + np.argsort(nodes, kind="stable") * len(Edge)
        words.put_lists(name, edges, offsets(np.bincount(nodes, minlength=count)), records, field)
        most = np.zeros(count, np.int64)
        np.maximum.at(most, nodes, needs)
        records[:, needs_field] = most


def _put_frames(words: _Words, segments: _Segments, frames: int) -> None:
    covered = runs(segments.starts, segments.durations)
    places = np.repeat(words.start["segments"] + np.arange(len(segments.units)) * len(Segment), segments.durations)
    words.part("covering")[:] = places[np.argsort(covered.astype(np.uint16), kind="stable")]  # a radix sort
    words.part("frames")[:] = words.start["covering"] + offsets(np.bincount(covered, minlength=frames))
