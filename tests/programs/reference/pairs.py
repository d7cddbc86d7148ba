"""Pairs of steps. A value on a pair axis has, for each sequence, a sample for each pair in the order of `listed`."""

import torch
from programs.reference.samples import reduced


def pairing_of(node):
    return node.type.axis.pairing if node.type.axis else None


def listed(pairing, queries, keys):
    """The steps i and j of the pairs, for those `queries` and that many keys."""
    pairs = [
        (i, j)
        for i in queries
        for j in range(keys)
        if (j <= i or not pairing.causal) and (abs(i - j) < pairing.window or not pairing.window)
    ]
    return torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T


def across(node, x, pairs, queries):
    """`pairs` are those of x, as `listed` gives them."""
    results = [reduced(node.attrs["reduction"], x[pairs[0] == i].movedim(0, -1)) for i in queries]
    if node.attrs["reduction"].startswith("arg"):  # it counts the steps of the sequence, and not those of the window
        steps = [torch.cat([pairs[1][pairs[0] == i], torch.tensor([-1])]) for i in queries]
        results = [j[best.long()].double() for j, best in zip(steps, results, strict=True)]
    return torch.stack(results) if results else x[:0]
