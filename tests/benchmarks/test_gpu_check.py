"""`scripts/gpu-check`, on whatever device there is."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

pytest.importorskip("triton")

import benchmarking  # noqa: F401 (imports `benchmarks`)
from support import ROOT

from benchmarks.gpu.check import stages
from benchmarks.gpu.check.__main__ import run_until
from benchmarks.gpu.check.summary import Summary
from benchmarks.workloads.catalogue import gpu_workloads
from brainc.lowering.schedule.strategies import STRATEGIES

CHECK = sys.executable, "-m", "benchmarks.gpu.check"


def test_the_tests_and_workloads_that_it_names_exist():
    for path, _, function in (name.partition("::") for name in stages.TESTS):
        assert (ROOT / path).exists() and (not function or f"def {function}(" in (ROOT / path).read_text()), path
    for pattern in (*stages.HEADLINES, *stages.STRATEGY_LOOPS):
        assert any(name.startswith(pattern) for name in gpu_workloads(tiny=True)), pattern


def test_a_stage_that_overruns_is_ended_with_its_children(tmp_path):
    hanging = "import os, time; os.fork() or print(os.getpid()); time.sleep(600)"
    with open(tmp_path / "log", "wb") as log:
        assert run_until(["-c", "raise SystemExit(3)"], {}, log, time.monotonic() + 600, print) == 3
        assert run_until(["-S", "-c", hanging], {}, log, time.monotonic() + 2, print) is None
    for child in map(int, (tmp_path / "log").read_text().split()):
        assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("essential", "other", "passes"),
    [
        ("passed", "not reached", True),
        ("skipped", "running", True),
        ("running", "passed", False),
        ("not reached", "passed", False),
        ("passed", "failed", False),
    ],
)
def test_time_may_run_out_only_after_the_essential_tests(essential, other, passes, tmp_path):
    (tmp_path / "tests.jsonl").write_text("from an earlier check\n")
    summary = Summary(tmp_path, "a machine", ["values"])
    summary.end("values", None, 100)
    assert not summary.has_passed()
    outcomes = {"tests/gpu/a.py::test": essential, "tests/b.py::test": other}
    lines = [json.dumps({"test": test, "outcome": outcome, "why": "off by one"}) for test, outcome in outcomes.items()]
    (tmp_path / "tests.jsonl").write_text("\n".join([*lines, '{"test": "half writ']))
    assert summary.has_passed() == passes and ("off by one" in summary.text()) == (other == "failed")


def test_a_check_that_is_cut_off_leaves_its_results(tmp_path, thorough):
    if not thorough:
        pytest.skip("starts pytest and the benchmark")
    choice = "--tiny", "--seconds", "9000", "-k", "test_every_form and dense-softmax", "--workload", "gru/64x16"
    with subprocess.Popen([*CHECK, tmp_path, *choice], cwd=ROOT, stderr=subprocess.PIPE, text=True) as check:
        next(line for line in check.stderr if line.startswith("times"))
        check.send_signal(signal.SIGTERM)
    summary = " ".join((tmp_path / "summary.md").read_text().split())
    assert check.returncode == 1 and "not passed" in summary and "failed;" not in summary
    assert "| tests/gpu/test_every_form.py | 1 |" in summary and "chosen / fastest" in summary
    timed = json.loads((tmp_path / "strategies/results.json").read_text())["strategies"]
    forms = {record["form"] for record in timed if record["seconds"] > 0}
    assert forms == {"brainc", *(f"brainc, {name}" for name in STRATEGIES if name != "scan")}
