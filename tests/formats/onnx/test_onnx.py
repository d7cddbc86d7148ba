import itertools
import random
import re
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from programs.cases import made_with
from programs.comparing import assert_close, results
from programs.within_samples import SMOOTH, STEPPED
from support import DATA, GOLDEN, golden_record, module, needs_data, random_inputs, samples_of

import brainc
from brainc.dsl.reader import parse_network
from brainc.formats.models.opening import read_model

from ..exporting import run_onnx, session


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_golden_networks(case, tmp_path):
    text, record = golden_record(case)
    network = parse_network(text)
    outputs = [name for name in record["expected"] if not name.startswith("grad.") and not name.endswith(".lengths")]
    values = {name: np.array(x) for name, x in (record["params"] or {}).items()}
    got = run_onnx(tmp_path, network, outputs, record["inputs"], values)
    assert outputs and got.keys() >= set(outputs)
    for name, have in got.items():
        want = np.squeeze(np.array(record["expected"][name], np.float64))
        assert np.squeeze(have).shape == want.shape, name
        np.testing.assert_allclose(np.squeeze(have), want, rtol=1e-4, atol=1e-4, err_msg=name)


def assert_agrees_with_torch(folder, text, lengths, outputs=("y",)):
    net = module(text, "torch", outputs=outputs, precision="double").eval()
    network, given, arrays = parse_network(text), random_inputs(net, lengths), {}
    for name, x in given.items():
        rows = x.values.detach().cpu().numpy()
        arrays[name] = rows if x.values.is_floating_point() else np.eye(network.find(name).type.size)[rows]
        arrays[f"{name}.lengths"] = lengths
    got = run_onnx(folder, network, outputs, arrays)
    with torch.no_grad():
        for name, y in net(**given).items():
            want = samples_of(y).cpu().numpy()
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            assert got[name].shape == want.shape
            np.testing.assert_allclose(got[name], want, rtol=2e-5, atol=2e-5 * scale, err_msg=name)
            if f"{name}.lengths" in got:
                assert got[f"{name}.lengths"].tolist() == y.lengths.tolist()


IMAGE = "x = Input {(7:6:2)}\n"
NETWORKS = {
    "long delay": "x = Input {2}; y = Tanh (x + PastValue (2, y, timeStep=3) + PastValue (2, y))",
    "backwards": "x = Input {2}; y = Tanh (x .* FutureValue (2, y, timeStep=2, defaultHiddenActivation=0.7))",
    "sparse": "x = Input {5, sparse=true}; y = RecurrentLSTMLayer {3} (EmbeddingLayer {2} (x))",
    "time slice": "x = Input {2}; s = Slice (1, -1, x, axis=-1); y = s + PastValue (2, y)",
    "last": "x = Input {2}; y = BS.Sequences.Last (x)",
    "strided": IMAGE + "y = ConvolutionalLayer {3, (4:3), stride=(2:3), pad=true} (x)",
    "dilated": IMAGE + "y = ConvolutionalLayer {3, (2:2), dilation=(2:3)} (x)",
    "transposed": IMAGE + "y = ConvolutionTransposeLayer {3, (3:3), 2, stride=2, pad=true, outputShape=(14:12:3)} (x)",
    "maximum": IMAGE + "y = MaxPoolingLayer {(4:3), stride=3, pad=true} (x)",
    "spaced": IMAGE + "y = MaxPoolingLayer {(1:1), stride=4, pad=true} (x)",
    "average": IMAGE + "y = AveragePoolingLayer {(4:4), stride=2, pad=true} (x)",
    "four axes": "x = Input {(3:3:3:3)}; y = MaxPoolingLayer {(2:2:2:2)} (x)",
    "unpooling": IMAGE + "y = MaxUnpoolingLayer {(2:2), stride=2} (MaxPoolingLayer {(2:2), stride=2} (x), x)",
    "functions": "x = Input {3}; y = GELU (x) + Erf (x) + SiLU (x) + Softplus (x) + Expm1 (x) + Log1p (Abs (x))",
    "pairs": "x = Input {3}; z = Input {3}; y = Abs (x) ** z % 2 + x % z + ElementMax (x, ElementMin (z, 0))",
    "ordered": "x = Input {(3:20)}; y = CumSum (Sort (x, axis=2), axis=2) + TopK (x, 1) + Argsort (Floor (Asin (x)))",
    "classes": "x = Input {4}; y = MaskedCrossEntropyWithSoftmax (OneHot (Floor (Slice (0, 1, x)), 4), x)",
    "along": "x = Input {2}; y = CumSum (Softmax (x, axis='sequence'), axis='sequence') + RMSNormLayer {} (x)",
    "mixers": "x = Input {4}; y = (CausalConvolutionLayer {3} >> MinGRULayer {4} >> SelectiveStateSpaceLayer {4}) (x)",
    "heads": "x = Input {4}; y = DeltaRuleLayer {4} (RotaryPositions (x, 2)) + GatedLinearAttentionLayer {4} (x)",
    "field": "x = Input {3}; T = ParameterTensor {(3:3)}; y = Viterbi (x, T) + CRFLoss (Hardmax (x), x, T)",
    "transformer": "x = Input {4}; y = TransformerLayer {4, numHeads=2, causal=true, window=3, rotary=true} (x)",
    "shared keys": "q = Input {(3:2)}; k = Input {3}; y = ScaledDotProductAttention (q, k, Slice (0, 2, k), 3)",
    "over pairs": "x = Input {2}; d = x - Across (Slice (2, 0, x, axis=-1), x, window=2); y = Splice (("
    + " : ".join(f"{name} (d, axis='across')" for name in (*SMOOTH, *STEPPED))
    + "))",
    "distance": "x = Input {2}; t = BS.Loop.Iteration (x); y = ReduceSum (x / (t + Across (t, x)), axis='across')",
    "decoder": "x = Input {4}; h = PastValue (4, y); memory = Slice (1, 0, x, axis=-1)\n"
    "y = Tanh (x + MultiHeadAttentionLayer {4, numHeads=2} (h, memory=memory)"
    " + ReduceMax (Sin (h + Across (x, h, causal=true)), axis='across'))",
    "where": "x = Input {1}; y = Where (x + 0.7)",
    "selected": "x = Input {1}; k = BS.Sequences.Gather (x > 0, x); s = Tanh (k + PastValue (1, s))\n"
    "y = BS.Sequences.Scatter (x > 0, s) + BS.Sequences.Last (Slice (1, 0, BS.Sequences.Gather (k .* 2, k), axis=-1))",
    "restacked": "x = Input {4}; y = Reshape (Reshape (x, 1), 2)",
    "sampled": "x = Input {5}; w = Exp (ParameterTensor {5, initValueScale=20})\n"
    "y = TransposeTimes (CNTK2.GetRandomSample (w, 3, true) + CNTK2.GetRandomSample (w, 3, false),"
    " x / CNTK2.GetInclusionFrequency (w, 3, false))",
    "word classes": "x = Input {3}; w = Argmax (x); c = w > 0; labels = Splice ((w : c : c : 1 + 2 .* c))\n"
    "y = ClassBasedCrossEntropyWithSoftmax (labels, x, ParameterTensor {(3:3)}, Slice (0, 2, x))",
    "normalised": IMAGE + "y = Dropout (BatchNormalizationLayer {spatialRank=2} (x))",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_ragged_minibatches(name, tmp_path):
    assert_agrees_with_torch(tmp_path, NETWORKS[name], [2, 0, 7, 1, 4])


@pytest.mark.parametrize(
    "name", ["long delay", "sparse", "time slice", "last", "ordered", "transformer", "decoder", "selected"]
)
def test_no_samples(name, tmp_path):
    assert_agrees_with_torch(tmp_path, NETWORKS[name], [0, 0])


def exportable_cases():
    for number in itertools.count():
        case = made_with(random.Random(number))
        zeros_meet_nan = case.values == "special" and re.search("sparse|causal=", case.text)
        if case.precision == "float" and not zeros_meet_nan:
            yield replace(case, route="module")


@pytest.mark.parametrize("case", list(itertools.islice(exportable_cases(), 20)), ids=lambda case: str(case.seed))
def test_random_networks(case, tmp_path):
    network, (arrays, parameters) = parse_network(case.text), case.arrays()
    for node in network.nodes:
        if node.op.name == "SparseInputValue":
            starts, indices, values = (arrays[f"{node.name}.{part}"] for part in ("indptr", "indices", "values"))
            arrays[node.name] = np.zeros((len(starts) - 1, node.type.size))
            arrays[node.name][np.repeat(np.arange(len(starts) - 1), np.diff(starts)), indices] = values
    got, want = run_onnx(tmp_path, network, case.outputs, arrays, parameters), results(case, "torch")
    for name in case.outputs:
        assert_close(got[name].astype(np.float64), want[name], 2e-5, f"{name} of\n{case}")


@pytest.mark.parametrize(
    ("text", "inputs", "outputs"),
    [
        ("y = DenseLayer {2} (x) + z", {"x": ["samples", 3, 4], "z": ["samples", 2]}, {"y": ["samples", 2]}),
        ("y = BS.Sequences.Last (z)", {"z": ["samples", 2], "z.lengths": ["sequences"]}, {"y": ["sequences", 2]}),
        ("y = z", {"z": ["samples", 2]}, {"y": ["samples", 2]}),
        ("y = SumElements (z)", {"z": ["samples", 2]}, {"y": [1]}),
    ],
)
def test_lengths_are_asked_for_only_where_they_are_needed(text, inputs, outputs, tmp_path):
    model = session(tmp_path, parse_network("x = Input {(4:3)}; z = Input {2}\n" + text), ["y"])
    assert {x.name: x.shape for x in model.get_inputs()} == inputs
    assert {y.name: y.shape for y in model.get_outputs()} == outputs


def test_layers_use_onnxs_own_operators(tmp_path):
    text = IMAGE + "c = ConvolutionalLayer {3, (3:3), pad=true} (x); y = MaxPoolingLayer {(2:2)} (c)"
    session(tmp_path, parse_network(text), ["y"])
    graph = onnx.load(tmp_path / "net.onnx").graph
    assert [node.op_type for node in graph.node if node.op_type != "Reshape"] == ["Conv", "Add", "MaxPool", "Identity"]
    assert "c.W" in {tensor.name for tensor in graph.initializer}


def test_a_statistic_needs_its_value(tmp_path):
    network = parse_network("x = Input {2}; m = Mean (x); y = x - m")
    with pytest.raises(brainc.Error, match="`m` is a `Mean` that has no value yet"):
        session(tmp_path, network, ["y"])
    assert run_onnx(tmp_path, network, ["y"], {"x": [[3, 5]]}, {"m": np.array([1, 2])})["y"].tolist() == [[2, 3]]


def test_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(brainc.Error, match="needs the `onnx` package"):
        session(tmp_path, parse_network("x = Input {2}; y = -x"), ["y"])


@needs_data
def test_cntks_trained_models(tmp_path):
    cases = sorted((DATA / "models").glob("*.expected.npz"))
    assert cases
    for case in cases:
        model = str(case).removesuffix(".expected.npz")
        with np.load(case) as expected, np.load(f"{model}.input.npz") as given:
            got = run_onnx(tmp_path, read_model(model), list(expected), given)
            for name, want in expected.items():
                np.testing.assert_allclose(got[name].ravel(), want.ravel(), rtol=1e-4, atol=1e-4, err_msg=model)
