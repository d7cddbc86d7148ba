"""The learners against CNTK 2.7, and what an `SGD` block's schedules come to."""

import re

import numpy as np
import pytest
import torch
from fake_capture import replaying

from brainc.runtime import backends
from brainc.training.readers.packing import columns

from ..jobs import TAGGER, assert_same, numbers, run, tagged, trained

X = np.array([[1, 2, 0], [0, -1, 3], [2, 0, 1], [-1, 1, 0], [0, 3, 0], [1, 0, 0], [0, 0, 2], [0, 1, -2]])
Y = np.array([[1, 0], [0, 2], [-1, 1], [0.5, 0], [2, -1], [0, 1], [1, 1], [-2, 0]])
ONE_HOT = np.eye(3)[[0, 1, 0, 0, 2, 1, 1, 1]]
LINEAR = """
    x = Input {3}; y = Input {2}
    W = ParameterTensor {(2:3), initFromLiteral="0.5 0.125 -0.5
                                                 -0.25 0.75 0.25"}
    se = SquareError (y, W * x); criterionNodes = (se)
"""
FOUR_STEPS = "maxEpochs = 1; minibatchSize = 2; learningRatesPerSample = 0.03125; momentumPerSample = 0.75; "
# W after these four steps in CNTK 2.7, in double precision.
CNTK = {
    "momentum": ("", [0.2810395877, -0.1029598499, 0.2468953567, 0.1429729809, -0.06298071909, 0.5831280717]),
    "nesterov": (
        "useNAG = true",
        [0.2509626455, -0.09070703902, 0.2436841045, 0.1082325663, 0.08191250924, 0.5429992192],
    ),
    "adagrad": (
        "gradUpdateType = adagrad",
        [0.3180451229, -0.01560482783, 0.2765193572, 0.3715904178, -0.1715184021, 0.3479447769],
    ),
    "adagrad plain": (
        "gradUpdateType = adagrad; normWithAveMultiplier = false",
        [0.4963032434, -0.2419278819, 0.1277009614, 0.683585505, -0.4505887979, 0.2931236568],
    ),
    "fsadagrad": (
        "gradUpdateType = fsAdagrad",
        [0.4820239845, -0.2247388055, 0.1480582591, 0.6517703323, -0.4413699943, 0.3065494108],
    ),
    "fsadagrad short": (
        "gradUpdateType = fsAdagrad; varianceTimeConstant = 4",
        [0.4870313529, -0.2282888551, 0.1424427718, 0.6566353425, -0.4498797249, 0.3109409331],
    ),
    "rmsprop": (
        "gradUpdateType = rmsProp",
        [-0.1606921077, 0.01277744205, 0.2753706053, 0.4401191505, -0.2742547339, 0.3356551558],
    ),
    "rmsprop plain": (
        "gradUpdateType = rmsProp; normWithAveMultiplier = false; rms_gamma = 0.5; "
        "rms_wgt_inc = 3; rms_wgt_dec = 0.5; rms_wgt_max = 0.25; rms_wgt_min = 0.001",
        [0.4999732754, -0.2498196703, 0.1252523984, 0.7452563227, -0.4996989137, 0.2507276412],
    ),
    "l1 l2": (
        "L1RegWeight = 0.75; L2RegWeight = 0.5",
        [0.06983351228, 0.0, 0.1023846051, 0.0, 0.01973959501, 0.3890519529],
    ),
    "clip": (
        "clippingThresholdPerSample = 1.5",
        [0.4169299453, -0.1893040389, 0.1316839084, 0.5552755976, -0.4516844749, 0.4034313243],
    ),
    "clip norm": (
        "clippingThresholdPerSample = 4; gradientClippingWithTruncation = false",
        [0.3555741738, -0.1401364123, 0.1791198054, 0.4597685602, -0.3309807916, 0.4379449792],
    ),
    "sparse momentum": ("", [0.479598999, -0.198677063, 0.07967759669, 0.8065260351, -0.431640625, 0.2158203125]),
    "sparse adagrad": (
        "gradUpdateType = adagrad",
        [0.4249212386, -0.1377501638, 0.008676919855, 0.7411235338, -0.4688952093, 0.2188952093],
    ),
}


@pytest.mark.parametrize("case", CNTK)
def test_a_learner_gives_cntks_numbers(case, backend, tmp_path):
    keys, expected = CNTK[case]
    network, x = (LINEAR.replace("x = Input", "x = SparseInput"), ONE_HOT) if "sparse" in case else (LINEAR, X)
    found, _ = trained(tmp_path, network, {"x": x, "y": Y}, FOUR_STEPS + keys, backend=backend)
    np.testing.assert_allclose(found["W"], expected, rtol=0, atol=2e-9)


# The gradient is 1 for each sample, so w tells the sum of the steps.
SLOPE = (
    "x = Input {1}; w = ParameterTensor {1, initValue=0%s}; c = ReduceSum (w .* x, axis='all'); criterionNodes = (c)"
)


def slope(folder, sgd, x=((1,),) * 8, options=""):
    found, log = trained(folder, SLOPE % options, {"x": x}, sgd)
    return found["w"].item(), log


def test_schedules_give_each_epoch_its_rate_and_size(tmp_path):
    sgd = "maxEpochs = 4; minibatchSize = 2:4; learningRatesPerMB = 1*2:0.5; momentumAsTimeConstant = 0"
    w, log = slope(tmp_path, sgd, options=", learningRateMultiplier=0.25")
    assert numbers(log, "learningRatePerSample") == [0.5, 0.25, 0.125, 0.125]
    assert w == -8 * 0.25 * (0.5 + 0.25 + 0.125 + 0.125)


@pytest.mark.parametrize(
    ("momentum", "kept"), [("", 0.9), ("momentumPerMB = 0.5", 0.5), ("momentumAsTimeConstant = 8", np.exp(-0.5))]
)
def test_the_ways_to_give_momentum(momentum, kept, tmp_path):
    w, _ = slope(tmp_path, f"maxEpochs = 1; minibatchSize = 4; learningRatesPerSample = 1; {momentum}")
    assert w == pytest.approx(-4 * (1 - kept) * (2 + kept), rel=1e-6)


def test_momentum_counts_the_gaps_of_cntks_packed_minibatch(tmp_path):
    assert [columns(lengths) for lengths in ([], [2, 2], [3, 2], [2, 5, 2, 3, 1])] == [0, 4, 6, 15]
    sgd = "maxEpochs = 1; learningRatesPerSample = 1; momentumPerSample = 0.5"
    assert slope(tmp_path, sgd, x=[np.ones((3, 1)), np.ones((2, 1))])[0] == -5 * (1 - 0.5**6)


def test_training_ends_before_a_rate_that_is_too_low(tmp_path):
    w, log = slope(tmp_path, "maxEpochs = 5; learningRatesPerSample = 1:0; momentumPerMB = 0")
    assert w == -8 and "Learn Rate Per Sample for Epoch[2] = 0 is less than minLearningRatePerSample" in log


def test_noise_is_normal_and_the_same_on_both_back_ends(backend, tmp_path):
    network = "x = Input {1}; w = ParameterTensor {4000, initValue=0}; c = ReduceSum (w .* x); criterionNodes = (c)"
    job = network, {"x": [[0]]}, "maxEpochs = 1; learningRatesPerSample = 1; gaussianNoiseInjectStd = 3"
    found = trained(tmp_path / "a", *job, backend=backend)[0]
    w = found["w"] / 3
    assert abs(w.mean()) < 0.05 and abs(w.std() - 1) < 0.05 and abs((abs(w) > 1).mean() - 0.317) < 0.03
    assert_same(found, trained(tmp_path / "b", *job)[0])


@pytest.mark.parametrize("backend", ["triton", "native"], indirect=True)
def test_kernels_follow_the_torch_back_end(backend, tmp_path):
    sgd = """maxEpochs = 2; minibatchSize = 16; learningRatesPerSample = 0.05; gradUpdateType = fsAdagrad
             dropoutRate = 0.25; traceLevel = 1; numMBsToShowResult = 1; clippingThresholdPerSample = 0.1"""
    (ours, log), (theirs, their_log) = (
        trained(tmp_path / name, TAGGER, tagged(), sgd, "precision=float", backend=name) for name in (backend, "torch")
    )
    losses = numbers(log, "ce", "Minibatch")
    assert len(losses) == 6
    np.testing.assert_allclose(losses, numbers(their_log, "ce", "Minibatch"), rtol=1e-5)
    assert_same(ours, theirs, 1e-5)


def test_gradients_of_every_kind_are_made_afresh_in_each_step(tmp_path):
    """Two that are equal, one of zeros, a convolution's and a scatter's. The native back end reuses their tensors."""
    network = """P (shape) = ParameterTensor {shape, init='uniform', initValueScale=9}
        x = Input {3}; s = SparseInput {3}; y = Input {2}; a = P (2); b = P (2); stopped = P (2); E = P ((2:3))
        z = Tanh (a + b) + StopGradient (stopped) + E * s
        filtered = ConvolutionalLayer {2, (2), bias=false} (NewReshape (x, (3:1)))
        se = SquareError (y, z .* ReduceSum (filtered)); criterionNodes = (se)"""
    job = network, {"x": X, "s": ONE_HOT, "y": Y}, FOUR_STEPS + "useNAG = true"
    assert_same(*(trained(tmp_path / name, *job, backend=name)[0] for name in ("native", "torch")))


def test_steps_are_replayed_as_graphs(tmp_path):
    """Which needs the parameters to stay in place."""
    pytest.importorskip("triton")
    keys, expected = CNTK["fsadagrad"]
    with replaying(always=True) as counts:
        found, _ = trained(tmp_path, LINEAR, {"x": X, "y": Y}, FOUR_STEPS + keys, backend="triton")
    np.testing.assert_allclose(found["W"], expected, rtol=0, atol=2e-9)
    assert counts["replayed"] == 5 and counts["recorded"] == 2  # the gradients, and the criteria's totals


@pytest.mark.parametrize("keys", ["", "gradUpdateType = adamW"])
def test_triton_copies_no_parameter_and_its_update_compiles(keys, tmp_path, monkeypatch, compiler):
    plans, schedule = [], backends.schedule
    monkeypatch.setattr(backends, "schedule", lambda *a, **options: plans.append(schedule(*a, **options)) or plans[-1])
    monkeypatch.setattr(torch, "_foreach_copy_", None)
    run(tmp_path, LINEAR, {"x": X, "y": Y}, FOUR_STEPS + keys, "precision=float", backend="triton")
    (step,) = plans[0].steps
    assert list(step.overwrites) == step.writes
    compiler.assert_builds(plans[0], "sm_90")


def test_dropout_follows_its_schedule(tmp_path):
    sgd = "maxEpochs = 3; learningRatesPerSample = 1e-9; minLearningRatePerSample = 0; dropoutRate = 0:0.5:0"
    first, dropped, last = numbers(run(tmp_path, TAGGER, tagged(), sgd), "ce")
    assert first == pytest.approx(last, abs=1e-6) and abs(dropped - first) > 0.01


def test_a_dropout_with_its_own_rate_needs_no_key_in_the_config(tmp_path):
    sgd = "maxEpochs = 1; minibatchSize = 16; learningRatesPerSample = 0.05; "
    own = trained(tmp_path / "own", TAGGER.replace("(h)", "(h, rate=0.5)"), tagged(), sgd, backend="torch")
    assert_same(own[0], trained(tmp_path / "key", TAGGER, tagged(), sgd + "dropoutRate = 0.5", backend="torch")[0])


# With one minibatch an epoch, each step multiplies w - 1 by 1 - 8 * rate.
BOWL = "x = Input {1}; w = ParameterTensor {1, initValue=0}; c = SquareError (x, w .* x); criterionNodes = (c)"


def adjusted(folder, keys, rate, epochs=5, **options):
    sgd = f"maxEpochs = {epochs}; learningRatesPerSample = {rate}; momentumPerMB = 0; "
    sgd += f"AutoAdjust = {{ autoAdjustLR = adjustAfterEpoch; learnRateDecreaseFactor = 0.5; {keys} }}"
    found, log = trained(folder, BOWL, {"x": np.ones((4, 1))}, sgd, **options)
    return found["w"].item(), numbers(log, "learningRatePerSample"), log


def test_the_rate_follows_the_improvement(tmp_path):
    _, rates, log = adjusted(tmp_path / "a", "reduceLearnRateIfImproveLessThan = 0.5", 1 / 16)
    assert rates == [1 / 16] * 5  # the criterion falls by three quarters
    _, rates, log = adjusted(tmp_path / "b", "reduceLearnRateIfImproveLessThan = 0.8", 1 / 16)
    assert rates == [1 / 16, 1 / 16, 1 / 32, 1 / 64, 1 / 128] and "learnRatePerSample reduced to 0.03125" in log
    _, rates, _ = adjusted(
        tmp_path / "c", "increaseLearnRateIfImproveMoreThan = 0.1; learnRateIncreaseFactor = 2", 1 / 64
    )
    assert rates == [1 / 64, 1 / 64, 1 / 32, 1 / 16, 1 / 8]
    _, rates, log = adjusted(tmp_path / "d", "reduceLearnRateIfImproveLessThan = 0.8; continueReduce = true", 1 / 16)
    assert rates == [1 / 16, 1 / 16, 1 / 32] and "Finished training and saved final model" in log


def test_a_worse_epoch_is_undone(tmp_path):
    w, rates, log = adjusted(tmp_path, "", 0.375, epochs=2, train="cvReader = $reader$")
    assert rates == [0.375, 0.375, 0.1875] and "rolling back to" in log
    assert numbers(log, "c", "Validate") == [4, 16, 1]
    assert w - 1 == -1 * (1 - 8 * 0.375) * (1 - 8 * 0.1875)


def test_a_search_finds_a_good_rate_and_leaves_no_trace(tmp_path):
    sgd = "maxEpochs = 1; minibatchSize = 4; momentumPerMB = 0; AutoAdjust = { autoAdjustLR = searchBeforeEpoch }"
    found, log = trained(tmp_path, BOWL, {"x": np.full((8, 1), 2)}, sgd)
    (rate,) = numbers(log, "learningRatePerSample")
    assert 0.618 / 32 < rate < 1 / 32 / 0.618  # 1/32 reaches the bottom in one step
    assert found["w"].item() - 1 == pytest.approx(-((1 - 32 * rate) ** 2), rel=1e-5)


@pytest.mark.parametrize(("rate", "sizes"), [("1e-6", [256, 256]), ("2e-3", [64, 64])])
def test_minibatches_grow_while_that_costs_little(rate, sizes, tmp_path):
    sgd = f"""maxEpochs = 3; minibatchSize = 64; learningRatesPerSample = {rate}; momentumPerMB = 0; traceLevel = 1
              numMBsToShowResult = 1; AutoAdjust = {{ autoAdjustMinibatch = true; minibatchSizeTuningMax = 300
              numSamples4Search = 512; minibatchSearchCriterionErrorMargin = 0.1 }}"""
    log = run(tmp_path, BOWL, {"x": np.ones((512, 1))}, sgd)
    assert [int(size) for size in re.findall(r"Minibatch\[   1-.*?\* (\d+)", log)] == [64, *sizes]
