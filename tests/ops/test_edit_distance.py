"""The edit distance, against a plain recursion."""

import math
import random

import pytest
import torch
from programs.reference.transcripts import count_edits
from support import DEVICE, module

from brainc import Packed

TWO_AXES = "words = DynamicAxis (); a = Input {4}; b = SparseInput {4, dynamicAxis=words}\n"


def rates(net, first, second):
    a, b = (torch.tensor([x for xs in side for x in xs], dtype=torch.int64, device=DEVICE) for side in (first, second))
    a = Packed(torch.eye(4, device=DEVICE)[a], list(map(len, first)))
    return [y.item() for y in net(a=a, b=Packed(b, list(map(len, second)))).values()]


@pytest.mark.parametrize("penalties", [(1, 1, 1), (2, 0.5, 1.5)])
def test_random_pairs(backend, penalties):
    """With as many frames as tokens, the value is the number of edits."""
    options = "subPen={}, delPen={}, insPen={}".format(*penalties)
    net, draw = module(f"{TWO_AXES}y = EditDistanceError (a, b, {options})", backend), random.Random(0)
    sizes = (0, 1, 3, 6) if backend == "triton" else (0, 1, 2, 15, 16, 17, 40)
    for _ in range(1 if backend == "triton" else 6):
        first, second = ([draw.choices(range(3), k=n) for n in (5, *draw.choices(sizes, k=3))] for _ in "ab")
        assert rates(net, first, second) == [
            sum(count_edits(a, b, *penalties) for a, b in zip(first, second, strict=True))
        ]


def test_runs_are_merged_before_tokens_are_ignored(backend):
    text = TWO_AXES + "y = EditDistanceError (a, b, squashInputs=true, tokensToIgnore=(3:2))\n"
    text += "x = EditDistanceError (a, b, squashInputs=true, tokensToIgnore=(3:2), perSecondInput=true)"
    net = module(text, backend, outputs=["y", "x"])
    # (0, 0, 1) and (1) become (0) and (1, 0), by 3 edits; there are 8 frames.
    assert rates(net, [[0, 0, 3, 0, 1, 2], [1, 1]], [[0, 0], [1, 2, 0]]) == pytest.approx([3 * 8 / 4, 3 * 8 / 3])
    assert rates(net, [[3]], [[1]]) == [math.inf, 1]
    assert rates(net, [[3]], [[]]) == rates(net, [], []) == [0, 0]
