"""CTC and the edit distance in training and in `run`, with transcripts that are too long among the others."""

import re
import shutil

import numpy as np
import pytest
from support import ROOT, cli

from .jobs import assert_same, numbers, run, trained, values, write_config
from .processes import forked, start_workers

NETWORK = """
    x = Input {3}; y = Input {4}; z = ParameterTensor {(4:3), init='gaussian', initValueScale=4} * x
    ctc = ForwardBackward (LabelsToGraph (y), z, 3, delayConstraint=1)
    rate = EditDistanceError (y, z, squashInputs=true, tokensToIgnore=3)
    criterionNodes = (ctc); evaluationNodes = (rate)
"""
SGD = "maxEpochs = 2; minibatchSize = 14; learningRatesPerSample = 0.05; "
FRAMES = ["AaaB", "BB", "CcAaBbb", "A", "AaAab", "CCC", "BbCcc", "AaBbAa"]  # a capital begins a label; two do not fit
WARNINGS = [(when, "2") for when in ("epoch 1", "epoch 2", "the evaluation")]


def spoken(utterances=FRAMES):
    rng = np.random.default_rng(0)
    labels = [np.array([np.eye(4)["abc".index(c.lower())] * (1 + c.isupper()) for c in each]) for each in utterances]
    return {"x": [rng.normal(size=(len(each), 3)).round(3) for each in utterances], "y": labels}


def counted(log):
    return re.findall(r"warning: in (.*), (\d+) sequences left out of `ctc`", log)


def figures(log):
    return [x for name in ("ctc", "rate") for line in ("Training", "Final") for x in numbers(log, name, line)]


@pytest.mark.parametrize("backend", ["native", "triton", "torch"], indirect=True)
def test_sub_minibatches_give_the_results_of_the_whole(backend, tmp_path):
    data, sgd = spoken(), SGD
    whole, log = trained(tmp_path / "whole", NETWORK, data, sgd, "command=train:test")
    assert counted(log) == WARNINGS and all(np.isfinite(x).all() for x in whole.values())
    parts = "numSubminibatches = 3"
    split, split_log = trained(tmp_path / "split", NETWORK, data, sgd + parts, "command=train:test", backend=backend)
    assert_same(split, whole)
    assert figures(split_log) == pytest.approx(figures(log)) and len(figures(log)) == 6
    assert counted(split_log) == WARNINGS and "not split" not in split_log


@forked
def test_workers_give_the_results_and_the_counts_of_one(tmp_path):
    log = run(tmp_path / "one", NETWORK, spoken(), SGD, "command=train:test")
    config = write_config(tmp_path / "several", NETWORK, spoken(), SGD)
    first, *_ = start_workers(tmp_path, 3, [(config, "command=train:test")])
    assert_same(values(tmp_path / "several/out/model"), values(tmp_path / "one/out/model"))
    assert figures(first) == pytest.approx(figures(log)) and counted(first) == WARNINGS and "not split" not in first


def test_truncation_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/speech/cases/ctc-repeats", tmp_path / "case"))
    log = cli("exec", "net.cntk", "truncated=true", "truncationLength=2", code=1).stderr
    assert "`ctc` (ForwardBackward) needs whole sequences" in log and "set `truncated = false`" in log


@pytest.mark.parametrize("flags", [(), ("--minibatch-size", 4, "--check-nan"), ("--grad", "ctc")])
def test_run_counts_each_sequence_once(flags, tmp_path):
    write_config(tmp_path, NETWORK, spoken(), SGD)
    result = cli("run", tmp_path / "job.cntk", "--input", tmp_path / "data.ctf", "--node", "ctc", *flags)
    assert re.findall(r"warning: (\d+) sequences left out of `ctc`", result.stderr) == ["2"]


def test_a_nan_in_the_scores_is_traced_through_the_criterion(tmp_path):
    network = NETWORK.replace("z = ", "root = Asin (x); z = ").replace("* x", "* root")
    log = run(tmp_path, network, spoken(), SGD, code=1)
    assert "`root`" in log and "Traceback" not in log


def test_an_utterance_that_outlasts_an_epoch_leaves_it_empty_and_the_rate_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/speech/cases/ctc-repeats", tmp_path / "case"))
    adjusting = "autoAdjustLR=adjustAfterEpoch; reduceLearnRateIfImproveLessThan=-100; loadBestModel=false"
    sgd = f"epochSize=3; minibatchSize=1; maxEpochs=4; learningRatesPerSample=0.1; AutoAdjust=[{adjusting}]"
    log = cli("exec", "net.cntk", "command=learn", f"learn=[SGD=[{sgd}]]").stderr
    assert re.findall(r"ctc = \S+ \* (\d+)", log) == ["7", "0", "3", "8"] and "reduced" not in log


def test_a_nan_in_the_gradient_alone_is_traced_past_the_criterion(tmp_path):
    network = NETWORK.replace("z = ", "root = Asin (1 + 0 .* x); z = ").replace("* x\n", "* root\n")
    write_config(tmp_path, network, spoken(), SGD)
    flags = "--node", "ctc", "--grad", "ctc", "--check-nan"
    assert "`root" in cli("run", tmp_path / "job.cntk", "--input", tmp_path / "data.ctf", *flags, code=1).stderr


PLAIN = """x = Input {3}; y = SparseInput {3, dynamicAxis=DynamicAxis ()}; b = ParameterTensor {3, init='zero'}
    ctc = CTC (x + b, y); criterionNodes = (ctc)"""
SILENCE = "0 |x 0 0 0\n0 |x 0 0 0\n1 |x 0 0 0 |y 1:1\n2 |x 0 0 0\n"  # each has one path, of 1/3 a frame


@pytest.mark.parametrize("size", [1, 100])
def test_a_sequence_of_a_text_file_may_have_no_transcript(tmp_path, size):
    (data := tmp_path / "data.ctf").write_text(SILENCE)
    (config := tmp_path / "job.cntk").write_text(f"""command = train; modelPath = "{tmp_path}/model"; makeMode = false
        train = {{ action = train; BrainScriptNetworkBuilder = {{ {PLAIN} }}
            SGD = {{ maxEpochs = 1; minibatchSize = {size}; learningRatesPerSample = 1e-8 }}
            reader = {{ readerType = CNTKTextFormatReader; file = "{data}"
                        input = {{ x = {{ dim = 3; format = dense }}; y = {{ dim = 3; format = sparse }} }} }} }}""")
    assert numbers(cli("exec", config, "--backend", "torch").output, "ctc") == pytest.approx([np.log(3)])
    flags = "--input", data, "--node", "ctc", "--minibatch-size", size, "--backend", "torch"
    assert "4.39444" in cli("run", config, *flags).stdout
    data.write_text(SILENCE.replace("|y", "|yy"))
    assert "`y` has no sample" in cli("exec", config, "--backend", "torch", code=1).stderr


def test_labels_without_boundaries_draw_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/speech/cases/ctc-repeats", tmp_path / "case"))
    assert "for empty" not in cli("exec", "net.cntk", "command=learn", "--backend", "torch").stderr
    text = (tmp_path / "case/net.cntk").read_text()
    (tmp_path / "case/net.cntk").write_text(re.sub(r"phoneBoundaries *= *true", "phoneBoundaries = false", text))
    log = cli("exec", "net.cntk", "command=learn", "makeMode=false", "--backend", "torch").stderr
    assert "`ForwardBackward` takes every transcript for empty" in log


def test_onnx_refuses_in_the_users_words(tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "net.bs").write_text(PLAIN)
    log = cli("convert", tmp_path / "net.bs", "--node", "ctc", "-o", tmp_path / "net.onnx", code=1).stderr
    assert "`ctc` cannot be exported: ONNX has no operator" in log and not (tmp_path / "net.onnx").exists()
