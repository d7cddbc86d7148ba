"""Operations along one sequence. Each operand is that sequence's steps."""

import math

import torch
from programs.reference.samples import flat, reduced


def where(node, weights):
    steps, total = [], 0.0
    for step, weight in enumerate(weights.flatten().tolist()):
        total += weight
        while len(steps) < total * (1 - 2**-52):
            steps.append(step)
    return torch.tensor(steps, dtype=torch.float64)


def end(node, x):
    if not len(x):
        return x.sum(0, keepdim=True)
    return x[:1] if node.op.name == "SequenceFirst" else x[-1:]


def _lstm(fed, recurrent, h, c):
    write, keep, candidate, show = (fed + recurrent).chunk(4)
    c = keep.sigmoid() * c + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * c.tanh(), c


def _gru(fed, recurrent, h, c):
    reset, keep, _ = (fed + recurrent).sigmoid().chunk(3)
    candidate = (fed.chunk(3)[2] + reset * recurrent.chunk(3)[2]).tanh()
    return (1 - keep) * candidate + keep * h, c


_CELLS = {
    "lstm": (_lstm, 4),
    "gru": (_gru, 3),
    "rnnTanh": (lambda fed, recurrent, h, c: ((fed + recurrent).tanh(), c), 1),
    "rnnReLU": (lambda fed, recurrent, h, c: ((fed + recurrent).relu(), c), 1),
}


def stack(node, weights, x):
    (cell, gates), hidden = _CELLS[node.attrs["recurrentOp"]], node.attrs["hiddenDims"]
    directions, x = (1, -1) if node.attrs["bidirectional"] else (1,), flat(x)
    widths = [x.shape[1], *[node.type.size] * (node.attrs["numLayers"] - 1)]
    shapes = [(gates * hidden, n) for width in widths for _ in directions for n in (width, hidden)]
    *pieces, rest = flat(weights)[0].split([*map(math.prod, shapes), len(shapes) * gates * hidden])
    matrices, biases = map(torch.reshape, pieces, shapes), iter(rest.chunk(len(shapes)))
    for _ in widths:
        halves = []
        for direction in directions:
            fed, matrix, bias = x @ next(matrices).T + next(biases), next(matrices), next(biases)
            h, c, states = x.new_zeros(hidden), x.new_zeros(hidden), x.new_zeros(len(x), hidden)
            for step in range(len(x))[::direction]:
                h, c = cell(fed[step], matrix @ h + bias, h, c)
                states[step] = h
            halves.append(states)
        x = torch.cat(halves, 1)
    return x


RULES = {
    "Where": where,
    "TimeSlice": lambda node, x: x[node.attrs["begin"] : node.attrs["end"] or None],
    "SequenceFirst": end,
    "SequenceLast": end,
    "ReduceElements": lambda node, x: reduced(node.attrs["reduction"], x.movedim(0, -1))[None],
    "OptimizedRNNStack": stack,
}
