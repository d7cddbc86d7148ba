"""The benchmark itself, on a few samples: the code that a GPU would run, on whatever device there is."""

import json
import multiprocessing
import shutil
import sys
import time
import tomllib
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
import torch

pytest.importorskip("triton")

from benchmarking import run
from support import DEVICE, ROOT

from benchmarks.gpu.static import traffic_of
from benchmarks.gpu.timed import forms_of, measure
from benchmarks.gpu.worker import Job, Worker, build_ahead
from benchmarks.workloads.catalogue import gpu_workloads
from benchmarks.workloads.workload import PASSES, Data
from brainc.runtime.layout import Layout

TINY = gpu_workloads(tiny=True)
# A recurrence's variants differ only in sizes, which are the same when tiny.
DISTINCT = [name for name, w in TINY.items() if w.family != "recurrent" or name.endswith(("64x16", "ragged"))]


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    """Workers must find the package. What Inductor would build is left to the benchmark: it takes minutes here."""
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.parametrize("name", DISTINCT)
def test_every_form_gives_the_values_of_the_reference(name):
    forms = forms_of(TINY[name])
    if name.endswith(("64x16", "/atis", "-compared", "-64", "128k")):  # another variant has the same kernels
        del forms["brainc"]
    records = list(measure(TINY[name], forms, DEVICE, budget=None))
    assert [(r["form"], r["pass"], r.get("failure")) for r in records] == [(f, p, None) for f in forms for p in PASSES]


@pytest.mark.parametrize(
    ("spoil", "wrong"), [(lambda y: y * 1.001, PASSES), (lambda y: y / 2 + y.detach() / 2, PASSES[1:])]
)
def test_wrong_values_are_not_timed(spoil, wrong):
    def spoilt(data, given):
        form = TINY["softmax"].peers["eager"](data, given)
        return replace(form, function=lambda x: spoil(form.function(x)))

    records = [r for r in measure(TINY["softmax"], {"spoilt": spoilt}, DEVICE, 0.001) if r["form"] == "spoilt"]
    assert tuple(r["pass"] for r in records if "is off by" in r.get("failure", "")) == wrong
    assert all(("seconds" in r) != ("failure" in r) for r in records)


def test_times_make_a_table_and_a_plot(tmp_path):
    pytest.importorskip("matplotlib")
    table = run(tmp_path, "softmax", "lstm/64x16", "--section", "times", "--skip", "torch.compile")
    records = json.loads((tmp_path / "results.json").read_text())["times"]
    assert all(record["seconds"] > 0 for record in records)
    assert {r["form"] for r in records} >= {"brainc", "eager", "copy", "torch.nn", "torch loop, CUDA graph"}
    assert (tmp_path / "results.md").read_text() in table and "of copy bandwidth" in table
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_the_report_that_needs_no_gpu(tmp_path):
    sections = [word for name in ("static", "python", "cold") for word in ("--section", name)]
    run(tmp_path, "softmax", *sections, "--skip", "torch.compile")
    results = json.loads((tmp_path / "results.json").read_text())
    row = 3 * 4096 * 4
    assert [(r["least"], [step["bytes"] for step in r["steps"]]) for r in results["static"]] == [
        (2 * row, [2 * row]),
        (4 * row, [2 * row, 3 * row]),
    ]
    assert [record["launches"] for record in results["python"]] == [1, 2]
    assert [(record["compiler"], record["kernels"]) for record in results["cold"]] == [("brainc", 1)]


def test_every_timed_call_brings_new_lengths_and_indices():
    workload, met = TINY["embedding-bag/long-tail"], []

    def noting(data, given):
        form = workload.peers["eager"](data, given)
        note = lambda: met.append((Layout.of(data.lengths), given["word"].tolist()))  # noqa: E731
        return replace(form, function=lambda *x: note() or form.function(*x))

    next(measure(workload, {"eager": noting}, DEVICE, 0.001))
    layouts, words = zip(*met[2:], strict=True)  # the first two calls were checks
    assert len(set(map(id, layouts))) == len(layouts) >= 4
    assert layouts[0].count != layouts[1].count and words[0][:9] != words[1][:9]


def test_the_hosts_work_beside_another_checkouts(tmp_path, thorough):
    """The other is this one, but for a change that makes the host wait at every `Where`."""
    if not thorough:
        pytest.skip("it starts two processes, which compile")
    for name in tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / name, tmp_path / "other" / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "other")
    with (tmp_path / "other/runtime/plans/wheres.py").open("a") as file:
        file.write("MOST_SPARE_BYTES = -(2**60)")
    table = run(tmp_path, "gather-scatter/atis-compared", "--section", "host", "--against", str(tmp_path / "other"))
    records = json.loads((tmp_path / "results.json").read_text())["host"]
    offsets = 8 * (2 + 3 + 1)
    assert [(r["form"], r["uploaded"], r["waits"]) for r in records] == [
        ("brainc", offsets, 0),
        ("other checkout", offsets, 1),
    ]
    assert "100.0%" in table and all(record["seconds"] > 0 for record in records)


def test_the_deadline_and_the_filter(tmp_path):
    assert "the deadline passed" in run(tmp_path, "--section", "times", "--deadline", "0")
    assert "no workload starts with 'sofmax'" in run(tmp_path, "sofmax", code=2)
    assert "is no checkout" in run(tmp_path, "--section", "host", "--against", str(tmp_path), code=2)


def test_an_output_that_cannot_be_made_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot make" in run(tmp_path / "file" / "results", code=2)


def test_a_failed_first_call_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert "Failures" in run(tmp_path, "gru", "--section", "lengths", code=1)


def test_a_worker_that_dies_costs_one_form():
    job = Job("softmax", ["brainc", "eager"], str(DEVICE), tiny=True)
    with closing(Worker(time.monotonic() + 300)) as worker:
        worker._start()
        worker._process.kill()
        records = [(record["form"], record.get("failure")) for record in worker.run(job)]
    assert records == [("brainc", "its process died"), ("eager", None), ("eager", None)]


def test_building_ahead_stops_at_its_deadline(monkeypatch):
    records, run_job = [], Worker.run
    monkeypatch.setattr(Worker, "run", lambda worker, job: records.extend(run_job(worker, job)) or [])
    before, job = set(multiprocessing.active_children()), partial(Job, "softmax", ["eager"], str(DEVICE), tiny=True)
    build_ahead([job() for _ in range(1000)], 2, time.monotonic() + 0.2)
    assert "the deadline passed" in records[-1]["failure"]
    assert set(multiprocessing.active_children()) == before


def test_the_traffic_of_a_sparse_input_is_counted_as_it_is_fed():
    workload = TINY["embedding-bag/atis"]
    data = Data(workload.lengths, torch.device("cpu"), filled=False)
    forward, both = traffic_of(workload, data, workload.tensors(data))
    assert 0 < forward.least <= forward.plans[0].total() and forward.least < both.least
