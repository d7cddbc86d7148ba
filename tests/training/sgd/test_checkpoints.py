"""Training that is broken off, by a kill or by a NaN."""

import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from support import cli

from brainc.cli.main import main
from brainc.training.sgd.checkpoints import ModelPaths

from ..jobs import TAGGER, assert_same, numbers, run, tagged, trained, values, write_config

SGD = """minibatchSize = 8; epochSize = 15; learningRatesPerSample = 0.05; gradUpdateType = fsAdagrad
         dropoutRate = 0.25; maxEpochs = """
ADJUSTED = "AutoAdjust = { autoAdjustLR = adjustAfterEpoch; learnRateAdjustInterval = 2 }"
NORMALISED = TAGGER.replace("Dropout (h)", "BatchNormalizationLayer {} (Dropout (h))")


def visible(folder):
    return sorted(set(os.listdir(folder)) - {".model.lock"})


def test_a_run_holds_its_path_until_it_is_killed_and_then_ends_as_an_unbroken_one(tmp_path):
    job, options = (NORMALISED, tagged(), SGD + "30"), {"reader": "randomize = true"}
    config = write_config(tmp_path / "killed", *job, **options)
    command = [sys.executable, "-m", "brainc", f"configFile={config}", "precision=float", "--backend", "native"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Epoch[ 3 of" in line)
        process.send_signal(signal.SIGSTOP)
        second = CliRunner().invoke(main, ["exec", str(config), "makeMode=false"])
        process.kill()
    assert second.exit_code == 1 and "out/model is in use by another run" in second.stderr
    assert process.returncode and not (tmp_path / "killed/out/model").exists()
    resumed, log = trained(tmp_path / "killed", *job, "precision=float", **options)
    assert "Starting from checkpoint" in log and "Epoch[ 1 of" not in log
    assert_same(resumed, trained(tmp_path / "unbroken", *job, "precision=float", **options)[0], 0)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("sgd", "reader"),
    [
        (SGD + "3; truncated = true", "randomize = true; truncated = true; truncationLength = 2"),
        (SGD.replace("0.05", "2") + "4; " + ADJUSTED, "randomize = true"),
    ],
    ids=["truncated", "rolled back"],
)
def test_a_stop_before_any_change_of_a_file_changes_nothing(sgd, reader, tmp_path, monkeypatch):
    """One run is stopped, and started again, after each renaming and removal."""
    expected, log = trained(tmp_path / "unbroken", NORMALISED, tagged(), sgd, reader=reader)
    assert ("rolling back" in log) == ("AutoAdjust" in sgd)
    changed = []

    def stopping(change):
        def stop_after(*paths):
            change(*paths)
            path = str(paths[-1])
            if "/out/" in path and changed.count((change, path)) <= path.endswith(".2.ckp"):  # a rollback rewrites it
                changed.append((change, path))
                raise Killed

        return stop_after

    for name in ("replace", "remove"):
        monkeypatch.setattr(os, name, stopping(getattr(os, name)))
    config = write_config(tmp_path / "broken", NORMALISED, tagged(), sgd, reader=reader)
    for _ in range(100):
        with contextlib.suppress(Killed):
            cli("exec", config, "--backend", "native")
            break
    every_file = {"model", *(f"model.{epoch}{ending}" for epoch in range(3) for ending in ("", ".ckp"))}
    assert {os.path.basename(path) for _, path in changed} >= every_file
    assert_same(values(tmp_path / "broken/out/model"), expected, 0)


def test_the_files_of_a_run_and_make_mode(tmp_path):
    run(tmp_path, TAGGER, tagged(), SGD + "3")
    assert visible(tmp_path / "out") == ["model", "model.0", "model.1", "model.2", "model.ckp"]
    assert "No further training is necessary." in run(tmp_path, TAGGER, tagged(), SGD + "3")
    assert len(numbers(run(tmp_path, TAGGER, tagged(), SGD + "3", "makeMode=false"), "ce")) == 3
    (tmp_path / "out/model").unlink()
    log = run(tmp_path, TAGGER, tagged(), SGD + "3")
    assert "model.2.ckp is missing" in log and len(numbers(log, "ce")) == 1 and "Precomputing" not in log


def test_a_damaged_or_newer_or_foreign_checkpoint_is_refused(tmp_path):
    sgd = SGD + "2; keepCheckPointFiles = true"
    run(tmp_path, TAGGER, tagged(), sgd)
    (tmp_path / "out/model").unlink()
    assert "another epoch, network or learner" in run(tmp_path, TAGGER, tagged(), sgd.replace("fsAda", "ada"), code=1)
    path = tmp_path / "out/model.1.ckp"
    good = path.read_bytes()
    newer = safetensors.numpy.save({}, {"brainc checkpoint": "3"})
    flipped = good[:-3] + bytes([good[-3] ^ 1]) + good[-2:]
    for content, message in (good[:-9], "damaged"), (b"", "damaged"), (flipped, "damaged"), (newer, "upgrade brainc"):
        path.write_bytes(content)
        log = run(tmp_path, TAGGER, tagged(), sgd, code=1)
        assert message in log and "model.1.ckp" in log


def test_nan_stops_training_and_names_its_node(backend, tmp_path):
    network = """x = Input {1}; w = ParameterTensor {1, initValue=0}
                 big = Exp (w .* x); none = big - big; after = Tanh (none)
                 c = ReduceSum (after - w .* x, axis='all'); criterionNodes = (c)"""
    sgd = "maxEpochs = 9; minibatchSize = 1; learningRatesPerSample = 150; momentumPerMB = 0"
    log = run(tmp_path, network, {"x": [[1], [1]]}, sgd, backend=backend, code=1)
    assert "at minibatch 2 of epoch 3: `c` is NaN, which `none` (-) produced first" in log
    assert "the first node with an infinite value is `big`" in log and "EXCEPTION occurred" in log
    assert f"the last good model is {tmp_path}/out/model.2" in log
    assert visible(tmp_path / "out") == ["model.0", "model.1", "model.2", "model.2.ckp"]
    assert values(tmp_path / "out/model.2")["w"] == 600


def test_nan_is_traced_into_a_cycle(tmp_path):
    network = """x = Input {1}; w = ParameterTensor {1, initValue=1}
                 p = PastValue (1, h, defaultHiddenActivation=0); big = Exp (p + w .* x)
                 none = big - big; h = Tanh (none)
                 c = ReduceSum (h, axis='all'); criterionNodes = (c)"""
    data = {"x": [np.array([[1], [1000], [1], [1]])]}
    assert "which `none`" in run(tmp_path, network, data, "maxEpochs = 1; learningRatesPerMB = 1", code=1)


def test_a_last_step_that_spoils_a_parameter_is_not_saved(tmp_path):
    network = "x = Input {1}; w = ParameterTensor {1, initValue=0}; c = SumElements (w .* x .* x); criterionNodes = (c)"
    log = run(tmp_path, network, {"x": [[1e200]]}, "maxEpochs = 1; learningRatesPerMB = 1", code=1)
    assert "the parameter `w` is no longer finite" in log and not (tmp_path / "out/model").exists()


@pytest.mark.parametrize("name", ["model", "model.1"])
def test_a_damaged_model_is_no_finished_epoch(name, tmp_path):
    run(tmp_path, TAGGER, tagged(), SGD + "2")
    whole = (tmp_path / "out" / name).read_bytes()
    (tmp_path / "out/model").unlink()
    for content in whole[:-9], b"":
        (tmp_path / "out" / name).write_bytes(content)
        log = run(tmp_path, TAGGER, tagged(), SGD + "2", code=1)
        assert f"out/{name} is " in log and "`makeMode` goes on from this file" in log and "COMPLETED" not in log


@pytest.mark.parametrize("name", ["there", "new/"])
def test_a_folder_as_model_path_is_refused_before_training(name, tmp_path):
    (tmp_path / "there").mkdir()
    log = run(tmp_path, TAGGER, tagged(), SGD + "2", f"modelPath={tmp_path}/{name}", code=1)
    assert "folder" in log and "Finished Epoch" not in log


def test_a_model_in_double_is_not_rounded_in_silence(tmp_path):
    run(tmp_path, TAGGER, tagged(), SGD + "2")
    (tmp_path / "out/model").rename(tmp_path / "out/model.2")
    config = tmp_path / "job.cntk"
    config.write_text(config.read_text().replace("precision = double", "").replace(SGD + "2", SGD + "3"))
    saved = f"modelPath={tmp_path}/out/model.2"
    assert "rounds it to float" not in cli("exec", config, "command=test", saved, "precision=float").stderr
    assert "rounds it to float" in cli("exec", config, "command=test", saved).stderr
    assert "rounds it to float" in cli("exec", config).stderr


def test_write_says_that_it_passes_over_the_trained_model(tmp_path):
    top = f'write = {{ action = write; outputPath = "{tmp_path}/out/text"; outputNodeNames = z }}\n'
    assert "not been trained" not in run(tmp_path, TAGGER, tagged(), SGD + "1", "command=train:write", top=top)
    top += "BrainScriptNetworkBuilder = { x = Input {3}; z = ParameterTensor {(4:3)} * x; outputNodes = (z) }"
    assert "runs a network that has not been trained" in run(tmp_path, TAGGER, tagged(), SGD, "command=write", top=top)


def test_a_nodes_name_does_not_choose_the_folder_of_its_best_model():
    assert ModelPaths("out/model", 3).best("a/../..\\b") == "out/model_a_.._.._b"
