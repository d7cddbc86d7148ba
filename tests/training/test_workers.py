"""What workers exchange, and when."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from support import COMPILED, DEVICE

from brainc import Error
from brainc.training.workers import Workers

from .jobs import assert_same, numbers, tagged, trained, values, write_config
from .processes import forked, start_workers

DEEP = """
    x = Input {3}; y = Input {4}; Layer (n) = DenseLayer {n, activation=Tanh, init='uniform', initValueScale=9}
    z = Sequential (Layer (5) : Layer (5) : Layer (4)) (x)
    each = ReduceLogSum (z) - TransposeTimes (y, z); criterionNodes = (each)
"""
FILTERED = DEEP + "kept = BS.Sequences.Gather (ReduceSum (x) > 0, each); evaluationNodes = (kept)"
SGD = "maxEpochs = 1; minibatchSize = 21; learningRatesPerSample = 0.05"
# Notes each sum as it sets off, and the end of each backward pass.
WATCHED = """
import torch.distributed as dist
from brainc.training.measuring import Measurer

all_reduce, run_part, plain_run = dist.all_reduce, Measurer._run, run
dist.all_reduce = lambda x, **options: (print(f"<{x.numel()} {x.dtype}>", file=sys.stderr), all_reduce(x, **options))[1]
Measurer._run = lambda *arguments: (run_part(*arguments), print("<end>", file=sys.stderr))[0]
run = lambda config, backend: plain_run(config, backend=backend)
"""


@forked
def test_gradients_set_off_during_the_backward_pass(tmp_path, thorough):
    cases = {backend: (DEEP, backend) for backend in ["torch", *(COMPILED if thorough else ())]}
    cases["filtered"] = FILTERED, "native"
    jobs = [(write_config(tmp_path / name, text, tagged(), SGD), backend) for name, (text, backend) in cases.items()]
    logs = start_workers(tmp_path, 2, jobs, WATCHED)[0].split("COMPLETED")
    for log, (name, (text, _)) in zip(logs, cases.items(), strict=False):
        expected, expected_log = trained(tmp_path / f"one {name}", text, tagged(), SGD, backend="torch")
        assert_same(values(tmp_path / name / "out/model"), expected)
        assert re.findall(r"\* (\d+)", log) == re.findall(r"\* (\d+)", expected_log)
        assert numbers(log, "each") == numbers(expected_log, "each")
        step = ["24 torch.float64", "30 torch.float64", "20 torch.float64", "end"]  # the last layer comes first
        # Then the totals. The host waits for counts only if a `Where` decides them.
        step += ["2 torch.float64", "2 torch.int64"] if name == "filtered" else ["1 torch.float64"]
        assert re.findall(r"<(.*64|end)>", log) == step * 2, name


GATHERING = """
import numpy as np
from brainc.training.launchers import Launch
from brainc.training.workers import Workers, joined

def run():
    launch = Launch.from_environment()
    every = [{"rank": n, "arrays": [np.arange(size * n) for size in (9000, 20001, 3)[: 2 * n]]} for n in range(3)]
    with joined(launch):
        np.testing.assert_equal(Workers(launch.rank, 3).gather(every[launch.rank]), every)
"""


@forked
def test_large_arrays_of_unequal_sizes_are_gathered(tmp_path, thorough):
    if not thorough:
        pytest.skip("starts processes")
    assert start_workers(tmp_path, 3, [()], GATHERING) == [""] * 3


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ([("here", "b"), ("there", "c")], None),
        ([("here", "b"), ("here", "a")], "here has 3 workers and 2 GPUs"),
        ([("there", "c"), ("there", "c")], "there has 2 workers and one GPU"),
        ([("here", "b"), None], "a GPU for only 2 of the 3 workers"),
    ],
)
def test_each_worker_needs_its_own_gpu(others, message, monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "here")
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    monkeypatch.setattr(Workers, "gather", lambda _, own: [own, *others])
    with pytest.raises(Error, match=message) if message else nullcontext():
        Workers(0, 3).require_own_gpus(torch.device("cuda", 0))


ON_GPUS = """
from brainc import Error

def run(config, plain_run=run):
    try:
        plain_run(config, backend="triton")
    except Error as fault:
        print(fault, file=sys.stderr)
"""


@forked
@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_real_gpus_sum_through_nccl_or_are_too_few(tmp_path):
    log, _ = start_workers(tmp_path, 2, [(write_config(tmp_path, DEEP, tagged(), SGD),)], ON_GPUS, gpus=True)
    if torch.cuda.device_count() == 1:
        assert "has 2 workers and one GPU" in log
    else:
        assert_same(values(tmp_path / "out/model"), trained(tmp_path / "one", DEEP, tagged(), SGD, backend="torch")[0])
