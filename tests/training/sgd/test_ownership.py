"""Which run a model's files belong to. Their contents decide."""

import os
import shutil
from pathlib import Path

import pytest
from support import cli

from brainc.formats.models.opening import fingerprint, read_model, write_model
from brainc.training.actions import train
from brainc.training.locking import holding

from ..jobs import TAGGER, assert_same, numbers, run, tagged, values

SGD = "maxEpochs = 3; minibatchSize = 16; learningRatesPerSample = {}; keepCheckPointFiles = {}"


class Killed(BaseException):
    pass


def train_in(folder, rate, *arguments, keep=True, code=0):
    return run(folder, TAGGER, tagged(), SGD.format(rate, keep), *arguments, backend="torch", code=code)


def test_a_model_beside_another_runs_checkpoint_is_noticed(tmp_path):
    train_in(tmp_path / "a", 0.05)
    train_in(tmp_path / "b", 0.01)
    for name in "model", "model.2":
        shutil.copy(tmp_path / "b/out" / name, tmp_path / "a/out")
    assert "is not the model that training wrote" in train_in(tmp_path / "a", 0.05)
    (tmp_path / "a/out/model").unlink()
    log = train_in(tmp_path / "a", 0.05, code=1)
    assert "model.2.ckp: it was written for another model" in log and not (tmp_path / "a/out/model").exists()


@pytest.mark.parametrize("keep", [False, True])
def test_file_times_do_not_decide_whether_a_second_run_has_ended(keep, tmp_path, monkeypatch):
    def set_times(last_model):
        for path in (tmp_path / "out").iterdir():
            os.utime(path, (0, last_model if path.name == "model" else 1000))

    def stop_before_the_last(path, *arguments):
        if path.endswith("model"):
            raise Killed
        write_model(path, *arguments)

    train_in(tmp_path, 0.05, keep=keep)
    older = {name: (tmp_path / "out" / name).read_bytes() for name in ("model", "model.ckp")}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(train, "write_model", stop_before_the_last)
        train_in(tmp_path, 0.01, "makeMode=false", keep=keep)
    for name, content in older.items():
        (tmp_path / "out" / name).write_bytes(content)
    set_times(last_model=2000)
    assert len(numbers(train_in(tmp_path, 0.01, keep=keep), "ce")) == 1
    train_in(tmp_path / "unbroken", 0.01)
    assert_same(values(tmp_path / "out/model"), values(tmp_path / "unbroken/out/model"), 0)
    set_times(last_model=0)
    log = train_in(tmp_path, 0.01, keep=keep)
    assert "No further training" in log and "warning" not in log


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    """The files of a finished run, in the current folder. Gives the last model's values."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "run"))
    return values("model")


def test_a_checkpoint_of_format_1_resumes(format_1, backend):
    os.remove("model")
    assert len(numbers(cli("exec", "job.cntk", "--backend", backend).stderr, "ce")) == 1
    assert_same(values("model"), format_1)
    assert "No further training" in cli("exec", "job.cntk").stderr


def test_a_broken_run_of_format_1_is_told_from_a_finished_one(format_1):
    assert "No further training" in cli("exec", "job.cntk").stderr
    for epoch in 0, 1:
        os.remove(f"model.{epoch}.ckp")
    log = cli("exec", "job.cntk", "train=[SGD=[keepCheckPointFiles=false]]").stderr
    assert "Loading network from 'model.2'" in log
    assert_same(values("model"), format_1)


def test_cntks_checkpoints_do_not_reopen_a_finished_run(format_1):
    for path in Path().glob("*.ckp"):
        path.write_bytes("BVersion\0".encode("utf-16-le"))
    assert "No further training" in cli("exec", "job.cntk").stderr


def test_a_fingerprint_depends_on_the_content_alone(format_1):
    network = read_model("model")
    for number in range(8):
        write_model(f"copy{number}", network, format_1)
    assert len({fingerprint(f"copy{number}") for number in range(8)} | {fingerprint("model.2")}) == 2


def test_a_path_is_held_under_any_spelling_and_against_an_edit(format_1):
    edit = "e=[action=edit;makeMode=false;outputModelPath=model;BrainScriptNetworkBuilder=[x=Input{1};outputNodes=(x)]]"
    with holding(os.path.abspath("model")):
        for arguments in ["modelPath=../run/model"], ["command=e", edit]:
            assert "model is in use by another run" in cli("exec", "job.cntk", *arguments, code=1).stderr
        cli("exec", "job.cntk", "modelPath=other")
    assert_same(values("model"), format_1, 0)
