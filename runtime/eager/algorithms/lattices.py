"""The passes over a lattice in torch's operators, one utterance after another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from brainc.lowering.algorithms.lattices import ShareByState, WeighPaths
from brainc.lowering.ir.graph import Value
from brainc.lowering.ir.lattice_words import SLOTS, SPARE, TRANSITIONS, Aligned, Edge, Header, Node, Segment
from brainc.lowering.sequences import axis_of
from brainc.runtime.layout import Layouts


def _index(x: Tensor, limit: int) -> Tensor:
    return torch.where((x >= 0) & (x < limit), x, 0).long()


class _Lattice:
    """One lattice's words. Each place that it gives has a whole record behind it."""

    def __init__(self, words: Tensor) -> None:
        self.words = words

    def place(self, at: Tensor | int) -> Tensor:
        return _index(self.words[at], len(self.words) - SPARE + 1)

    def records(self, part: Header, size: int) -> Tensor:
        first, end = int(self.place(part)), int(self.place(part + 1))
        return first + size * torch.arange(max(end - first, 0) // size, device=self.words.device)

    def lists(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """For each item of the lists that these fields name: the number of its list, and the item."""
        first, end = self.place(fields), self.place(fields + 1)
        owners, steps = _spread((end - first).clamp(min=0))
        return owners, self.place(first[owners] + steps)

    def spans(self, segments: Tensor, frames: int) -> tuple[Tensor, Tensor, Tensor]:
        """The first frame of each, its number of frames, and the place of its path."""
        start, path = _index(self.words[segments + Segment.START], frames + 1), self.place(segments + Segment.PATH)
        room = torch.minimum(frames - start, len(self.words) - path)
        return start, torch.minimum(_index(self.words[segments + Segment.FRAMES], frames + 1), room), path


def _spread(counts: Tensor) -> tuple[Tensor, Tensor]:
    """So many items for each owner: their owners, and their numbers from 0."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners), device=counts.device) - (counts.cumsum(0) - counts)[owners]


def _utterances(layouts: Layouts, *pairs: tuple[Value, Tensor]) -> list[tuple[Tensor, ...]]:
    """Each tensor cut into the sequences of its value's axis, for those whose first part can be a lattice."""
    parts = (x.split(layouts[axis_of(value)].lengths.tolist()) for value, x in pairs)
    return [each for each in zip(*parts, strict=True) if len(each[0]) >= len(Header) + SPARE]


def align_segments(value: Value, tensors: Sequence[Tensor], layouts: Layouts) -> list[Tensor]:
    alignment = torch.zeros_like(tensors[0])
    pairs = *zip(value.inputs, tensors, strict=True), (value.inputs[0], alignment)
    for words, likelihoods, reference, result in _utterances(layouts, *pairs):
        _align(_Lattice(words), likelihoods, reference, result)
    return [alignment]


def _align(lattice: _Lattice, likelihoods: Tensor, reference: Tensor, result: Tensor) -> None:
    words, segments = lattice.words, lattice.records(Header.SEGMENTS, len(Segment))
    start, frames, path = lattice.spans(segments, len(reference))
    fields = torch.arange(TRANSITIONS, device=words.device)
    states = _index(words[segments[:, None] + Segment.FIRST_STATE + fields[:SLOTS]], likelihoods.shape[1])
    matrix = words[lattice.place(segments + Segment.MATRIX)[:, None] + fields].view(-1, SLOTS + 1, SLOTS + 1)
    entries, moves, exits, skip = matrix[:, 0, :SLOTS], matrix[:, 1:, :SLOTS], matrix[:, 1:, SLOTS], matrix[:, 0, SLOTS]
    scores, came_from = entries, []
    for step in range(max(frames.tolist(), default=0)):
        best, source = (scores[:, :, None] + moves).max(1)
        heard = likelihoods[(start + step).clamp(max=len(reference) - 1)[:, None], states]
        scores = torch.where((step < frames)[:, None], (best if step else entries) + heard, scores)
        came_from.append(source)
    score, slot = (scores + exits).max(1)
    correct = torch.zeros_like(score)
    for step in reversed(range(len(came_from))):
        live = (step < frames).nonzero()[:, 0]
        state = states[live, slot[live]]
        result[path[live] + step] = state.to(result.dtype)
        correct[live] += state == reference[start[live] + step]
        slot[live] = came_from[step][live, slot[live]]
    result[segments + Aligned.SCORE] = torch.where(frames > 0, score, skip)
    result[segments + Aligned.CORRECT] = correct


def weigh_paths(value: Value, tensors: Sequence[Tensor], layouts: Layouts) -> list[Tensor]:
    assert isinstance(value.op, WeighPaths)
    layout, shares = layouts[axis_of(value.inputs[0])], torch.zeros_like(tensors[0])
    totals = shares.new_zeros(layout.sequences, dtype=torch.float64)
    parts = (x.split(layout.lengths.tolist()) for x in (*tensors, shares))
    for number, (words, alignment, result) in enumerate(zip(*parts, strict=True)):
        if len(words) >= len(Header) + SPARE:
            totals[number] = _weigh(value.op, _Lattice(words), alignment.double(), result)
    return [totals, shares]


def _weigh(op: WeighPaths, lattice: _Lattice, alignment: Tensor, result: Tensor) -> Tensor | float:
    words, edges = lattice.words.double(), lattice.records(Header.EDGES, len(Edge))
    nodes = lattice.records(Header.NODES, len(Node)).tolist()
    if not nodes:
        return 0.0
    owners, segments = lattice.lists(edges + Edge.SEGMENTS)
    acoustic, correct = (words.new_zeros(len(edges)).index_add(0, owners, alignment[segments + x]) for x in Aligned)
    correct = correct * words[edges + Edge.IS_SPEECH]
    language = op.language_factor * words[edges + Edge.LANGUAGE_SCORE] + op.word_penalty
    weights = (language + acoustic) / op.acoustic_divisor - op.boost * correct
    sources, targets = lattice.place(edges + Edge.FROM), lattice.place(edges + Edge.TO)
    before, correct_before = _sweep(nodes, sources, targets, weights, correct, len(words))
    after, correct_after = _sweep(nodes[::-1], targets, sources, weights, correct, len(words))
    total, expected = before[nodes[-1]], correct_before[nodes[-1]]
    shares = (before[sources] + weights + after[targets] - torch.where(total == -math.inf, 0, total)).exp()
    if op.accuracy:
        shares = shares * (correct_before[sources] + correct + correct_after[targets] - expected)
    result.copy_(words.new_zeros(len(words)).index_add(0, segments, shares[owners]))
    return expected if op.accuracy else total


def _sweep(
    nodes: list[int], sources: Tensor, targets: Tensor, weights: Tensor, correct: Tensor, places: int
) -> tuple[Tensor, Tensor]:
    """At each node's place: the logarithm of the weights of all ways to it, and their expected correct frames."""
    scores, expected = weights.new_zeros(places), weights.new_zeros(places)
    for node in nodes[1:]:
        own = (targets == node).nonzero()[:, 0]
        ways = scores[sources[own]] + weights[own]
        scores[node] = ways.logsumexp(0)
        if scores[node] != -math.inf:
            expected[node] = (ways.softmax(0) * (expected[sources[own]] + correct[own])).sum()
    return scores, expected


def share_by_state(value: Value, tensors: Sequence[Tensor], layouts: Layouts) -> list[Tensor]:
    assert isinstance(value.op, ShareByState)
    by_state = tensors[0].new_zeros(len(tensors[-1]), value.op.states)
    pairs = zip(value.inputs, (*tensors[:-1], by_state), strict=True)
    for words, alignment, shares, result in _utterances(layouts, *pairs):
        lattice = _Lattice(words)
        segments = lattice.records(Header.SEGMENTS, len(Segment))
        start, frames, path = lattice.spans(segments, len(result))
        owners, steps = _spread(frames)
        states = _index(alignment[path[owners] + steps], value.op.states)
        result.index_put_((start[owners] + steps, states), shares[segments[owners]], accumulate=True)
    return [by_state]
