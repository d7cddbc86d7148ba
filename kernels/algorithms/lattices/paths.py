"""The forward-backward pass over a lattice's edges, in logarithms and in double precision."""

from __future__ import annotations

import math
from typing import NamedTuple

from brainc.kernels.algorithms.lattices.team import Team, Turn
from brainc.kernels.algorithms.lattices.words import Mask, Region, Words
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression
from brainc.lowering.algorithms.lattices import WeighPaths
from brainc.lowering.ir.graph import DType
from brainc.lowering.ir.lattice_words import Aligned, Edge, Header, Node, Segment

_WEIGHT, _CORRECT, _SHARE = range(3)  # what the room keeps for an edge, from the edge's own place on
_ZERO, _NEVER = e.number(0, DType.DOUBLE), e.number(-math.inf, DType.DOUBLE)


class _Direction(NamedTuple):
    """The fields of the words that a sweep follows, and those of the room in which it keeps a node's results."""

    edges: int
    needs: int
    neighbour: int
    score: int  # the logarithm of the weights of all ways between the node and the sweep's first
    expected: int  # their correct frames


_FORWARD = _Direction(Node.INCOMING.value, Node.NEEDS_FROM_START.value, Edge.FROM.value, 0, 1)
_BACKWARD = _Direction(Node.OUTGOING.value, Node.NEEDS_FROM_END.value, Edge.TO.value, 2, 3)


def _double(x: Expression) -> Expression:
    return e.cast(x, DType.DOUBLE)


def _unless_never(x: Expression) -> Expression:
    """What can be taken from minus infinity without giving NaN."""
    return e.where(e.equal(x, _NEVER), _ZERO, x)


class Paths:
    """One lattice's paths. `room` has a double for each word."""

    def __init__(self, op: WeighPaths, team: Team, words: Words, room: Region) -> None:
        self._op, self._team, self._code, self._words, self._room = op, team, team.code, words, room
        self._edges = words.records("edges", Header.EDGES, len(Edge))
        self._nodes = words.records("nodes", Header.NODES, len(Node))
        self._last_node = self._code.define("last_node", self._nodes.place(e.larger(self._nodes.count - 1, 0)))

    def total(self, alignment: Region) -> Expression:
        self._weigh_edges(alignment)
        self._sweep(_FORWARD)
        return self._room.load(self._last_node + (_FORWARD.expected if self._op.accuracy else _FORWARD.score))

    def store_shares(self, result: Region) -> None:
        """After `total`."""
        self._team.barrier()
        self._sweep(_BACKWARD)
        self._share_among_edges()
        segments = self._words.records("segments", Header.SEGMENTS, len(Segment))
        with self._team.each("segment", segments.count) as (number, mask):
            segment = self._code.define("segment", segments.place(number))
            (share,) = self._sums(["share"], segment + Segment.EDGES.value, self._room, _SHARE, mask)
            result.store(self._code, segment, share, mask)

    def _sums(self, names: list[str], field: Expression, region: Region, first: int, mask: Mask) -> list[Expression]:
        """Over the list in a field, of some neighbouring numbers that a region keeps for each item."""
        begin, count = self._words.list("items", field, mask)
        sums = [self._code.mutable(name, e.broadcast(_ZERO, field.lanes)) for name in names]
        with self._team.along("item", count, mask) as (item, live):
            place = self._words.place("place", begin + item, live)
            for number, total in enumerate(sums, first):
                self._code.assign(total, total + _double(region.load(place + number, live)))
        return list(sums)

    def _weigh_edges(self, alignment: Region) -> None:
        op, code, words = self._op, self._code, self._words
        with self._team.each("edge", self._edges.count) as (number, mask):
            edge = code.define("edge", self._edges.place(number))
            names = [field.name.lower() for field in Aligned]
            acoustic, correct = self._sums(names, edge + Edge.SEGMENTS.value, alignment, 0, mask)
            correct = code.define("correct", correct * _double(words.region.load(edge + Edge.IS_SPEECH.value, mask)))
            language = _double(words.number("language", edge + Edge.LANGUAGE_SCORE.value, mask))
            weight = (language * op.language_factor + op.word_penalty + acoustic) / op.acoustic_divisor
            self._room.store(code, edge + _WEIGHT, weight - correct * op.boost if op.boost else weight, mask)
            self._room.store(code, edge + _CORRECT, correct, mask)

    def _sweep(self, way: _Direction) -> None:
        code, nodes = self._code, self._nodes

        def node_at(number: Expression) -> Expression:
            return nodes.place(number) if way is _FORWARD else self._last_node - number * nodes.size

        def needs(turn: Turn) -> Expression:
            return self._words.index("needs", node_at(turn[0]) + way.needs, nodes.count + 1, turn[1])

        for field in (way.score, way.expected):
            self._room.store(code, node_at(e.number(0)) + field, _ZERO, None)
        self._team.barrier()
        with self._team.in_waves(nodes.count, needs) as (number, mask):
            self._join_ways(way, code.define("node", node_at(number)), mask)

    def _join_ways(self, way: _Direction, node: Expression, mask: Mask) -> None:
        team, code, words, room = self._team, self._code, self._words, self._room
        first, count = words.list("edges", node + way.edges, mask)

        def through(item: Expression, live: Mask) -> tuple[Expression, Expression]:
            edge = words.place("edge", first + item, live)
            other = words.place("other", edge + way.neighbour, live)
            score = code.define("score", room.load(other + way.score, live) + room.load(edge + _WEIGHT, live))
            return score, room.load(other + way.expected, live) + room.load(edge + _CORRECT, live)

        peaks = team.accumulator("peaks", _NEVER)
        with team.across("item", count, mask) as (item, live):
            team.update(peaks, e.larger(peaks, through(item, live)[0]), live)
        peak = code.define("peak", _unless_never(team.combined("peak", "maximum", peaks)))
        masses, moments = team.accumulator("masses", _ZERO), team.accumulator("moments", _ZERO)
        with team.across("item", count, mask) as (item, live):
            score, correct = through(item, live)
            term = code.define("term", e.call("exp", score - peak))
            team.update(masses, masses + term, live)
            if self._op.accuracy:
                team.update(moments, moments + term * correct, live)
        mass = team.combined("mass", "add", masses)
        moment = team.combined("moment", "add", moments) if self._op.accuracy else None
        team.barrier()
        room.store(code, node + way.score, e.call("log", mass) + peak, mask)
        if moment is not None:
            room.store(code, node + way.expected, e.where(e.equal(mass, 0), _ZERO, moment / mass), mask)

    def _share_among_edges(self) -> None:
        code, words, room = self._code, self._words, self._room
        total = code.define("total", _unless_never(code.define("total", room.load(self._last_node + _FORWARD.score))))
        expected = code.define("expected", room.load(self._last_node + _FORWARD.expected))
        with self._team.each("edge", self._edges.count) as (number, mask):
            edge = code.define("edge", self._edges.place(number))
            source = words.place("source", edge + Edge.FROM.value, mask)
            target = words.place("target", edge + Edge.TO.value, mask)

            def through(before: int, own: int, after: int) -> Expression:
                places = source + before, edge + own, target + after
                first, second, third = (room.load(place, mask) for place in places)
                return first + second + third

            share = code.define("posterior", e.call("exp", through(_FORWARD.score, _WEIGHT, _BACKWARD.score) - total))
            if self._op.accuracy:
                share = code.define(
                    "share", share * (through(_FORWARD.expected, _CORRECT, _BACKWARD.expected) - expected)
                )
            self._team.barrier()
            room.store(code, edge + _SHARE, share, mask)
            self._team.barrier()
