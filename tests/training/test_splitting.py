"""Sub-minibatches and several workers give the result of one process with whole minibatches."""

import numpy as np
import pytest
from support import cli

from brainc.formats.models.opening import read_model

from .jobs import TAGGER, assert_same, numbers, run, tagged, trained, values, write_config
from .processes import forked, start_workers

SGD = "maxEpochs = 2; minibatchSize = 9; learningRatesPerSample = 0.05; dropoutRate = 0.25; L2RegWeight = 0.01; "
PENALISED = TAGGER.replace("criterionNodes = (ce)", "loss = ce * 2 + MatrixL2Reg (V); criterionNodes = (loss)")
AVERAGED = TAGGER.replace("criterionNodes = (ce)", "m = ReduceMean (z .* z, axis='all'); criterionNodes = (m)")
PER_SAMPLE = TAGGER.replace(
    "criterionNodes = (ce)", "s = ReduceLogSum (z) - TransposeTimes (y, z); criterionNodes = (s)"
)
PIECES = "randomize = false; truncated = true; truncationLength = 2"
SMALL_CHUNKS = "randomize = true; chunkSizeInBytes = 400; randomizationWindow = 2"
NORMALISED = """
    x = Input {3}; y = Input {4}
    first = BatchNormalizationLayer {normalizationTimeConstant=10}; second = BatchNormalizationLayer {}
    W = ParameterTensor {(4:3), init='gaussian'}
    ce = CrossEntropyWithSoftmax (y, second (Exp (W * first (x)))); criterionNodes = (ce)
"""
BNSTAT = 'stat = { action = bnstat; itersPerNode = 3; minibatchSize = 7; newModelPath = "$to$" }'


def results(log):
    """What the log says of each epoch and test, without times."""
    return [line.partition("epochTime")[0] for line in log.splitlines() if line.startswith(("Finished", "Final"))]


@pytest.mark.parametrize("network", [TAGGER, PENALISED, PER_SAMPLE], ids=["plain", "penalised", "per sample"])
def test_sub_minibatches_change_nothing(network, tmp_path):
    whole, log = trained(tmp_path / "whole", network, tagged(), SGD)
    for number, keys in enumerate(["numSubminibatches = 3", "maxSamplesInRAM = 5"]):
        split, split_log = trained(tmp_path / str(number), network, tagged(), SGD + keys)
        assert_same(split, whole)
        assert results(split_log) == results(log) and "warning" not in split_log


def test_a_criterion_that_is_no_sum_is_run_whole(tmp_path):
    split, log = trained(tmp_path / "split", AVERAGED, tagged(), SGD + "numSubminibatches = 3")
    assert "minibatches are not split, because `m" in log
    assert_same(split, trained(tmp_path / "whole", AVERAGED, tagged(), SGD)[0])


@forked
@pytest.mark.parametrize("count", [2, 3])
def test_several_workers_give_the_result_of_one(count, tmp_path):
    """Minibatches have one to four sequences, so some shares are empty."""
    cases = {
        "penalised": (PENALISED, SGD + "gradUpdateType = rmsProp; numSubminibatches = 2", SMALL_CHUNKS),
        "pieces": (PER_SAMPLE, SGD + "truncated = true; epochSize = 15; numSubminibatches = 2", PIECES),
    }
    jobs, expected = [], []
    for name, (network, sgd, reader) in cases.items():
        jobs.append((write_config(tmp_path / name, network, tagged(), sgd, reader=reader), "command=train:test"))
        expected += results(run(tmp_path / f"one {name}", network, tagged(), sgd, "command=train:test", reader=reader))
    normalised = write_config(tmp_path / "bn", NORMALISED, tagged(), SGD, top=BNSTAT)
    jobs.append((normalised, "command=train:stat", f"to={tmp_path}/several"))

    first, *others = start_workers(tmp_path, count, jobs)
    assert results(first)[: len(expected)] == expected and not any(map(results, others))
    for name in cases:
        assert_same(values(tmp_path / name / "out/model"), values(tmp_path / f"one {name}" / "out/model"))
    assert values(tmp_path / "bn/out/model")["first.runCount"] == 2 * 38
    cli("exec", normalised, "command=stat", f"to={tmp_path}/one", "--backend", "native")
    assert_same(values(tmp_path / "several"), values(tmp_path / "one"))


def test_bnstat_freezes_each_node_before_it_estimates_the_next(backend, tmp_path):
    data = tagged([7] * 6)
    before, _ = trained(tmp_path, NORMALISED, data, SGD, top=BNSTAT + f"\nto = {tmp_path}/new")
    cli("exec", tmp_path / "job.cntk", "command=stat", "--backend", backend)
    after = values(tmp_path / "new")
    x = np.stack(data["x"])
    mean, variance = x[:3].mean((0, 1)), x[:3].var(1, ddof=1).mean(0)
    y = (x[3:] - mean) / np.sqrt(variance + 1e-5) * before["first.scale"] + before["first.bias"]
    y = np.exp(y @ before["W"].reshape(3, 4))
    expected = {"first.runMean": mean, "first.runVariance": variance, "first.runCount": 21, "second.runCount": 21}
    expected |= {"second.runMean": y.mean((0, 1)), "second.runVariance": y.var(1, ddof=1).mean(0)}
    assert_same(after, before | expected)
    nodes = [node for node in read_model(tmp_path / "new").nodes if node.op.name == "BatchNormalization"]
    assert [node.attrs["normalizationTimeConstant"] for node in nodes] == [np.inf] * 2
    config = tmp_path / "job.cntk"
    assert "which is no model" in cli("exec", config, "command=stat", f"to={config}", code=1).stderr


def test_training_with_dropout_on_pairs_does_not_depend_on_its_parts(tmp_path):
    network = """x = Input {3}; y = Input {4}; Seen (z) = Across (z, x, window=2)
        weights = Dropout (Softmax (ReduceSum (x .* Seen (LinearLayer {3} (x))), axis='across'), rate=0.25)
        z = ReduceSum (weights .* Seen (LinearLayer {4} (x)), axis='across')
        ce = CrossEntropyWithSoftmax (y, z, tag='criterion')"""
    sgd = "maxEpochs = 3; minibatchSize = 16; learningRatesPerSample = 0.1; momentumPerMB = 0; numSubminibatches = "
    whole, log = trained(tmp_path / "whole", network, tagged(), sgd + "1", backend="torch")
    assert_same(trained(tmp_path / "parts", network, tagged(), sgd + "3", backend="torch")[0], whole)
    assert numbers(log, "ce")[-1] < 0.9 * numbers(log, "ce")[0]
