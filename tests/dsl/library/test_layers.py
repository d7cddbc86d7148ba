"""The layers without a recurrence, against NumPy and torch.nn.functional."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from brainc.dsl.reader import parse_network

LENGTHS = (3, 1, 2)
VECTOR, IMAGE = "x = Input {3}\n", "x = Input {(7:6:2)}\n"


def shapes(result):
    return {name: value.shape for name, value in result.p.items()}


def on_images(function, x, *parameters, **options):
    """A torch function of each sequence, with parameters in torch's axis order."""
    return [function(torch.tensor(s), *(torch.tensor(p.T) for p in parameters), **options).numpy() for s in x]


def test_dense_layer(run, same, draw, backend):
    x = draw(LENGTHS, 3)
    got = run(VECTOR + "y = DenseLayer {4, activation=Tanh} (x)", backend, x=x)
    assert shapes(got) == {"y.arrayOfFunctions[0].W": (4, 3), "y.arrayOfFunctions[0].b": (4,)}
    same(got.y, [np.tanh(s @ got.p["y.arrayOfFunctions[0].W"].T + got.p["y.arrayOfFunctions[0].b"]) for s in x])


@pytest.mark.parametrize(
    ("arguments", "shape", "product"),
    [
        ("4", (4, 7, 6, 2), "owhc,nchw->no"),
        ("(4:5)", (4, 5, 7, 6, 2), "opwhc,nchw->npo"),
        ("4, inputRank=2", (4, 7, 6), "owh,nchw->nco"),
        ("4, mapRank=2", (4, 7), "ow,nchw->ncho"),
    ],
)
def test_linear_layer_takes_the_axes_that_it_is_told_to(run, same, draw, arguments, shape, product):
    x = draw(LENGTHS, 2, 6, 7)
    got = run(IMAGE + f"y = LinearLayer {{{arguments}, bias=false}} (x)", x=x)
    assert shapes(got) == {"y.W": shape}
    same(got.y, [np.einsum(product, got.p["y.W"], s) for s in x])


def test_initial_values_follow_the_options(run, draw):
    got = run("x = Input {300}; y = LinearLayer {100, initBias=2, initValueScale=3} (x)", fresh=True, x=draw([1], 300))
    bound = 3 * np.sqrt(6 / 400)
    assert 0.99 * bound < np.abs(got.p["y.W"]).max() <= bound
    assert got.p["y.b"].tolist() == [2] * 100


def test_a_layer_shares_its_parameters_between_calls(run, same, draw):
    x = draw(LENGTHS, 3)
    got = run(VECTOR + "f = LinearLayer {3, bias=false}; y = f (f (x))", x=x)
    assert shapes(got) == {"f.W": (3, 3)}
    same(got.y, [s @ got.p["f.W"].T @ got.p["f.W"].T for s in x])


@pytest.mark.parametrize("transpose", [False, True])
def test_embedding_layer(run, same, draw, transpose):
    x = draw(LENGTHS, 3)
    got = run(VECTOR + f"y = EmbeddingLayer {{2, transpose={str(transpose).lower()}}} (x)", x=x)
    same(got.y, [s @ (got.p["y.E"] if transpose else got.p["y.E"].T) for s in x])


@pytest.mark.parametrize(
    ("expression", "x"),
    [
        ("EmbeddingLayer {2, embeddingPath=path, transpose=true} (Pass (x))", [[0, 0, 1], [1, 0, 0]]),
        ("Embedding (2, x, embeddingPath=path, sparseInput=true)", [[0, 0, 1], [1, 0, 0]]),
        ("Embedding (2, x, inputDim=3, embeddingPath=path)", [[2], [0]]),
    ],
)
def test_an_embedding_from_a_file_is_not_trained(run, same, tmp_path, expression, x):
    (tmp_path / "words.txt").write_text("1 2\n3 4\n5 6\n")
    got = run(f"path = '{tmp_path / 'words.txt'}'; x = Input {{{len(x[0])}}}; y = {expression}", x=[x])
    assert not got.learned
    same(got.y, [[[5, 6], [1, 2]]])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("", {}),
        (", pad=true", {"padding": 1}),
        (", stride=(2:1)", {"stride": (1, 2)}),
        (", dilation=2", {"dilation": 2}),
        (", lowerPad=2, upperPad=2", {"padding": 2}),
    ],
)
def test_convolutional_layer(run, same, draw, ours, theirs):
    x = draw(LENGTHS, 2, 6, 7)
    got = run(IMAGE + f"y = ConvolutionalLayer {{4, (3:3), activation=ReLU{ours}}} (x)", x=x)
    assert shapes(got) == {"y.W": (3, 3, 2, 4), "y.b": (1, 1, 4)}
    linear = on_images(functional.conv2d, x, got.p["y.W"], got.p["y.b"].ravel(), **theirs)
    same(got.y, [s.clip(0) for s in linear])


def test_a_kernels_fans_count_its_window(run, draw):
    text = "x = Input {(3:3:20)}; y = ConvolutionalLayer {30, (3:3)} (x)"
    bound = np.sqrt(6 / (9 * 20 + 9 * 30))
    assert 0.99 * bound < np.abs(run(text, fresh=True, x=draw([1], 20, 3, 3)).p["y.W"]).max() <= bound


def test_convolution_transpose_layer(run, same, draw):
    x = draw(LENGTHS, 2, 6, 7)
    got = run(IMAGE + "y = ConvolutionTransposeLayer {4, (3:2), 2, stride=(2:2:4)} (x)", x=x)
    assert shapes(got) == {"y.W": (3, 2, 4, 2), "y.b": (1, 1, 4)}
    same(got.y, on_images(functional.conv_transpose2d, x, got.p["y.W"], got.p["y.b"].ravel(), stride=2))


def test_bilinear_upsampling_interpolates(run, same, draw):
    x = draw(LENGTHS, 2, 6, 7)
    got = run(IMAGE + "y = BilinearUpsamplingLayer {2, 4, 2} (x)", x=x)
    wanted = on_images(functional.interpolate, x, scale_factor=2, mode="bilinear")
    assert not got.learned
    same([s[..., 2:-2, 2:-2] for s in got.y], [s[..., 1:-1, 1:-1] for s in wanted])


@pytest.mark.parametrize(
    ("layer", "function", "options"),
    [
        ("MaxPoolingLayer {(3:3)}", functional.max_pool2d, {"stride": 1}),
        ("MaxPoolingLayer {(3:3), stride=2, ceilOutDim=true}", functional.max_pool2d, {"stride": 2, "ceil_mode": True}),
        ("AveragePoolingLayer {(3:3), pad=true, includePad=true}", functional.avg_pool2d, {"stride": 1, "padding": 1}),
        (
            "AveragePoolingLayer {(3:3), pad=true}",
            functional.avg_pool2d,
            {"stride": 1, "padding": 1, "count_include_pad": False},
        ),
    ],
)
def test_pooling_layers(run, same, draw, layer, function, options):
    x = draw(LENGTHS, 2, 6, 7)
    same(run(IMAGE + f"y = {layer} (x)", x=x).y, on_images(function, x, kernel_size=3, **options))


def test_max_unpooling_layer(run, same):
    text = """x = Input {(4:2:1)}; p = MaxPoolingLayer {(2:2), stride=2} (x)
              y = MaxUnpoolingLayer {(2:2), stride=2} (-p, x)"""
    same(run(text, x=[[[[[1, 2, 8, 3], [5, 4, 6, 7]]]]]).y, [[[0, 0, -8, 0], [-5, 0, 0, 0]]])


@pytest.mark.parametrize(("rank", "count"), [(0, 84), (2, 2)])
def test_batch_normalization_layer(run, same, draw, rank, count):
    x = draw(LENGTHS, 2, 6, 7)
    got = run(IMAGE + f"y = BatchNormalizationLayer {{spatialRank={rank}, epsilon=0.25}} (x)", x=x)
    columns = {f"y.{name}": (count, 1) for name in ("scale", "bias", "runMean", "runVariance")}
    assert (shapes(got), got.learned) == (columns | {"y.runCount": (1,)}, {"y.scale", "y.bias"})
    scale, bias = (got.p[name].reshape((2, 1, 1) if rank else (2, 6, 7)) for name in ("y.scale", "y.bias"))
    same(got.y, [s / 0.5 * scale + bias for s in x])  # the running mean and variance start at 0


def test_layer_normalization(run, same, draw, backend):
    x = [*draw(LENGTHS, 2, 3), np.ones((1, 2, 3))]
    got = run("x = Input {(3:2)}; y = LayerNormalizationLayer {} (x)", backend, x=x)
    assert shapes(got) == {"y.gain": (1,), "y.bias": (1,)}
    normal = on_images(functional.layer_norm, x, normalized_shape=(2, 3), eps=1e-300)
    same(got.y, [s * got.p["y.gain"] + got.p["y.bias"] for s in normal])


@pytest.mark.parametrize(
    ("function", "steepness", "size"),
    [
        ("StabilizerLayer {}", 4, 1),
        ("StabilizerLayer {steepness=2}", 2, 1),
        ("BS.Parameters.Stabilize", 4, 1),
        ("BS.Parameters.StabilizeElements", 4, 3),
    ],
)
def test_stabilizers(run, same, draw, function, steepness, size):
    x = draw(LENGTHS, 3)
    got = run(VECTOR + f"y = {function} (x)", x=x)
    (p,) = got.p.values()
    assert p.shape == (size,)
    same(got.y, [s * np.logaddexp(0, steepness * p) / steepness for s in x])
    if steepness == 4:
        np.testing.assert_allclose(run(VECTOR + f"y = {function} (x)", fresh=True, x=x).y[0], x[0], rtol=1e-7)


def test_parameter_functions():
    text = """a = BS.Parameters.WeightParam (2, 3); b = BS.Parameters.DiagWeightParam (4)
              c = BS.Parameters.BiasParam (5); d = BS.Parameters.ScalarParam ()
              e = BS.Parameters.Stabilize (a, enabled=false)"""
    found = {x.name: (x.type.shape, x.attrs["init"], x.attrs["seed"]) for x in parse_network(text).nodes}
    zeros = ("fixedValue", 0)
    assert found == {"e": ((2, 3), "uniform", 1), "b": ((4,), "uniform", 1), "c": ((5,), *zeros), "d": ((1,), *zeros)}


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("Sequential (Exp : Negate : Tanh) (x)", lambda s: np.tanh(-np.exp(s))),
        ("Sequential (Exp) (x)", np.exp),
        ("Sequential (None) (-x)", np.negative),
        ("Sequential (Sequential (Abs : Sqrt) : (v => v + 1)) (x)", lambda s: np.sqrt(np.abs(s)) + 1),
        ("LayerStack {3, i => (v => v * 2 + i)} (x)", lambda s: 8 * s + 4),
        ("Parallel ((Exp : Identity), Splice) (x)", lambda s: np.hstack([np.exp(s), s])),
        ("MergeBinary ((Exp : Tanh), Minus) (x, 2 * x)", lambda s: np.exp(s) - np.tanh(2 * s)),
        ("DelayLayer {} (x)", lambda s: np.vstack([np.zeros(3), s[:-1]])),
        ("DelayLayer {T=0} (-x)", np.negative),
        ("DelayLayer {T=-2, defaultHiddenActivation=7} (x)", lambda s: np.vstack([s, np.full((2, 3), 7)])[2:]),
        ("CNTK2.Square (x)", np.square),
        ("CNTK2.Sqrt (CNTK2.Abs (x))", lambda s: np.sqrt(np.abs(s))),
        ("CNTK2.Identity (CNTK2.Relu (CNTK2.Tanh (x)))", lambda s: np.tanh(s).clip(0)),
        ("CNTK2.Clip (x, -0.5, 0.25)", lambda s: s.clip(-0.5, 0.25)),
        ("CNTK2.Slice (x, 1, 3)", lambda s: s[:, 1:]),
        ("CNTK2.Reshape (Splice (x : x), (3:0))", lambda s: np.stack([s, s], 1)),
        ("CNTK2.Softmax (x)", lambda s: np.exp(s) / np.exp(s).sum(1, keepdims=True)),
        ("CNTK2.PastValue (x, 3)", lambda s: np.vstack([np.full(3, 0.1), s[:-1]])),
        ("CNTK2.FutureValue (x, 3)", lambda s: np.vstack([s[1:], np.full(3, 0.1)])),
        ("CNTK2.CrossEntropyWithSoftmax_new (Hardmax (-x), x)", lambda s: np.log(np.exp(s).sum(1)) - s.min(1)),
        ("CNTK2.ClassificationError_new (Hardmax (Abs (x)), x)", lambda s: np.abs(s).argmax(1) != s.argmax(1)),
    ],
)
def test_functions_without_parameters(run, same, draw, expression, reference):
    x = draw(LENGTHS, 3)
    same(run(f"x = CNTK2.Input (3); y = {expression}", x=x).y, map(reference, x))


def test_sequential_names_parameters_by_position_and_values_by_depth():
    network = parse_network(VECTOR + "m = Sequential (DenseLayer {4} : ReLU : LinearLayer {2}); z = m (x)")
    layers = ("m.arrayOfFunctions[0].arrayOfFunctions[0]", "m.arrayOfFunctions[2]")
    assert {x.name for x in network.nodes if not x.inputs} == {"x", *(f"{f}.{p}" for f in layers for p in "Wb")}
    assert network.find("z.x").op.name == "RectifiedLinear"


def test_sequential_takes_thousands_of_layers():
    assert len(parse_network(VECTOR + "y = LayerStack {3000, i => Tanh} (x)").nodes) == 3001


def test_older_blocks(run, same, draw):
    x = draw(LENGTHS, 3)
    got = run(VECTOR + "y = BFF (h, 4, 2).z; h = SBFF (x, 2, 3).Eh", x=x)
    assert shapes(got) == {"y.W": (4, 2), "y.B": (4, 1), "h.Eh._.W": (2, 3), "h.Eh._.B": (2, 1)}
    hidden = [1 / (1 + np.exp(-s @ got.p["h.Eh._.W"].T - got.p["h.Eh._.B"].T)) for s in x]
    same(got.y, [h @ got.p["y.W"].T + got.p["y.B"].T for h in hidden])


@pytest.mark.parametrize("function", ["MeanVarNorm", "FeatureMVNLayer {}"])
def test_mean_var_norm_reads_both_statistics(function):
    network = parse_network(VECTOR + f"y = {function} (x)")
    assert [x.name for x in network.find("y").inputs] == ["x", "y.mean", "y.invStdDev"]
    assert [x.op.name for x in network.find("y").inputs] == ["InputValue", "Mean", "InvStdDev"]


@pytest.mark.parametrize("function", ["LogPrior", "LogPriorLayer {}"])
def test_log_prior(function):
    network = parse_network(VECTOR + f"y = {function} (x)")
    assert [x.op.name for x in network.nodes] == ["InputValue", "Mean", "Log"]
    assert (network.find("y").type.shape, network.find("y").type.axis) == ((3,), None)
