"""BS.Loop, BS.Boolean, BS.Constants and BS.Sequences, on values worked out by hand."""

import numpy as np
import pytest

X, C = [[1, 2, 3, 4], [5, 6]], [[0, 1, 0, 1], [1, 0]]
TEXT = "x = Input {1}; c = Input {1}; big = x > 2; y = "

PLAIN = {
    "BS.Loop.Previous (x)": [[0.1, 1, 2, 3], [0.1, 5]],
    "BS.Loop.Next (x, initialState=9)": [[2, 3, 4, 9], [6, 9]],
    "BS.Loop.PreviousOrDefault (x)": [[0, 1, 2, 3], [0, 5]],
    "BS.Loop.PreviousOrDefault (x, defaultValue=BS.Sequences.Last (x))": [[4, 1, 2, 3], [6, 5]],
    "BS.Loop.NextOrDefault (x, defaultValue=Constant (7))": [[2, 3, 4, 7], [6, 7]],
    "BS.Loop.IsFirst (x)": [[1, 0, 0, 0], [1, 0]],
    "BS.Loop.IsLast (x)": [[0, 0, 0, 1], [0, 1]],
    "BS.Loop.IsFirstN (3, x)": [[1, 1, 1, 0], [1, 1]],
    "BS.Loop.IsLastN (2, x)": [[0, 0, 1, 1], [1, 1]],
    "BS.Loop.Iteration (x)": [[1, 2, 3, 4], [1, 2]],
    "BS.Loop.Count (x)": [4, 2],
    "BS.Boolean.Not (c)": [[1, 0, 1, 0], [0, 1]],
    "BS.Boolean.And (big, c)": [[0, 0, 0, 1], [1, 0]],
    "BS.Boolean.Or (big, c)": [[0, 1, 1, 1], [1, 1]],
    "BS.Boolean.Xor (big, c)": [[0, 1, 1, 0], [0, 1]],
    "BS.Boolean.If (c, x, -1)": [[-1, 2, -1, 4], [5, -1]],
    "BS.Constants.ZeroesLike (x) + BS.Constants.One": [[1, 1, 1, 1], [1, 1]],
    "BS.Constants.ZeroSequenceLike (x) + BS.Constants.Zero": [[0, 0, 0, 0], [0, 0]],
    "BS.Constants.OnesLike (x)": [[1, 1, 1, 1], [1, 1]],
    "BS.Constants.ZeroesLike1 (Splice (x : x))": [np.zeros((4, 2)), np.zeros((2, 2))],
    "BS.Sequences.First (x) .* BS.Constants.Range (3) + BS.Constants.OnesTensor (3)": [[1, 2, 3], [1, 6, 11]],
    "BS.Sequences.Gather (c, x)": [[2, 4], [5]],
    "BS.Sequences.Scatter (c, 10 * BS.Sequences.Gather (c, x))": [[0, 20, 0, 40], [50, 0]],
    "BS.Sequences.Scatter (BS.Loop.IsFirst (x), BS.Sequences.Last (x))": [[4, 0, 0, 0], [6, 0]],
    "BS.Sequences.BroadcastSequenceAs (c, BS.Sequences.Last (x))": [[4, 4, 4, 4], [6, 6]],
    "BS.Sequences.Map (Negate, x)": [[-1, -2, -3, -4], [-5, -6]],
    "BS.Sequences.PastValueWindow (3, x).value": [[4, 3, 2], [6, 5, 0]],
    "BS.Sequences.PastValueWindow (3, x, axis=3).valid": [[1, 1, 1], [1, 1, 0]],
    "BS.Sequences.PastValueWindow (2, Splice ((x : -x), axis=2)).value": [[[4, 3], [-4, -3]], [[6, 5], [-6, -5]]],
}
RECURRENT = {
    "BS.Boolean.Toggle (c)": [[0, 1, 1, 0], [1, 1]],
    "BS.Boolean.Toggle (c, initialValue=BS.Boolean.True)": [[1, 0, 0, 1], [0, 0]],
    "BS.Sequences.FoldL (Digit, 9, x); Digit (step, value) = 10 * value + step": [91234, 956],
    "BS.Sequences.FoldR (Digit, 9, x); Digit (step, value) = 10 * value + step": [94321, 965],
    "BS.Sequences.FoldL (Plus, BS.Sequences.First (x), x)": [11, 16],
    "BS.Sequences.FoldL (ElementTimes, 1, BS.Sequences.Gather (x < 5, x))": [24, 1],
}


@pytest.mark.parametrize(("expression", "expected"), [*PLAIN.items(), *RECURRENT.items()])
def test_value(run, same, backend, expression, expected):
    columns = {name: [np.reshape(s, (-1, 1)) for s in sequences] for name, sequences in (("x", X), ("c", C))}
    same(run(TEXT + expression, backend, **columns).y, expected)
