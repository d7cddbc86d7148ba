"""Networks go through brainc's format and through BrainScript, and come back the same."""

import numpy as np
import pytest
from support import GOLDEN, ROOT, cli, golden_record

from brainc.dsl.export.rebuilding import NodeRecord, rebuild
from brainc.dsl.export.writing import write_script
from brainc.dsl.ops import OPS
from brainc.dsl.ops.base import Synonym
from brainc.dsl.reader import parse_network, read_network
from brainc.formats.models.opening import read_model, write_model
from brainc.formats.models.own import stored_values

from .comparing import same_graph

GIVEN = "v = Input {3}; w = Input {3}; s = Input {1}; image = Input {(7:6:2)}; P = ParameterTensor {3}\n"
UNARY = "Abs Acos Asin Asinh Atanh Cosh Cosine Sin Sinh Exp Log Sqrt Reciprocal Negate Floor Pass StopGradient Hardmax"
EXPRESSIONS = [
    "DenseLayer {4, activation=ReLU} (image)",
    "LinearLayer {(4:5), mapRank=2} (image)",
    "EmbeddingLayer {4, transpose=true} (v)",
    "ConvolutionalLayer {3, (3:2), stride=(2:1), pad=true} (image)",
    "ConvolutionTransposeLayer {3, (3:3), 2, stride=2, outputShape=(16:13:3)} (image)",
    "MaxUnpoolingLayer {(2:2), stride=2} (MaxPoolingLayer {(2:2), stride=2} (image), image)",
    "AveragePoolingLayer {(2:2), pad=true} (image)",
    "BatchNormalizationLayer {spatialRank=2} (image)",
    "LayerNormalizationLayer {} (v) + StabilizerLayer {} (v) + FeatureMVNLayer {} (v) + Dropout (v)",
    "RecurrentLSTMLayer {3, cellShape=4, usePeepholes=true, goBackwards=true} (v)",
    "RecurrentLSTMLayerStack {(3:2)} (DelayLayer {T=2} (v))",
    "OptimizedRNNStack (ParameterTensor {(0:0)}, v, 2, numLayers=2, bidirectional=true)",
    "MaxPooling (image, 3, 2, 1, 2) + AveragePooling (image, 3, 2, 1, 2)",
    "Convolution (ParameterTensor {(4:0)}, image, (3:2), mapDims=4, lowerPad=1, imageLayout='HWC')",
    "ROIPooling (image, Input {(4:2)}, (2:2), spatialScale=0.5)",
    "Crop (image, MaxPooling (image, 3, 3, 1, 1), ancestors=(image : image))",
    "Reshape (image, 84, imageWidth=7, imageChannels=3) + SumElements (RowRepeat (image, 2)) + Reshape (P, 3)",
    "CTC (v, w, blank=1) + ForwardBackward (LabelsToGraph (w), v, 2, delayConstraint=3)",
    "EditDistanceError (v, w) + EditDistanceError (v, w, subPen=0.5, tokensToIgnore=(0:2), perSecondInput=true)",
    "LatticeSequenceWithSoftmax (v, w, w, Input {1, dynamicAxis=DynamicAxis ()}, 'a', 'b', 'c', 'd', seqGammarAMF=3)",
    "new ComputationNode { operation = 'SequenceWithSoftmax'; inputs = (v : w : w); seqGammarUsesMBR = true }",
    "PerDimMeanVarDeNormalization (v, Mean (v), InvStdDev (v))",
    "Slice (1, -1, v, axis=-1) + BS.Sequences.First (v) + BS.Sequences.Last (v) + Slice (0, 0, P, axis=-1)",
    "BS.Sequences.Scatter (s > 0, BS.Sequences.Gather (s > 0, v)) + ReconcileDynamicAxis (P, v)",
    "PastValue (0, v, initialState=P) + FutureValue (0, v, defaultHiddenActivation=-1/0)",
    "ReduceLogSum (image, axis=(1:3), keepDimensions=false) + Argmax (v) + ReduceMean (s, axis='batch')",
    "v - (w - 1) .* (-2 - v) + Times (2, s) + Plus (1, 2) + (0/0) .* v",
    "v / w / 3 + v / (w / v) + 2 / (v .* w) + 1 / v + ElementDivide (1, v) + ElementDivide (1, 3)",
    "((v < w) <= (v > w)) + (v == w) + (v != 1) + (v >= 0) + Clip (0, 1, v) + BS.Boolean.If (s, v, LogPlus (v, w))",
    "TransposeTimes (P, v) + KhatriRaoProduct (v, w) + Softmax (Transpose (s), axis=2) + LogSoftmax (s)",
    "CrossEntropyWithSoftmax (v, w) + CrossEntropy (v, w) + SquareError (v, w) + WeightedLogistic (s, s, s)",
    "ClassificationError (v, w, topN=2) + MatrixL1Reg (P) + MatrixL2Reg (P)",
    "LambdaRank (s, s, s) + NDCG1Eval (s, s, s)",
    "CosDistance (v, w) + CosDistanceWithNegativeSamples (v, w, 1, 2) + Trace (Sigmoid (Tanh (s)))",
    "LookupTable (P, s) + Convolution (ParameterTensor {(0:0)}, v, 2, mapDims=1, sharing=false)",
    "ClassBasedCrossEntropyWithSoftmax (Input {4}, v, ParameterTensor {(0:3)}, v)",
    "Reshape (Reshape (image, 6, imageWidth=3, imageHeight=2), 12) + EnvironmentInput ('isTraining')",
    "GMMLogLikelihood (s, v, s, w) + DummyCriterion (s, v, w) + Diagonal (ParameterTensor {(2:2)})",
    "QuantizedTimes (CNTK2.GetRandomSample (P, 3, true), v, bitSmoothingB=2)",
    "CNTK2.GetInclusionFrequency (P, 2, false)",
    "NCEBasedCrossEntropyWithSoftmax (Argmax (v), v, ParameterTensor {(0:99)}, ParameterTensor {(1:0)})",
    "new ComputationNode { operation = 'EpochAccumulator'; inputs = v } + ConstantFromString ('1 2') + SparseInput {3}",
    "Erf (v) + Erfc (v) + Expm1 (v) + Log1p (v) + v ** w % 2 + ElementMax (v, ElementMin (w, 0)) + GELU (v)",
    "Sort (v) + Argsort (w, descending=true) + TopK (v, 1) + ArgTopK (Transpose (s), 1, axis=2) + OneHot (s, 3)",
    "new ComputationNode { operation = 'Sort'; inputs = v; count = 2; positions = true }",
    "CumSum (image, axis=2, reverse=true) + LogSoftmax (image, axis=3) + Dropout (Dropout (s, rate=0), rate=0.5)",
    "CRFLayer {3}.Loss (v, SelectiveStateSpaceLayer {3} (w)) + RotaryPositions (DeltaRuleLayer {4} (v), 2)",
    "TransformerLayer {3, causal=true, window=2} (v, memory=Input {5, dynamicAxis=DynamicAxis ()})",
    " + ".join(f"{function} (v)" for function in UNARY.split()),
]
TEXTS = {f"{GIVEN}y = {expression}": expression[:30] for expression in EXPRESSIONS}
TEXTS |= {case.with_suffix(".bs").read_text(): case.stem for case in GOLDEN}


def listed(network):
    return {group: [node.name for node in nodes] for group, nodes in network.groups.items()}


def through_script(old):
    values = stored_values(old, {}, "float")
    text, names = write_script(old, values)
    new = parse_network(text)
    for name, value in values.items():
        new.by_name[names[old.by_name[name]]].attrs |= {"init": "values", "values": value.ravel()}
    return new, {node: new.by_name[name] for node, name in names.items()}, text


@pytest.mark.parametrize("text", TEXTS, ids=TEXTS.values())
def test_the_graph_survives(text, tmp_path):
    old = parse_network(text)
    write_model(tmp_path / "m", old, {})
    new = read_model(tmp_path / "m")
    assert (new.by_name.keys(), new.aliases.keys(), listed(new)) == (
        old.by_name.keys(),
        old.aliases.keys(),
        listed(old),
    )
    same_graph(old, new, [(node, new.by_name[node.name]) for node in old.nodes])
    new, pairs, _ = through_script(old)
    assert new.groups == {group: [pairs[node] for node in nodes] for group, nodes in old.groups.items()}
    same_graph(old, new, pairs.items())


def test_every_operation_is_tried():
    tried = {node.op.name for text in TEXTS for node in parse_network(text).nodes}
    others = {name for name, op in OPS.items() if isinstance(op, Synonym)}
    assert OPS.keys() - tried - others == {"DynamicAxis", "RowRepeat"}  # no node keeps these


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case.stem)
def test_golden_values_and_gradients_survive(case, tmp_path):
    record = golden_record(case)[1]
    np.savez(tmp_path / "in.npz", **record["inputs"])
    np.savez(tmp_path / "params.npz", **record["params"])
    cli("convert", case.with_suffix(".bs"), "--params", tmp_path / "params.npz", "-o", tmp_path / "m.model")
    flags = ("--backend", "torch", *(("--grad", record["grad"]) if "grad" in record else ()))
    cli("run", tmp_path / "m.model", "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz", *flags)
    got = np.load(tmp_path / "out.npz")
    for name, want in record["expected"].items():
        if not name.endswith(".lengths"):
            np.testing.assert_allclose(got[name].squeeze(), np.squeeze(want).astype(float), rtol=1e-4, atol=1e-4)


def test_the_script_reads_as_a_person_would_write_it():
    text = (
        "x = Input {3}; h = { W = ParameterTensor {(2:0)}; z = Sigmoid (W * (x - 1) + PastValue (0, z)) }; y = h.z .* 2"
    )
    assert through_script(parse_network(text + "; other = y; outputNodes = (y)"))[2].splitlines() == [
        "x = Input {3}",
        "h = {",
        "    W = ParameterTensor {(2:3)}",
        "    z = Sigmoid (h.W * (x - 1) + h_z_PlusArgs_1)",
        "}",
        "h_z_PlusArgs_1 = PastValue (2, h.z)",
        "y = h.z .* 2",
        "other = y",
        "",
        "featureNodes = (x)",
        "outputNodes = (y)",
    ]


def test_awkward_names():
    names = [
        "if",
        "Tanh",
        "a b",
        "a_b",
        "9",
        "'",
        "x.y",
        "r.x",
        "r.s.r",
        "r.s.t",
        "outputNodes",
        "BS.x",
        "tag",
        "é",
        "q.q",
    ]
    records = [NodeRecord("x", "InputValue", {"shape": 2, "dynamicAxis": "it's\n"})]
    for name in names:
        records.append(NodeRecord(name, "Plus", inputs=[records[-1].name, "x"], tags=["output"] * (name != "q.q")))
    records.append(NodeRecord("last", "EpochAccumulator", inputs=["tag"]))
    records.append(NodeRecord("more", "Tanh", inputs=["Tanh"]))
    old = rebuild("m", records)
    new, pairs, _ = through_script(old)
    same_graph(old, new, pairs.items())
    assert len(new.nodes) == len(old.nodes)
    assert {"x", "a_b", "r.s.t", "é", "last"} <= new.by_name.keys()


def test_a_deep_network():
    old = parse_network("x = Input {2}; h[i:0..1500] = if i == 0 then x else Tanh (h[i - 1]); y = h[1500]")
    new, pairs, text = through_script(old)
    same_graph(old, new, pairs.items())
    assert max(map(len, text.splitlines())) <= 120


def test_a_renamed_output_is_reported(tmp_path):
    (tmp_path / "a.bs").write_text("x = Input {2}; h[i:0..0] = Tanh (x); outputNodes = (h[0])")
    assert "cannot keep `h[0]`, and has `h_0`" in cli("convert", tmp_path / "a.bs", "-o", tmp_path / "b.bs").stderr
    assert listed(read_network(tmp_path / "b.bs"))["output"] == ["h_0"]


@pytest.mark.parametrize(("name", "message"), [("m.model", "replace a file that is read"), ("m.npz", "as `.npz`")])
def test_outputs_that_are_refused(tmp_path, name, message):
    data = (ROOT / "tests" / "formats" / "models" / "format1.model").read_bytes()
    (tmp_path / "m.model").write_bytes(data)
    assert message in cli("convert", tmp_path / "m.model", "-o", tmp_path / name, code=1).stderr
    assert [path.read_bytes() for path in tmp_path.glob("m.*")] == [data]
