"""CTC and the edit distance. Each operand is a list of its sequences."""

import math
from collections import defaultdict
from functools import cache
from itertools import groupby

import torch
from programs.reference.samples import flat

from brainc.dsl.network.types import DEFAULT_AXIS


def _tokens(x):
    return flat(x).argmax(1).tolist()


def _loss(z, labels, blank, deadlines=None):
    """A path's state is how many labels it has begun, and whether it is still at the last of them."""
    paths = {(0, False): z.new_zeros(())}
    for time, scores in enumerate(flat(z).log_softmax(1)):
        arriving = defaultdict(list)
        for (begun, at_label), score in paths.items():
            moves = [(begun, False), (begun, True)][: 1 + at_label]
            if begun < len(labels) and not (at_label and labels[begun - 1] == labels[begun]):
                moves.append((begun + 1, True))
            for n, is_label in moves:
                if not deadlines or time <= (deadlines[n - 1] if is_label else deadlines[n] - 1):
                    arriving[n, is_label].append(score + scores[labels[n - 1] if is_label else blank])
        paths = {state: torch.stack(scores).logsumexp(0) for state, scores in arriving.items()}
    ends = [score for (begun, _), score in paths.items() if begun == len(labels)]
    total = torch.stack(ends).logsumexp(0) if ends else z.new_tensor(-math.inf)
    if flat(z).log_softmax(1).isnan().any():
        return z.new_tensor(math.nan)
    return z.new_zeros(()) if total == -math.inf else -total


def _sum(terms):
    return sum(terms, torch.zeros((), dtype=torch.float64))


def ctc(node, scores, labels):
    return _sum(_loss(z, _tokens(y), node.attrs["blank"]) for z, y in zip(scores, labels, strict=True))


def forward_backward(node, graph, scores):
    def loss(y, z):
        marked = [time for time, peak in enumerate(flat(y).amax(1)) if peak == 2]
        labels, blank, delay = _tokens(y[marked]), node.attrs["blank"], node.attrs["delay"]
        deadlines = [end + delay for end in [*marked[1:], len(z)][: len(marked)]]
        return _loss(z, labels, blank, [*deadlines, math.inf] if delay >= 0 else None)

    return _sum(map(loss, graph, scores))


def count_edits(a, b, substitution=1, deletion=1, insertion=1):
    @cache
    def best(i, j):
        """Its cost, and its edits."""
        if not i or not j:
            return i * deletion + j * insertion, i + j
        if a[i - 1] == b[j - 1]:
            return best(i - 1, j - 1)
        ways = (best(i - 1, j - 1), substitution), (best(i, j - 1), insertion), (best(i - 1, j), deletion)
        return min(((cost + penalty, edits + 1) for (cost, edits), penalty in ways), key=lambda way: way[0])

    return [best(i, j) for i in range(len(a) + 1) for j in range(len(b) + 1)][-1][1]


def edit_distance(node, *operands):
    def kept(x):
        tokens = [token for token, _ in groupby(_tokens(x))] if node.attrs["squashInputs"] else _tokens(x)
        return [token for token in tokens if token not in node.attrs["tokensToIgnore"]]

    first, second = ([kept(x) for x in operand] for operand in operands)
    penalties = [node.attrs[key] for key in ("subPen", "delPen", "insPen")]
    edits = sum(count_edits(a, b, *penalties) for a, b in zip(first, second, strict=True))
    framed = [x.type.axis == DEFAULT_AXIS for x in node.inputs] == [False, True]
    frames, tokens = (sum(map(len, x)) for x in (operands[framed], second if node.attrs["perSecondInput"] else first))
    return torch.tensor(edits * frames, dtype=torch.float64) / (tokens if edits else 1)


RULES = {"CTC": ctc, "ForwardBackward": forward_backward, "EditDistanceError": edit_distance}
