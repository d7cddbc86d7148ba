"""`SimpleNetworkBuilder`."""

import json

import numpy as np
import pytest
from support import cli

from brainc import Error
from brainc.dsl.config.outer import OuterConfig
from brainc.dsl.diagnostics.source import Source
from brainc.older.builders import builders

from .jobs import POINTS, POINTS_READER, criteria, in_scratch, parameters, run, write, write_points  # noqa: F401

PLAIN = "trainingCriterion = crossEntropyWithSoftmax; evalCriterion = errorPrediction"
CLASSES = "trainingCriterion = classCrossEntropyWithSoftmax; evalCriterion = classCrossEntropyWithSoftmax; nbrClass = 2"
NOISE = "trainingCriterion = noiseContrastiveEstimation; evalCriterion = noiseContrastiveEstimation; noise_number = 3"
CELL = "WXO{0} WXI{0} WXF{0} WXC{0} WHI{0} WCI{0} WHF{0} WCF{0} WHO{0} WCO{0} WHC{0}".format


def network(keys):
    text = f"train = {{ SimpleNetworkBuilder = {{ {keys} }} }}"
    config = OuterConfig(Source("job.cntk", text), [], builders=builders())
    return config.network(config.command("train"))


def names(nodes):
    return " ".join(node.name for node in nodes)


@pytest.mark.parametrize(
    ("keys", "seeded", "count", "criterion", "output"),
    [
        (f"{PLAIN}; layerSizes = 2:3*2:2", "W0 W1 W2", 29, "CrossEntropyWithSoftmax", "HLast"),
        (f"{PLAIN}; layerSizes = 2:3; needPrior = true", "W0", 9, "CrossEntropyWithSoftmax", "ScaledLogLikelihood"),
        (
            f"{PLAIN}; rnnType = SIMPLERNN; layerSizes = 5:3:2; recurrentLayer = 1",
            "U0 W0 W1",
            30,
            "criterion",
            "outputs",
        ),
        (
            f"{PLAIN}; rnnType = LSTM; layerSizes = 6:2:3:4:2:5; lookupTableOrder = 3; recurrentLayer = 3",
            f"E0 {CELL(0)} U2 {CELL(3)} W4",
            4 + 129 + 16 + 62 + 10,
            "CrossEntropyWithSoftmax",
            "outputs",
        ),
        (
            f"{CLASSES}; rnnType = CLASSLM; layerSizes = 5:3:5",
            "U0 B0 W1 WeightForClassPostProb",
            39,
            *["TrainNodeClassBasedCrossEntropy"] * 2,
        ),
        (
            f"{CLASSES}; rnnType = CLASSLSTM; layerSizes = 5:2:3:5; lookupTableOrder = 1",
            f"E0 {CELL(0)} W2 WeightForClassPostProb",
            10 + 81 + 15 + 6,
            "TrainNodeClassBasedCrossEntropy",
            "outputs",
        ),
        (
            f"{CLASSES}; rnnType = CLSTM; layerSizes = 5:2:3:5; lookupTableOrder = 1; auxFeatDim = 4",
            f"E0 {CELL(0)} AuxTrans0 W2 WeightForClassPostProb",
            10 + 81 + 12 + 15 + 6,
            "TrainNodeClassBasedCrossEntropy",
            "outputs",
        ),
        (
            f"{NOISE}; rnnType = NCELSTM; layerSizes = 5:2:3:5; lookupTableOrder = 1",
            f"E0 {CELL(0)} W2",
            10 + 81 + 15 + 5,
            *["TrainNodeNCEBasedCrossEntropy"] * 2,
        ),
    ],
)
def test_the_names_seeds_and_sizes_are_cntks(keys, seeded, count, criterion, output):
    built = network(keys)
    by_seed = {node.attrs["seed"]: node for node in built.nodes if node.attrs.get("seed")}
    assert names(by_seed[seed] for seed in range(1, len(by_seed) + 1)) == seeded
    assert (built.learnable_count, names(built.groups["criterion"]), names(built.groups["output"])) == (
        count,
        criterion,
        output,
    )


def test_the_inner_nodes_have_the_names_that_scripts_use():
    built = network(f"{PLAIN}; layerSizes = 2:3:4:2; applyMeanVarNorm = true; addDropoutNodes = true")
    assert names(built.find("W0*features").inputs) == "W0 MVNormalizedFeatures"
    assert names(built.find("H2").inputs) == "W1*H1+B1"
    assert names(built.find("W2*H1").inputs) == "W2 DropH2"
    assert names(built.groups["evaluation"]) == "EvalClassificationError"


def test_a_small_network_trains_and_writes_its_scaled_likelihoods():
    write_points()
    config = f"""command = train:write; modelPath = out/model; {POINTS_READER}
        train = {{
            SimpleNetworkBuilder = {{ layerSizes = 2:3:2; {PLAIN}; applyMeanVarNorm = true; needPrior = true }}
            SGD = {{ maxEpochs = 2; minibatchSize = 4; learningRatesPerSample = 0.05 }}
        }}
        write = {{ action = write; outputPath = out/scores }}"""
    assert "Training 17 parameters in 4 parameter tensors" in run(config, backend="native").stderr
    learnt, points = parameters("out/model"), np.array(POINTS)
    hidden = 1 / (1 + np.exp(-learnt["W0"] @ ((points - points.mean(0)) / points.std(0)).T - learnt["B0"]))
    share = np.mean(points.prod(1) > 0)
    expected = (learnt["W1"] @ hidden + learnt["B1"]).T - np.log([share, 1 - share])
    np.testing.assert_allclose(np.loadtxt("out/scores.ScaledLogLikelihood"), expected, atol=1e-5)


def test_an_lstm_gives_cntks_criteria_and_its_writer_the_labels():
    write(words_txt="a\nb\nc\nd\n", tags_txt="X\nY\nZ\n", data_txt="b X\nc Y\nd Z\n\nd Z\na X\n\nc Y\nc Y\nb X\n")
    config = f"""command = train:tag; modelPath = out/model; randomNumbers = CNTK
        reader = {{
            readerType = LUSequenceReader; file = data.txt; wordContext = 0:1; features = {{ dim = 0 }}
            labelIn = {{ labelType = category; token = words.txt }}
            labels = {{ labelType = category; token = tags.txt }}
        }}
        train = {{
            SimpleNetworkBuilder = {{ rnnType = LSTM; layerSizes = 8:3:5:3; lookupTableOrder = 2
                initValueScale = 8; {PLAIN} }}
            SGD = {{ maxEpochs = 3; learningRatesPerSample = 0.5; momentumPerMB = 0 }}
        }}
        tag = {{
            action = write; outputNodeNames = labels:outputs
            writer = {{
                writerType = LUSequenceWriter; token = tags.txt
                labels = {{ file = out/true.txt; nbest = 2 }}; outputs = {{ file = out/found.txt; nbest = 3 }}
            }}
        }}"""
    assert criteria(run(config).stderr) == pytest.approx([1.09926718, 1.09880686, 1.09835148], abs=5e-7)
    with open("out/true.txt") as true, open("out/found.txt") as found:
        assert true.read() == "X Y Z \nZ X \nY Y X \n"
        assert [sorted(line.split()) for line in found] == [sorted("XYZ" * length) for length in (3, 2, 3)]


def test_check_takes_keys_from_the_blocks_around_and_needs_no_data():
    write(
        job_cntk=f"""command = words:train; modelPath = model
        words = {{ action = writeWordAndClass; inputFile = absent.txt }}
        train = {{
            rnnType = CLASSLSTM; lookupTableOrder = 1; SimpleNetworkBuilder = {{ layerSizes = 5:2:3:5; {CLASSES} }}
            reader = {{ readerType = LMSequenceReader; file = absent.txt; wsize = 256; labelIn = {{ labelDim = 5 }} }}
        }}"""
    )
    report = json.loads(cli("check", "job.cntk", "--json").stdout)
    assert (report["parameters"], report["diagnostics"]) == (112, [])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"{PLAIN}; layerSizes = 3", "at least the sizes of the input and of the output"),
        (f"{PLAIN}; layerSizes = 3:0", "a whole number of at least 1"),
        ("layerSizes = 3:2", "needs the key `trainingCriterion`"),
        (f"{PLAIN}; layerSizes = 3:2; rnnType = NPLM", "`rnnType = NPLM` is not supported"),
        (f"{PLAIN}; layerSizes = 3:2:2; layerTypes = Sigmod", "did you mean `Sigmoid`"),
        (f"{CLASSES}; layerSizes = 3:2", "does not fit a network with `rnnType = SIMPLENET`"),
        (f"{CLASSES}; layerSizes = 5:3:5; rnnType = CLASSLSTM", "needs a look-up table"),
        (f"{CLASSES}; layerSizes = 5:3:5; rnnType = CLASSLM; vocabSize = 4", "`vocabSize` is 4"),
        (f"{PLAIN}; layerSizes = 5:2:3:2; rnnType = LSTM; lookupTableOrder = 2", "cannot be cut into 2 words"),
        (f"{PLAIN}; layerSizes = 2*5000", "more layers than the limit"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(Error, match=message):
        network(keys)
