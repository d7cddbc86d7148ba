"""What `check` says about a faulty use of each operation, and about cycles that cannot be stepped through."""

import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.reader import parse_network

PRELUDE = """x = Input {(8:6:3)}; m = Input {(8:6:3)}; v = Input {5}; c = Input {1}; P (dims) = ParameterTensor {dims}
Conv (u, k) = Convolution (P (0), u, k, mapDims=3, autoPadding=false); Down (u) = MaxPooling (u, 2, 2, 2, 2)
Norm (u, n) = BatchNormalization (u, P (n), P (n), P (n), P (n), spatial=true)
"""

# An expression, and the phrases of its one error.
REFUSALS = {
    "Convolution (P (3:3:2:4), x, (3:3), mapDims=4)": "needs weights of [3 x 3 x 3 x 4], not [3 x 3 x 2 x 4]",
    "Convolution (m, x, (8:6))": "weights to be the same for all samples",
    "Convolution (P (0), v, (3:3), mapDims=4)": "2 values in its kernel|NewReshape",
    "Convolution (P (3:3:0:4), Input {(8:6)}, (3:3), mapDims=4)": "no axis of channels|(8:6:1)",
    "Convolution (P (0), x, (3:7), mapDims=4, autoPadding=false)": "window of 7 on axis 2|only 6",
    "Convolution (P (0), x, (3:3), mapDims=4, stride=0)": "at least 1 for `stride`",
    "Convolution (P (0), x, None, mapDims=4)": "one for each axis",
    "Convolution (P (0), x, (3:3), mapDims=4, stride=2, autoPadding=false, lowerPad=1, upperPad=1)": "fill axis 1",
    "Convolution (P (0), x, (3:3), mapDims=4, sharing=false, dilation=2)": "`sharing=false` is not supported|Times",
    "Convolution (P (0), x, (3:3), mapDims=(2:1:2))": "only on the last axis",
    "Convolution (P (0), Input {(4:4:4:4)}, (3:3:3:3), mapDims=2)": "slides along 4 axes",
    "Convolution (P (0), v, 3, mapDims=2, imageLayout='HWC')": "(channels : width : height)",
    "ConvolutionTranspose (P (0), x, (3:3:2), mapDims=2)": "2 input channels|has 3",
    "ConvolutionTranspose (P (0), x, (3:3:2), stride=2, outputShape=(17:12:2))": "axis 1 can have 15 to 16",
    "ConvolutionTranspose (P (0), x, (3:3:2), outputShape=(8:6))": "with 3 axes",
    "ConvolutionTranspose (P (0), x, (3:3:2), autoPadding=false, lowerPad=9)": "no values are left",
    "Pooling (x, 'mean', (2:2))": "'max', 'average'",
    "Pooling (x, 'max', (2:2), imageLayout='HWC')": "'HWC'|TransposeDimensions",
    "Pooling (x, 'max', (2:2), autoPadding=false, lowerPad=2)": "nothing but padding",
    "MaxUnpooling (x, Down (x), (2:2), stride=2)": "needs [2 x 2 x 3]|come first",
    "ROIPooling (x, v, (2:2))": "(4 : count)",
    "ROIPooling (v, Input {4}, (2:2))": "needs an image",
    "ROIPooling (x, Input {4}, 2)": "(width : height)",
    "BatchNormalization (x, P (8), P (3), P (3), P (3), spatial=true)": "3 values for its scale",
    "BatchNormalization (c, 1, 0, 0, 1)": "a parameter to keep its running mean",
    "BatchNormalization (c, P (1), P (1), P (1), P (1), epsilon=-1)": "`epsilon` to be at least 0",
    "Mean (P (3))": "needs a sequence",
    "OptimizedRNNStack (P (4:4), v, 4)": "weights of [4 x 44]|(0:0)",
    "OptimizedRNNStack (P (0:0), v, 4, recurrentOp='LSTM')": "did you mean `lstm`",
    "OptimizedRNNStack (P (0:0), v, 4, axis=2)": "static axis is not supported|axis=-1",
    "CrossEntropyWithSoftmax (c, v)": "cannot compare [1] with [5]|not a class's number",
    "SquareError (Input {(2:3)}, Input {(3:2)})": "cannot compare [2 x 3] with [3 x 2]",
    "CrossEntropyWithSoftmax (v, v, axis=2)": "has no axis 2",
    "ClassificationError (v, v, topN=1.5)": "whole number|`topN`",
    "ClassificationError (x, m, topN=2, axis=3)": "not both",
    "CosDistanceWithNegativeSamples (v, v, 1, c)": "constant whole number|`numNegSamples`",
    "LambdaRank (c, v, c)": "one prediction for each sample",
    "Crop (v, v)": "at least two axes",
    "Crop (x, m, xOffset=1)": "both offsets, or neither",
    "Crop (x, m, ancestors=x)": "two `ancestors`",
    "Crop (x, m)": "no path from `x` and `m`|ancestors=(a : b)|xOffset=0",
    "Crop (x, m, ancestors=(x : Exp (m)))": "back to its ancestor",
    "Crop (x, t); t = Transpose (Conv (x, (3:3)))": "`t`, made by `Transpose`, has no coordinate map|xOffset=0",
    "Crop (x, Down (x))": "scales differ on axis 1",
    "Crop (Conv (x, (1:3)), x)": "negative offset on axis 2",
    "Crop (Slice (0, 5, x), Conv (x, (3:3)))": "axis 1: 1 + 6 exceeds 5",
    "Crop (x, Slice (0, 6, x) + Slice (2, 8, x))": "paths that disagree|(0, 0)|(2, 0)",
    "v + PastValue (0, z); z = FutureValue (0, y)": "one recurrence with|`z` <- `y` <- `PastValue` <- `z`",
    "v + PastValue (0, y) + FutureValue (0, y)": "one recurrence with|two recurrences",
    "v + PastValue (0, y, initialState=BS.Sequences.Last (y))": "initial state that depends on the recurrence",
    "v + PastValue (0, s); s = ReduceSum (y, axis='sequence')": "all steps|`s` <- `y` <- `PastValue` <- `s`",
    **{
        f"v + PastValue (5, {whole})": f"`{whole.split()[0].split('.')[-1]}` needs all steps|the cycle is"
        for whole in (
            *("ReduceMax (y, axis='batch')", "SumElements (y)", "SquareError (y, v)", "Mean (y)", "MatrixL1Reg (y)"),
            *("OptimizedRNNStack (P (0:0), y, 5)", "Slice (1, 0, y, axis=-1)", "Where (ReduceSum (y))"),
        )
    },
    "v + PastValue (5, BS.Sequences.First (y))": "First` needs all steps",
    "v + PastValue (5, BS.Sequences.Gather (c, y))": "Gather` needs all steps",
    "v + PastValue (5, Norm (y, 5))": "`BatchNormalization` needs all steps",
}


@pytest.mark.parametrize(("expression", "phrases"), REFUSALS.items())
def test_refusal(expression, phrases):
    with pytest.raises(Error) as caught:
        parse_network(f"{PRELUDE}y = {expression}", "net.bs")
    (only,) = caught.value.diagnostics
    assert only.span.file == "net.bs"
    assert [
        phrase for phrase in phrases.split("|") if phrase not in "\n".join([only.message, only.help, *only.notes])
    ] == []


def test_a_cycle_is_shown_on_each_line_that_it_passes_through():
    with pytest.raises(Error) as caught:
        parse_network("x = Input {1}\na = x + p\nb = Tanh (a)\nf = FutureValue (1, b)\np = PastValue (1, f)\nz = -b")
    (only,) = caught.value.diagnostics
    assert {only.span.line, *(label.span.line for label in only.labels)} == {2, 3, 4, 5}


def test_what_works_on_one_sample_may_be_in_a_cycle():
    step = "ReduceSum (h) + CosDistance (h, v) + GatherPacked (Argmax (h), P (5:5))"
    step += " + CrossEntropyWithSoftmax (v, h, axis=1)"
    assert parse_network(f"{PRELUDE}h = PastValue (5, y); y = v + {step}").find("y").type.shape == (5,)


def test_more_best_scores_than_classes_draw_a_warning():
    (warning,) = parse_network(f"{PRELUDE}y = ClassificationError (v, v, topN=6)").warnings
    assert "best 6 of 5" in warning.message


def test_a_product_whose_weights_wait_keeps_its_further_axes_in_a_cycle():
    text = "h = PastValue (4, y) .* Constant (1); y = P (4:0) * h + P (4:0) * NewReshape (v, (5:1))"
    assert parse_network(PRELUDE + text).find("y").type.shape == (4, 1)


def test_trace_warns_that_it_prints_nothing():
    network = parse_network(f"{PRELUDE}y = Trace (v, say='v', format={{ type = 'category' }})")
    assert ["prints nothing" in warning.message for warning in network.warnings] == [True]
    assert network.find("y").type == network.find("v").type
