"""`SVD`, `adapt`, `createLabelMap` and `writeWordAndClass`."""

from pathlib import Path

import numpy as np
import pytest

from brainc.formats.models.opening import read_model

from ..training.processes import start_workers
from .jobs import POINTS, POINTS_READER, WITH_OLDER, criteria, in_scratch, parameters, run, write, write_points  # noqa: F401

SINGULAR = np.array([8, 4, 2, 1, 0.5])
DECOMPOSING = """command = make:split:write; precision = double
reader = { file = d.ctf; input = { x = { dim = 5; format = dense } } }
make = { action = edit; outputModelPath = whole; BrainScriptNetworkBuilder = {
    x = Input {5}; W = ParameterTensor {(6:5), initFromFilePath="w.txt"}; Wb = ParameterTensor {6, initValue=1}
    y = W * x; z = TransposeTimes (W, y + Wb); outputNodes = (y : z) } }
split = { action = SVD; modelPath = whole; outputModelPath = thin; nodeNameRegex = W.* }
write = { action = write; modelPath = thin; outputPath = out }
"""


@pytest.mark.parametrize(
    ("arguments", "rank"),
    [
        (["alignedSize=1"], 1),
        (["alignedSize=1", "keepRatio=0.8"], 3),
        (["alignedSize=2", "keepRatio=0.8"], 4),
        (["alignedSize=1", "keepRatio=1"], 5),
        (["alignedSize=1", 'split=[nodeNameRegex=""]', "SVDConfig=ratios.txt"], 2),
    ],
)
def test_svd_keeps_the_largest_singular_values(arguments, rank):
    rng = np.random.default_rng(0)
    left, right = np.linalg.qr(rng.normal(size=(6, 5)))[0], np.linalg.qr(rng.normal(size=(5, 5)))[0]
    np.savetxt("w.txt", left * SINGULAR @ right)
    write(d_ctf="|x 1 2 3 4 5\n", ratios_txt="W 0.6\n")
    run(DECOMPOSING, *arguments)
    thin, x = (left * SINGULAR)[:, :rank] @ right[:rank], np.arange(1, 6)
    shapes = {name: values.shape for name, values in parameters("thin").items()}
    assert shapes == {"W_U": (6, rank), "W_V": (rank, 5), "Wb": (6,)}
    assert [node.name for node in read_model("thin").find("y").inputs] == ["W_U", "W_SVD"]
    np.testing.assert_allclose(np.loadtxt("out.y"), thin @ x, atol=1e-5)
    np.testing.assert_allclose(np.loadtxt("out.z"), thin.T @ (thin @ x + 1), atol=1e-5)


@pytest.mark.parametrize("weight", [0, 0.25])
def test_adapt_mixes_the_labels_with_the_frozen_models_output(weight):
    check_adaptation(weight, lambda config: run(config, backend="native" if weight else "torch").stderr)


def test_two_workers_adapt_together(tmp_path):
    def in_two(config):
        write(job_cntk=config)
        return start_workers(tmp_path, 2, [(tmp_path / "job.cntk",)], WITH_OLDER)[0]

    check_adaptation(0.25, in_two)


def check_adaptation(weight, log_of):
    write_points()
    config = f"""command = make:adapt; precision = double; {POINTS_READER}
        make = {{ action = edit; outputModelPath = first; SimpleNetworkBuilder = {{
            layerSizes = 2:2; initValueScale = 30
            trainingCriterion = crossEntropyWithSoftmax; evalCriterion = errorPrediction }} }}
        adapt = {{ action = adapt; origModelFileName = first; refNodeName = PosteriorProb; modelPath = second
            SGD = {{ maxEpochs = 2; learningRatesPerSample = 0.0625; momentumPerMB = 0
                     adaptationRegType = KL; adaptationRegWeight = {weight} }} }}"""
    log = log_of(config)
    x = np.column_stack([POINTS, np.ones(20)])
    weights = np.hstack([parameters("first")[name] for name in ("W0", "B0")])

    def posterior():
        return (powers := np.exp(x @ weights.T)) / powers.sum(1, keepdims=True)

    labels, expected = (1 - weight) * np.eye(2)[(x[:, 0] * x[:, 1] <= 0).astype(int)] + weight * posterior(), []
    for _ in range(2):
        expected.append(-(labels * np.log(posterior())).sum(1).mean())
        weights -= 0.0625 * (posterior() - labels).T @ x
    assert criteria(log) == pytest.approx(expected, abs=1e-7)
    np.testing.assert_allclose(parameters("second")["W0"], weights[:, :2], atol=1e-12)


def test_a_label_map_is_made_once_and_then_trained_with():
    write(d_txt="1 2 dog\n3 4 cat\n5 6 dog\n")
    config = """command = labels:train; modelPath = out/model
        labels = { action = createLabelMap; section = train }
        train = {
            SimpleNetworkBuilder = { layerSizes = 2:2; trainingCriterion = squareError; evalCriterion = squareError }
            SGD = { maxEpochs = 1; learningRatesPerSample = 0.001 }
            reader = { readerType = UCIFastReader; file = d.txt
                features = { dim = 2 }; labels = { start = 2; dim = 1; labelMappingFile = out/labels.txt } } }"""
    assert "the action `createLabelMap` does so" in run(config, "command=train", code=1).stderr
    assert len(criteria(run(config).stderr)) == 1
    assert Path("out/labels.txt").read_text() == "dog\ncat\n"
    assert "already exists" in run(config, "command=labels").stderr


COUNTING = """command = count; count = {
    action = writeWordAndClass; inputFile = d.txt; beginSequence = </s>; endSequence = </s>
    outputVocabFile = vocab; outputWord2Cls = classes; outputCls2Index = firsts; outputMappingFile = words }"""


def test_words_are_counted_and_put_in_classes():
    write(d_txt="</s> a a b </s>\na a a c\n\n a a a a b d b b </s>\n")
    run(COUNTING, "vocabSize=4", "nbrClass=2", "cutoff=0")
    # The square roots of the counts come to 37%, 61%, 83% and 100% of their sum.
    assert " ".join(Path("vocab").read_text().split()) == "0 9 a 0 1 4 b 1 2 3 </s> 1 3 2 <unk> 1"
    assert [Path(name).read_text().split() for name in ("classes", "firsts")] == [list("0111"), list("01")]
    assert "up to date" in run(COUNTING, "vocabSize=4", "nbrClass=2").stderr
    run(COUNTING, "makeMode=false")
    assert Path("words").read_text().split() == ["</s>", "a", "b", "c", "d"]
    assert "would replace d.txt" in run(COUNTING, "count=[outputVocabFile=d.txt]", code=1).stderr
