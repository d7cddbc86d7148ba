"""Functions that only hand their arguments to an operation do so in the right order."""

import numpy as np
import pytest

PRELUDE = """
x = Input {2}; p = ConstantFromString ('0.25\n0.5'); im = NewReshape (BS.Constants.Range (8) + ReduceSum (x), (4:2:1))
K (value) = ConstantTensor (value, (2:1))
y = """
VALUES = {
    "CrossEntropy (x, p + 0 * x)": np.log(4),
    "Logistic (x, p + 0 * x)": np.log(8),
    "MatrixL1Reg (x - 3)": 5,
    "MatrixL2Reg (x + 3)": 5,
    "MaxPooling (im, 2, 1, 1, 1)": [[2, 3, 4], [6, 7, 8]],
    "AveragePooling (im, 2, 2, 2, 1)": [3.5, 5.5],
    "MaxUnpooling (-MaxPooling (im, 2, 2, 2, 2), im, (2:2), stride=2, autoPadding=false)": [[0] * 4, [0, -6, 0, -8]],
    "BatchNormalization (x, K (6), K (1), K (-1), K (3), epsilon=1)": [7, 4],
    "PerDimMeanVarNormalization (x, 3, p)": [-0.5, -1.5],
    "PerDimMeanVarDeNormalization (x, 3, p)": [7, 3],
    "Dropout (x)": [1, 0],
}


@pytest.mark.parametrize(("expression", "expected"), VALUES.items())
def test_value(run, same, expression, expected):
    same(run(PRELUDE + expression, x=[[[1, 0]]]).y, [expected])


def test_trace_passes_its_input_on(run, same):
    with pytest.warns(UserWarning, match="Trace"):
        same(run(PRELUDE + "Trace (x, say='x')", x=[[[1, 0]]]).y, [[1, 0]])
