"""The passes that follow segments through their frames: Viterbi's search, and the sums by frame and state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from brainc.kernels.algorithms.lattices.team import Team
from brainc.kernels.algorithms.lattices.words import Mask, Region, Words, as_index, both
from brainc.kernels.ir import expressions as e
from brainc.kernels.ir.expressions import Expression, Pointer
from brainc.kernels.ir.statements import Code
from brainc.lowering.ir.graph import DType
from brainc.lowering.ir.lattice_words import SLOTS, Aligned, Header, Segment, transition

_BASE = 4  # for each slot, the one before it on its best path is a digit of one number


class Utterance(NamedTuple):
    """The rows of its frames, and the states of each."""

    start: Expression
    frames: Expression
    states: int

    def offset(self, frame: Expression, state: Expression) -> Expression:
        return (self.start + frame) * self.states + state


def _best(code: Code, candidates: Sequence[Expression]) -> tuple[Expression, Expression]:
    """The largest, and the number of the first that is. NaN wins."""
    best, which = code.define("candidate", candidates[0]), e.as_expression(0)
    for number, candidate in enumerate(candidates[1:], 1):
        candidate = code.define("candidate", candidate)
        which = code.define("which", e.where(candidate > best, number, which), temporary=True)
        best = code.define("best", e.larger(best, candidate), temporary=True)
    return best, which


def _chosen(slot: Expression, options: Sequence[Expression]) -> Expression:
    chosen = options[0]
    for number, option in enumerate(options[1:], 1):
        chosen = e.where(e.equal(slot, number), option, chosen)
    return chosen


class _Search:
    """Finds one segment's best path, in each lane. Until it has, the path's places hold the ways back."""

    def __init__(self, team: Team, words: Words, utterance: Utterance, segment: Expression, mask: Mask) -> None:
        self._team, self._words, self._utterance, self._mask = team, words, utterance, mask
        self._start = words.index("start", segment + Segment.START.value, utterance.frames + 1, mask)
        self._path = words.place("path", segment + Segment.PATH.value, mask)
        frames = words.index("frames", segment + Segment.FRAMES.value, utterance.frames + 1, mask)
        room = e.smaller(utterance.frames - self._start, words.count - self._path)
        self._frames = team.code.define("frames", e.smaller(frames, room))
        self._matrix = words.place("matrix", segment + Segment.MATRIX.value, mask)
        fields = (segment + (Segment.FIRST_STATE + slot) for slot in range(SLOTS))
        self._states = [words.index("state", field, utterance.states, mask) for field in fields]

    def _transition(self, name: str, source: int | None, target: int | None) -> Expression:
        return self._words.number(name, self._matrix + transition(source, target), self._mask)

    def forward(self, likelihoods: Pointer, result: Region) -> tuple[Expression, Expression]:
        """The best path's score, and its last slot."""
        team, code, slots = self._team, self._team.code, range(SLOTS)

        def heard(slot: int, frame: Expression, mask: Mask) -> Expression:
            return e.load(likelihoods, self._utterance.offset(frame, self._states[slot]), mask)

        has_frames = code.define("has_frames", both(self._mask, self._frames > 0))
        entries = (self._transition("entry", None, slot) + heard(slot, self._start, has_frames) for slot in slots)
        scores = [code.mutable("score", entry) for entry in entries]
        moves = [[self._transition("move", source, target) for source in slots] for target in slots]
        with team.along("step", self._frames, self._mask, begin=1) as (step, live):
            frame = code.define("frame", self._start + step)
            found = [_best(code, [x + move for x, move in zip(scores, into, strict=True)]) for into in moves]
            for slot, (best, _) in enumerate(found):
                team.update(scores[slot], best + heard(slot, frame, live), live)
            ways_back = sum(source * _BASE**slot for slot, (_, source) in enumerate(found))
            result.store(code, self._path + step, ways_back, live)
        best, last = _best(code, [scores[slot] + self._transition("exit", slot, None) for slot in slots])
        return code.define("score", e.where(has_frames, best, self._transition("skip", None, None))), last

    def back(self, last: Expression, reference: Pointer, result: Region) -> Expression:
        """Stores the path's states, and counts those that are the reference's."""
        team, code = self._team, self._team.code
        slot, correct = code.mutable("slot", last), code.mutable("correct", e.broadcast(e.number(0), last.lanes))
        with team.along("steps_back", self._frames, self._mask) as (steps_back, live):
            team.barrier()
            step = code.define("step", self._frames - 1 - steps_back)
            state, place = code.define("state", _chosen(slot, self._states)), code.define("place", self._path + step)
            ways_back = as_index(code, "ways_back", result.load(place, both(live, step > 0)), _BASE**SLOTS)
            result.store(code, place, state, live)
            is_correct = e.equal(state, e.load(reference, self._utterance.start + self._start + step, live))
            team.update(correct, correct + e.cast(is_correct, DType.INDEX), live)
            code.assign(slot, _chosen(slot, [ways_back // _BASE**number % _BASE for number in range(SLOTS)]))
        return correct


def align_segments(
    team: Team, words: Words, utterance: Utterance, likelihoods: Pointer, reference: Pointer, result: Region
) -> None:
    code, segments = team.code, words.records("segments", Header.SEGMENTS, len(Segment))
    with team.each("segment", segments.count) as (number, mask):
        segment = code.define("segment", segments.place(number))
        search = _Search(team, words, utterance, segment, mask)
        score, last = search.forward(likelihoods, result)
        correct = search.back(last, reference, result)
        team.barrier()
        result.store(code, segment + Aligned.SCORE.value, score, mask)
        result.store(code, segment + Aligned.CORRECT.value, correct, mask)


def clear_states(team: Team, utterance: Utterance, result: Pointer) -> None:
    """Of the team's frames."""
    begin, end = (utterance.offset(frame, e.number(0)) for frame in team.share(utterance.frames))
    with team.over("element", begin, end) as (element, mask):
        team.code.store(result, element, 0, mask)


def share_by_state(
    team: Team, words: Words, utterance: Utterance, alignment: Region, shares: Region, result: Pointer
) -> None:
    """A frame has one lane, which adds its segments in order. So each run gives the same bits."""
    code, lists = team.code, words.place("frame_lists", Header.FRAMES.value)
    with team.each("frame", utterance.frames) as (frame, mask):
        first, count = words.list("covering", code.define("field", e.smaller(lists + frame, words.count - 2)), mask)
        with team.along("item", count, mask) as (item, live):
            segment = words.place("segment", first + item, live)
            step = frame - words.index("start", segment + Segment.START.value, frame + 1, live)
            place = e.smaller(words.place("path", segment + Segment.PATH.value, live) + step, words.count - 1)
            state = as_index(code, "state", alignment.load(place, live), utterance.states)
            code.store(result, utterance.offset(frame, state), shares.load(segment, live), live, adds=True)
