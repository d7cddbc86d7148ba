"""The form in which a lattice reaches its criterion: a sequence of numbers, called *words*, made of records.

A header is followed by the segments, the edges, the nodes and the frames, and then by what those point to. Each class
below names the words of one kind of record. A *place* is the number of a word within its own lattice, and a *list* is
a run of places: a field that names one holds where it begins, and the next field where it ends.

The form holds what it needs of the HMMs, so no kernel depends on them. It lives only in memory, and may change.
"""

from __future__ import annotations

from enum import IntEnum

MARK = 7_654_321  # tells a lattice from other numbers
SLOTS = 3  # the most states of a unit. One with fewer has slots that cannot be entered
TRANSITIONS = (SLOTS + 1) ** 2  # the words of a matrix: from the entry and each slot, to each slot and the exit
SPARE = TRANSITIONS  # words at the end, so that a whole record can be read at any place before them


class Header(IntEnum):
    """The last four are places, and each part ends where the next begins."""

    MARK = 0
    FRAME_COUNT = 1
    SEGMENTS = 2
    EDGES = 3
    NODES = 4
    FRAMES = 5  # a word for each frame and one more: the bounds of the lists of the segments that cover a frame


class Segment(IntEnum):
    """One unit over some frames. All the edges that have it share it."""

    START = 0  # its first frame
    FRAMES = 1
    MATRIX = 2  # the place of its log transition probabilities
    PATH = 3  # the first of as many places as it has frames, at which the alignment keeps its states
    EDGES = 4
    EDGES_END = 5
    FIRST_STATE = 6  # the network's output for each slot
    SECOND_STATE = 7
    THIRD_STATE = 8


class Edge(IntEnum):
    """One word of speech."""

    FROM = 0  # the places of two nodes
    TO = 1
    LANGUAGE_SCORE = 2
    IS_SPEECH = 3  # 0 for a lone `sil`, whose frames never count as correct
    SEGMENTS = 4
    SEGMENTS_END = 5


class Node(IntEnum):
    """Every edge leads to a later node. The first node is the start, and the last is the end."""

    INCOMING = 0
    INCOMING_END = 1
    NEEDS_FROM_START = 2  # how many nodes, counted from the first, include all that lead to it
    OUTGOING = 3
    OUTGOING_END = 4
    NEEDS_FROM_END = 5  # how many, counted from the last, include all that it leads to


class Aligned(IntEnum):
    """What the alignment gives for a segment, at the segment's own place."""

    SCORE = 0  # of its best path
    CORRECT = 1  # the frames in which that is in the reference state


def transition(source: int | None, target: int | None) -> int:
    """Where a matrix has the move between two slots. None is the entry, or the exit."""
    return (0 if source is None else source + 1) * (SLOTS + 1) + (SLOTS if target is None else target)
