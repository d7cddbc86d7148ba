"""The offsets that `Crop` finds."""

import pytest

from brainc.dsl.reader import parse_network

PRELUDE = """
x = Input {(32:24:2)}; m = Input {(32:24:1)}
Conv (v, k, stride=1, pad=false, dilation=1) =
    Convolution (ParameterTensor {0}, v, k, mapDims=2, stride=stride, autoPadding=pad, dilation=dilation)
Up (v, k) = ConvolutionTranspose (ParameterTensor {0}, v, (k:k:2), mapDims=2, stride=2, autoPadding=false)
Down (v) = MaxPooling (v, 2, 2, 2, 2)
"""
OFFSETS = {
    "Crop (x, x)": (0, 0),
    "Crop (x, Conv (Conv (x, (3:5)), (5:3)))": (3, 3),
    "Crop (x, Conv (x, (4:2)))": (1, 0),
    "Crop (x, Conv (x, (3:3), dilation=(2:3)))": (2, 3),
    "Crop (x, Conv (x, (5:5), pad=true))": (0, 0),
    "Crop (ReLU (x) + 1, Dropout (Softmax (Conv (x, (3:3)), axis=3)) .* ParameterTensor {(1:1:2)})": (1, 1),
    "Crop (Up (Down (x), 6), x)": (2, 2),
    "Crop (x, Up (Conv (Down (x), (3:5)), 2))": (2, 4),
    "Crop (Down (x), Down (Conv (x, (7:5))))": (1, 1),  # 1.5 is cut off
    "Crop (x, Crop (x, Input {(9:9)}, xOffset=4, yOffset=7))": (4, 7),
    "Crop (x, Slice (5, 20, Slice (2, 9, x, axis=2)))": (5, 2),
    "Crop (x, ReduceSum (Splice (Conv (x, (3:3)) : Conv (x, (3:3)), axis=3), axis=3))": (1, 1),
    "Crop (x, MaxUnpooling (Down (v), v, (2:2), stride=2, autoPadding=false)); v = Conv (x, (5:3))": (2, 1),
    "Crop (m, Conv (x, (5:3)), ancestors=(m : x))": (2, 1),
    "Crop (m, Conv (x, (5:3)), ancestors=(x : m))": (2, 1),
    "new ComputationNode { operation = 'Crop'; inputs = (Conv (m, (3:3)) : Conv (x, (7:5)) : m : x) }": (2, 1),
    # A second level of skip connections passes through a crop that cut off half a cell.
    "Crop (x, Up (Crop (Down (x), v) + v, 2)); v = Down (Conv (x, (7:7)))": (3, 3),
    # What lies behind the nearest common ancestor does not matter.
    "Crop (v, Conv (v, (3:3))); v = Slice (0, 30, x) + Slice (2, 32, Transpose (Transpose (x)))": (1, 1),
    "Crop (v, Conv (v, (3:3))); v = Slice (0, 30, x) + Slice (2, 32, x)": (1, 1),
    "Crop (Up (Down (h), 6), h); h = x + PastValue (0, y)": (2, 2),
}


@pytest.mark.parametrize(("expression", "offsets"), OFFSETS.items())
def test_offsets(expression, offsets):
    assert parse_network(f"{PRELUDE}y = {expression}").find("y").attrs["offsets"] == offsets


def test_a_deep_network_with_many_paths():
    text = f"{PRELUDE}h[i:0..3000] = if i == 0 then x else h[i-1] + Tanh (h[i-1]); y = Crop (x, Conv (h[3000], (3:3)))"
    assert parse_network(text).find("y").attrs["offsets"] == (1, 1)
