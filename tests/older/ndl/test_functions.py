"""NDL's functions give what NumPy says that they should, and so does their translation to BrainScript."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from support import cli

import brainc
from brainc.dsl.evaluate import stdlib
from brainc.dsl.export.rebuilding import NodeRecord
from brainc.dsl.export.spelling import Text, spell
from brainc.dsl.network.graph import REQUIRED
from brainc.dsl.ops import OPS
from brainc.formats.models.opening import open_networks
from brainc.older.builders import builders

X = np.random.default_rng(0).normal(size=24)
HWC, CHW = X.reshape(3, 4, 2), X.reshape(2, 3, 4).transpose(1, 2, 0)  # both as height, width, channels
ONES = "init=fixedValue, value=1"


def windows(image, height, width, padding=0):
    padded = np.pad(image, [(padding, padding)] * 2 + [(0, 0)])
    return sliding_window_view(padded, (height, width), axis=(0, 1))


def planes(image):
    return image.transpose(2, 0, 1)


CASES = {
    "x = Input(24); y = RowSlice(2, 3, x)": X[2:5],
    "x = Input(24); n = 4; y = RowStack(RowSlice(n, n, x), x)": np.r_[X[4:8], X],
    "x = Input(24); y = RowRepeat(x, 2)": np.r_[X, X],
    "x = Input(4, 6); y = Transpose(x)": X.reshape(6, 4).T,
    "x = Input(24); y = Scale(Const(-0.5), ReLU(x))": -0.5 * np.maximum(X, 0),
    "x = Input(24); y = Times(Constant(2, rows=1, cols=24), Cos(x))": 2 * np.cos(X).sum(),
    "x = Input(24); y = Clip(Const(0), Const(0.5), x)": X.clip(0, 0.5),
    "x = Input(24); y = ErrorPrediction(Hardmax(Negate(x)), x, Const(23))": 1,
    "x = Input(24); y = ErrorPrediction(Hardmax(Negate(x)), x, Const(24))": 0,
    'x = Input(24); W = Parameter(2, 1, init=fromFile, initFromFilePath="w.txt"); y = Times(W, RowSlice(0, 1, x))': X[0]
    * np.array([2, 3]),
    "x = Image(4, 3, 2); y = MaxPooling(x, 2, 3, 2, 1)": windows(HWC, 3, 2)[:, ::2].max((3, 4)),
    "x = Image(4, 3, 2, imageLayout=cudnn); y = AveragePooling(x, 2, 3, 1, 1, imageLayout=cudnn)": planes(
        windows(CHW, 3, 2).mean((3, 4))
    ),
    "x = Input(24); y = MaxPooling(Reshape(x, 24, imageWidth=4, imageChannels=2), 4, 1, 1, 1)": HWC.max(1),
    "x = Input(24); r = Reshape(x, 24, imageWidth=4, imageHeight=3, imageChannels=2, imageLayout=cudnn)\n"
    'y = Pooling(r, "max", {4, 1, 1}, autoPadding=false)': planes(CHW).max(2),
    f"x = Image(4, 3, 2); W = Parameter(1, 12, {ONES}); y = Convolution(W, x, 3, 2, 1, 1, 1)": windows(HWC, 2, 3).sum(
        (2, 3, 4)
    ),
    f"x = Image(4, 3, 2); W = Parameter(1, 0, {ONES}); y = Convolve(W, x, 3, 3, 1, 1, 1, zeroPadding=true)": windows(
        HWC, 3, 3, 1
    ).sum((2, 3, 4)),
    f"x = Input(4, 3, 2); W = Parameter(1, 4, {ONES}); c = 2\n"
    "y = Convolution(W, x, {2, 1, c}, mapCount=1, stride={2, 1, c}, autoPadding={false})": windows(CHW, 1, 2)[
        :, ::2
    ].sum((2, 3, 4)),
    f"x = Image(4, 3, 2); b = ImageParameter(1, 1, 2, {ONES}); y = Plus(x, b)": X + 1,
    "x = Input(4, 3, 2); like = Constant(0, rows=2, cols=2); y = Crop(x, like, 2, 1)": planes(CHW)[:, 1:, 2:],
    f"x = Input(24); k = Parameter(24, 1, {ONES}); m = Parameter(24, 1, {ONES}, needGradient=false)\n"
    "v = Parameter(24, 1, init=fixedValue, value=3, learningRateMultiplier=0)\n"
    "y = BatchNormalization(x, k, k, m, v, epsilon=1, eval=false)": (X - 1) / 2 + 1,
    "x = Input(24, 1, 1); W = Parameter(1, 4, init=bilinear, kernelWidth=4, kernelHeight=1)\n"
    "y = Convolution(W, x, {4, 1, 1}, mapCount=1, stride={4, 1, 1}, autoPadding=false)": X.reshape(6, 4)
    @ [0.25, 0.75, 0.75, 0.25],
}


def value_of(path, **options):
    net = brainc.compile(path, backend="torch", precision="double", **options).eval()
    shape = open_networks(path, builders=builders()).first.find("x").type.shape
    (result,) = net(x=[torch.tensor(X).reshape(1, *shape[::-1])]).values()
    return result[0].detach().numpy().ravel()


@pytest.mark.parametrize("text", CASES)
def test_a_function_and_its_translation(files, text):
    files(a_ndl=f"{text}\nOutputNodes = (y)", w_txt="2\n3\n")
    cli("convert", "a.ndl", "-o", "a.bs")
    for path in ("a.ndl", "a.bs"):
        np.testing.assert_allclose(value_of(path), np.ravel(CASES[text]), rtol=1e-12)


def test_every_function_of_nodes_can_be_translated():
    for name, op in OPS.items():
        if op.arity[0] and all(field.default is not REQUIRED for field in op.fields.values()) and not op.late:
            function = spell(NodeRecord("", name), [Text("x")] * op.arity[0]).text.split()[0]
            assert function in ("x", "new") or function in stdlib.definitions(), name


AWKWARD = """\
FF(in, if) = [ W = Parameter(if, 0, init=how); T = Times(w, IN) ]
Deep(x, n) = [ FF = FF(x, n, how=Gaussian); Deep = Tanh(ff); dead = Parameter(3) ]
Bare(x) = FF(x, 24, how=uniform)
Short(x) = Sigmoid(Plus(x, first.FF.T))
Tied(layer, x) = [ n = 24; m = n; old = PastValue(m, out); out = Plus(Times(layer.FF.W, x), old) ]
Same(x) = [ Same = x ]
size = 24
x = Input(size, tag=feature)
first = Deep(x, size)
second = Deep(Short(first), size)
Slice = Bare(same(second))
2nd = Tied(first, Slice)
renamed = 2nd
y = Plus(Exp(2nd, tag=eval), Deep(x, 24))
OutputNodes = y
"""


def test_a_translation_keeps_names_macros_and_values(files):
    files(a_ndl=AWKWARD)
    cli("convert", "a.ndl", "-o", "a.bs")
    with pytest.warns(UserWarning, match="starts as zeros"):
        expected = value_of("a.ndl")
    np.testing.assert_allclose(value_of("a.bs", params="a.params.safetensors"), expected, rtol=1e-6)
    lines = Path("a.bs").read_text().splitlines()
    assert {
        "FFMacro (in, if_) = {",
        "    W = ParameterTensor {(if_:0), init='gaussian'}",
        "Bare (x) = FFMacro_2 (x, 24)",
        "Short (x, first_FF_T) = Sigmoid (x + first_FF_T)",
        "first = DeepMacro (x, size)",
        "second = DeepMacro (unnamed1, size)",
        "outputNodes = (y)",
    } <= set(lines), lines


def test_the_result_of_a_script_is_translated(files):
    model = "m = [ x = Input(24); W = Parameter(2, 24, init=gaussian); z = Times(W, x) ]"
    files(a_mel=f"{model}\ny = Tanh(z, tag=output)\nSaveModel(m, never.model)")
    cli("convert", "a.mel", "-o", "a.bs")
    assert "W = ParameterTensor {(2:24), init='gaussian'}" in Path("a.bs").read_text()
    np.testing.assert_allclose(value_of("a.bs", params="a.params.safetensors"), value_of("a.mel"), rtol=1e-6)
    assert not Path("never.model").exists()
