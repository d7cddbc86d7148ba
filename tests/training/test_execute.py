"""`brainc exec`: its log, its actions, precomputed statistics, and what it refuses."""

import re

import numpy as np
import pytest
from support import cli

from .jobs import TAGGER, numbers, run, tagged, trained, values, write_config, write_data

SGD = "maxEpochs = 3; minibatchSize = 10; learningRatesPerSample = 0.1; momentumPerMB = 0; "
CE, ERRS = r"ce = \d\.\d{8} \* \d+", r"errs = \d+\.\d{3}% \* \d+"


def test_the_log_has_cntks_lines(tmp_path):
    sgd = SGD + "traceLevel = 1; numMBsToShowResult = 2"
    log = run(tmp_path, TAGGER, tagged(), sgd, "command=train:test", train="cvReader = $reader$")
    for line in (
        r"Training 60 parameters in 3 out of 3 parameter tensors and \d+ nodes with gradient:",
        r"Starting Epoch 1: learning rate per sample = 0.100000  effective momentum = 0.000000  momentum as time .*",
        rf" Epoch\[ 1 of 3\]-Minibatch\[   1-   2\]: {CE}; {ERRS}; time = \S+s; samplesPerSecond = \d+\.\d",
        rf" Epoch\[ 2 of 3\]-Minibatch\[   3-   4, \d+\.\d\d%\]: {CE}; {ERRS}; time = .*",
        rf"Finished Epoch\[ 3 of 3\]: \[Training\] {CE}; {ERRS}; totalSamplesSeen = 114; "
        r"learningRatePerSample = 0.1; epochTime=\S+s",
        rf"Finished Epoch\[ 3 of 3\]: \[Validate\] {CE}; {ERRS}",
        rf"Final Results: Minibatch\[1-1\]: {ERRS}; {CE}; perplexity = \d\.\d{{8}}",
        r"COMPLETED\.",
    ):
        assert re.search(f"^{line}$", log, re.MULTILINE), line
    losses = numbers(log, "ce", "Validate")
    assert losses == sorted(losses, reverse=True) and numbers(log, "ce", "Final")[-1] == losses[-1]


def test_a_log_file_time_stamps_progress_and_a_done_file(tmp_path):
    config = write_config(tmp_path, TAGGER, tagged(), SGD)
    keys = f"stderr={tmp_path}/logs/run", "progressTracing=true", f"doneFile={tmp_path}/done"
    result = cli(f"configFile={config}", *keys, "--backend", "torch")
    lines = (tmp_path / "logs/run_train.log").read_text().splitlines()
    assert re.fullmatch(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d: __COMPLETED__", lines[-1]) and "Epoch" not in result.stderr
    assert "PROGRESS: 100.00%\nEVALERR: " in result.stdout and "successfully" in (tmp_path / "done").read_text()


def test_a_terminal_gets_a_progress_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert "Epoch 1 of 3" not in run(tmp_path / "file", TAGGER, tagged(), SGD)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "Epoch 1 of 3" in run(tmp_path / "terminal", TAGGER, tagged(), SGD)


def test_tensorboard_gets_what_the_log_has(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    sgd = SGD + f'tensorBoardLogDir = "{tmp_path}/board"; tensorBoardNumMBsToLogResult = 5'
    log = run(tmp_path, TAGGER, tagged(), sgd)
    board = events.EventAccumulator(str(tmp_path / "board")).Reload()
    assert [point.value for point in board.Scalars("summary/ce")] == pytest.approx(numbers(log, "ce"))
    assert [point.step for point in board.Scalars("minibatch/errs")] == [5, 10, 15]


def test_cv_and_the_best_model_agree_with_validation(tmp_path):
    sgd = SGD.replace("0.1", "0.1:0.1:9") + "saveBestModelPerCriterion = true"
    top = "pick = { action = cv; crossValidationInterval = 1:1:3; evalNodeNames = ce }"
    log = run(tmp_path, TAGGER, tagged(), sgd, "command=train:pick", train="cvReader = $reader$", top=top)
    assert numbers(log, "ce", "Final")[3:] == numbers(log, "ce", "Validate")
    assert f"Based on Err[0]: Best model = {tmp_path}/out/model.2 with min err" in log
    assert (values(tmp_path / "out/model_ce")["V"] == values(tmp_path / "out/model.2")["V"]).all()


def test_epochs_end_at_multiples_of_their_size(tmp_path):
    log = run(tmp_path, TAGGER, tagged([4] * 5), SGD + "epochSize = 10")
    assert numbers(log, "totalSamplesSeen") == [12, 20, 32]


def test_a_saved_model_is_trained_further_and_keeps_its_statistics(tmp_path):
    before, _ = trained(tmp_path / "a", TAGGER, tagged(), SGD)
    network = f"""old = BS.Network.Load ("{tmp_path}/a/out/model"); y = old.y
                  tuned = CrossEntropyWithSoftmax (y, old.z); criterionNodes = (tuned)"""
    after, log = trained(tmp_path / "b", network, tagged(seed=1), SGD)
    start = values(tmp_path / "b/out/model.0")
    assert "Precomputing" not in log and len(before) == 5
    assert sorted((start[name] == x).all() for name, x in after.items()) == [False] * 3 + [True] * 2
    assert sorted(x.tolist() for x in start.values()) == sorted(x.tolist() for x in before.values())


STATISTICS = """x = Input {3}; m = Mean (x); s = InvStdDev (x); y = (x - m) .* s; again = Mean (y .* y)
                w = ParameterTensor {3}; c = SquareError (y, w .* again .* y)
                criterionNodes = (c); outputNodes = (y)"""


def test_statistics_count_every_sample_once(backend, tmp_path):
    data = {"x": [np.array([[1, 5, 10001], [2, 5, 10002], [3, 5, 10003]]), np.array([[6, 5, 10006]])]}
    found, _ = trained(tmp_path, STATISTICS, data, SGD, "precision=float", backend=backend)
    assert found["m"].tolist() == [3, 5, 10003]
    np.testing.assert_allclose([found["s"], found["again"]], [[0.5345225, 100000, 0.5345225], [1, 0, 1]], rtol=1e-6)


def test_statistics_are_right_for_a_large_mean(tmp_path):
    x = np.random.default_rng(0).normal(1e6, 1, (1000, 3)).astype(np.float32).astype(float)
    sgd = "maxEpochs = 1; learningRatesPerMB = 0.1"
    found, _ = trained(tmp_path, STATISTICS, {"x": x}, sgd, "precision=float")
    np.testing.assert_allclose([found["m"], found["s"]], [x.mean(0), 1 / x.std(0)], rtol=1e-7)


def test_run_finds_the_statistics_that_it_is_not_given(tmp_path):
    x = np.array([[1, 2, 0], [3, 6, 8.0]])
    (tmp_path / "net.bs").write_text(STATISTICS)
    write_data(tmp_path / "x.ctf", {"x": x})
    np.savez(tmp_path / "given.npz", s=np.ones(3))
    command = "run", tmp_path / "net.bs", "--input", tmp_path / "x.ctf", "--output", tmp_path / "y.npz"
    assert "the statistics m, s have no value, and are computed from the input" in cli(*command).stderr
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[-1] * 3, [1] * 3]
    assert "the statistics m have" in cli(*command, "--params", tmp_path / "given.npz").stderr
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[-1, -2, -4], [1, 2, 4]]
    np.savez(tmp_path / "none.npz", x=np.zeros((0, 3)))
    assert "has no samples" in cli("run", tmp_path / "net.bs", "--input", tmp_path / "none.npz", code=1).stderr


@pytest.mark.parametrize(
    ("keys", "mean", "variance"), [("", 3.003599, 4.668), ("batchNormalizationTimeConstant = 1e-9", 12, 8)]
)
def test_running_statistics_follow_the_time_constant(keys, mean, variance, tmp_path):
    network = "x = Input {1}; bn = BatchNormalizationLayer {}; c = SquareError (x, bn (x)); criterionNodes = (c)"
    sgd = f"maxEpochs = 1; minibatchSize = 4; learningRatesPerMB = 0.1; {keys}"
    found, _ = trained(tmp_path, network, {"x": [[1], [2], [3], [6], [10], [14]]}, sgd)
    statistics = [found[f"bn.run{name}"].item() for name in ("Mean", "Variance", "Count")]
    assert statistics == pytest.approx([mean, variance, 6], abs=1e-6)


@pytest.mark.parametrize(
    ("network", "sgd", "code", "message"),
    [
        (TAGGER, "learningRatesPerMB = 1", 1, "needs the key `maxEpochs`"),
        (TAGGER, "maxEpochs = 1", 1, "has no learning rate"),
        (TAGGER, SGD + "learningRatesPerMB = 1", 1, "cannot both be given"),
        (TAGGER, SGD + "epochSize = 5", 1, "`epochSize` is less than `minibatchSize`"),
        (TAGGER, SGD + "gradientcheck = true", 0, "`gradientcheck` is not supported"),
        (TAGGER, SGD + "ParallelTrain = { parallelizationMethod = DataParallelSGD }", 0, "parallelTrain is ignored"),
        (TAGGER.replace("criterionNodes = (ce);", ""), SGD, 1, "no criterion to train"),
        ("x = Input {3}; c = SquareError (x, x); criterionNodes = (c)", SGD, 1, "no learnable parameter"),
        ("w = ParameterTensor {1}; criterionNodes = (w)", SGD, 1, "depends on no input"),
    ],
    ids=lambda value: value if isinstance(value, str) and "=" not in value else "",
)
def test_what_cannot_be_done_is_named(network, sgd, code, message, tmp_path):
    assert message in run(tmp_path, network, tagged(), sgd, code=code)


def test_a_config_that_is_all_brainscript_trains(tmp_path):
    write_data(tmp_path / "x.ctf", {"x": [[1], [1]]})
    (tmp_path / "job.bs").write_text(f"""
        actions = new TrainAction {{
            modelPath = '{tmp_path}/model'
            createNetwork () = new ComputationNetwork {{
                x = Input {{1}}; w = ParameterTensor {{1, initValue=0}}; c = SumElements (w .* x); criterionNodes = (c)
            }}
            optimizer = new SGDOptimizer {{ maxEpochs = 2; learningRatesPerSample = (1 : 1/4); momentumPerMB = 0 }}
            reader = new DataReaderPlugin {{ file = '{tmp_path}/x.ctf'
                                           input = {{ x = {{ dim = 1; format = 'dense' }} }} }}
        }}""")
    cli("exec", tmp_path / "job.bs", "--backend", "torch")
    assert values(tmp_path / "model")["w"] == -2.5


def test_a_test_of_a_network_that_was_never_trained_says_so(tmp_path):
    top = "BrainScriptNetworkBuilder = { x = Input {3}; c = ParameterTensor {(1:3)} * x; criterionNodes = (c) }"
    assert "tests a network that has not been trained" in run(tmp_path, TAGGER, tagged(), SGD, "command=test", top=top)


@pytest.mark.parametrize(
    ("criterion", "warns"),
    [
        ("ClassificationError (y, z)", True),
        ("SquareError (y, Hardmax (z))", True),
        ("SquareError (y, Floor (z) + (z > 0))", True),
        ("SquareError (y, { s = StopGradient (z) + PastValue (4, s) }.s)", True),
        ("SquareError (y, { s = Tanh ((z > PastValue (4, s)) + y) }.s)", True),
        ("SquareError (y, { s = z + PastValue (4, s) }.s)", False),
        ("SquareError (y, StopGradient (z) + ParameterTensor {4})", False),
    ],
)
def test_a_criterion_without_a_gradient_draws_a_warning(criterion, warns, tmp_path):
    network = f"x = Input {{3}}; y = Input {{4}}; z = LinearLayer {{4}} (x); c = {criterion}; criterionNodes = (c)"
    after, log = trained(tmp_path, network, tagged(), "maxEpochs = 1; learningRatesPerMB = 0.1")
    before = values(tmp_path / "out/model.0")
    assert log.count("warning: no gradient reaches any parameter from `c`") == warns
    assert all((before[name] == after[name]).all() for name in after) == warns


@pytest.mark.parametrize(("scale", "warns"), [(1e25, True), (1e3, False)])
def test_a_running_variance_that_overflows_draws_a_warning(scale, warns, tmp_path):
    network = "x = Input {1}; bn = BatchNormalizationLayer {}; c = SquareError (1, bn (x)); criterionNodes = (c)"
    job = tmp_path, network, {"x": [[scale], [-scale]]}, "maxEpochs = 2; learningRatesPerMB = 0.1", "precision=float"
    found, log = trained(*job)
    warning = "warning: the running variance `bn.runVariance` is not finite"
    assert (log.count(warning), np.isfinite(found["bn.runVariance"]).all()) == (warns, not warns)
    assert run(*job, "command=again", top="again = { action = bnstat; itersPerNode = 1 }").count(warning) == warns


def test_a_name_that_is_no_node_is_told_once(tmp_path):
    log = run(
        tmp_path,
        TAGGER,
        tagged(),
        SGD,
        "command=test",
        "evalNodeNames=ce:erss",
        top=f"BrainScriptNetworkBuilder = {{ {TAGGER} }}".replace("(x - Mean (x)) .* InvStdDev (x)", "x"),
    )
    assert log.count("has no node `erss`") == 1 and "did you mean `errs`?" in log


def test_a_network_is_not_taken_for_a_config(tmp_path):
    (tmp_path / "net.bs").write_text(TAGGER)
    assert "net.bs is a network, and has no commands" in cli("exec", tmp_path / "net.bs", code=1).stderr
