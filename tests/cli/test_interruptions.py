"""A full disk gives a plain error, and a signal leaves nothing behind."""

import builtins
import os
import signal
import subprocess
import sys

import pytest
from support import cli

from brainc.cli.main import main
from brainc.formats.atomic import write_atomically

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's full device")
NET = "x = Input {1}; w = ParameterTensor {1, initValue=1}; c = SumElements (w .* x); criterionNodes = (c)"
CONFIG = f"""command = train; modelPath = out/model
    reader = {{ file = d.ctf; input = {{ x = {{ dim = 1; format = dense }} }} }}
    train = {{ action = train; BrainScriptNetworkBuilder = {{ {NET} }}
              SGD = {{ maxEpochs = 1; learningRatesPerMB = 1 }} }}
    write = {{ action = write; outputPath = "-"; outputNodeNames = c }}"""


@pytest.fixture(autouse=True)
def inputs(files):
    files(n_bs=NET + "; outputNodes = (c)", d_ctf="|x 1\n", c_cntk=CONFIG)


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "check n.bs --json",
        "dump n.bs",
        "run n.bs --input d.ctf --backend torch",
        "exec c.cntk progressTracing=true --backend torch",
        "exec c.cntk command=train:write --backend torch",
    ],
)
def test_a_full_disk_under_standard_output(command, monkeypatch, capsys):
    with open("/dev/full", "w") as full, pytest.raises(SystemExit) as ending:
        monkeypatch.setattr(sys, "stdout", full)
        main(command.split())
    assert ending.value.code == 1
    assert capsys.readouterr().err.count("error: cannot write standard output: No space left") == 1


def test_python_has_nothing_to_add_at_its_exit():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "brainc", "check", "n.bs"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and done.stderr.endswith(b"write to another disk\n")


def test_a_full_disk_under_the_log():
    os.symlink("/dev/full", "log_train.log")
    assert "cannot write log_train.log: No space left" in cli("exec", "c.cntk", "stderr=log", code=1).stderr


def test_a_full_disk_under_tensorboard(monkeypatch):
    pytest.importorskip("tensorboard")
    real = open

    def opening(path, *arguments, **options):
        return real("/dev/full", "wb") if "tfevents" in str(path) else real(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", opening)
    log = cli("exec", "c.cntk", "train=[SGD=[tensorBoardLogDir=board]]", "--backend", "torch", code=1).stderr
    assert "cannot write board/events.out" in log and "No space left" in log


WRITER = """
import os, signal, sys
from brainc.formats.atomic import replacing
if sys.argv[2] == "ignored":
    signal.signal(int(sys.argv[1]), signal.SIG_IGN)
else:
    signal.signal(int(sys.argv[1]), signal.SIG_DFL)
with replacing("out/first") as first, replacing("out/second") as second:
    first.write(b"new")
    os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.mark.parametrize(("name", "how"), [("SIGTERM", "default"), ("SIGHUP", "default"), ("SIGHUP", "ignored")])
def test_a_signal_ends_the_process_and_leaves_only_the_older_file(name, how, tmp_path):
    number, before = signal.Signals[name], signal.getsignal(signal.SIGTERM)
    write_atomically("out/first", b"old")
    assert signal.getsignal(signal.SIGTERM) == before
    status = subprocess.run([sys.executable, "-c", WRITER, str(number.value), how]).returncode
    left = {path.name: path.read_bytes() for path in (tmp_path / "work/out").iterdir()}
    assert (status, left) == (
        (0, {"first": b"new", "second": b""}) if how == "ignored" else (-number, {"first": b"old"})
    )
