"""The CPU's benchmark itself, on a few samples."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch
from benchmarking import run

from benchmarks.cpu import memory, start
from benchmarks.cpu.tables import SECTIONS
from benchmarks.cpu.turns import measure
from benchmarks.workloads.catalogue import brainc_form, cpu_workloads
from benchmarks.workloads.checking import minibatches_of
from benchmarks.workloads.workload import PASSES
from brainc.formats.models.opening import open_networks
from brainc.runtime.layout import Layout

TINY = cpu_workloads(tiny=True)
# When tiny, a network's variants have the same sizes.
DISTINCT = [*{name.partition("/")[0]: name for name in reversed(TINY)}.values(), "lstm/64-single", "small/ragged"]


@pytest.fixture(autouse=True)
def without_inductor(monkeypatch):
    """What it would build is left to the benchmark: it takes minutes."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.parametrize("name", DISTINCT)
def test_every_form_gives_the_values_of_the_reference(name):
    pytest.importorskip("onnxruntime")
    workload = TINY[name]
    forms = {"brainc": partial(brainc_form, workload, backend="torch"), **workload.peers}
    records = list(measure(minibatches_of(workload, torch.device("cpu")), forms, PASSES, budget=0))
    expected = [(f, p, None) for p in PASSES for f in (*forms, "copy") if (f, p) != ("onnxruntime", PASSES[1])]
    assert [(r["form"], r["pass"], r.get("failure")) for r in records] == expected


def test_a_form_that_is_wrong_for_a_later_minibatch_is_not_timed():
    workload = TINY["small/ragged"]

    def spoilt(data, given):
        form = workload.peers["eager"](data, given)
        return form if data.lengths is workload.lengths else replace(form, unpack=lambda y: y * 1.001)

    failed, copy = measure(minibatches_of(workload, torch.device("cpu")), {"spoilt": spoilt}, PASSES[:1], budget=0)
    assert "y is off by 1.0e-03" in failed["failure"] and copy["form"] == "copy"


def test_no_timed_call_finds_its_layout_cached():
    workload, layouts = TINY["small/ragged"], []

    def watched(data, given):
        form = workload.peers["eager"](data, given)
        return replace(form, function=lambda *x: layouts.append(Layout.of(data.lengths)) or form.function(*x))

    list(measure(minibatches_of(workload, torch.device("cpu")), {"watched": watched}, PASSES[:1], budget=0))
    assert len(set(map(id, layouts))) == len(layouts) > 4


def test_the_summary_has_geometric_means_over_the_best_peer_and_the_worst_case():
    def records(name, **seconds):
        case = {"workload": name, "family": "ragged", "threads": 2, "pass": "forward"}
        return [case | {"form": form, "seconds": x} for form, x in seconds.items()]

    def summary(records):
        return [cell.strip() for cell in SECTIONS["cpu"].tables(records).splitlines()[-1].split("|")[1:-1]]

    fast = records("a", brainc=1, eager=20, compiled=8, copy=0.1)
    fair, slow = records("b", brainc=1, eager=2), records("b", brainc=5, eager=4)
    assert summary(fast + fair) == [
        "ragged",
        "2",
        "4.00",
        "",
        "2.00, `b` forward",
        "2",
        "yes",
    ]
    assert summary(fast + slow)[2:] == ["2.53", "", "0.80, `b` forward", "2", "no"]


def test_a_run_writes_the_chosen_cases_as_json_tables_and_plots(tmp_path):
    pytest.importorskip("matplotlib")
    pytest.importorskip("onnxruntime")
    threads = torch.get_num_threads()
    choice = "softmax", "gru/64-single", "--threads", "2", "--pass", "forward", "--only", "brainc", "--only", "onnx"
    output = run(tmp_path, "--section", "cpu", *choice)
    records = json.loads((tmp_path / "results.json").read_text())["cpu"]
    assert [(r["workload"], r["threads"], r["pass"], r["form"]) for r in records] == [
        (name, 2, "forward", form) for name in choice[:2] for form in ("brainc", "onnxruntime", "copy")
    ]
    assert (tmp_path / "results.md").read_text() in output and torch.get_num_threads() == threads
    assert ">gru/64-single<" in (tmp_path / "cpu.svg").read_text()


def test_wrong_usage_is_refused_before_anything_is_timed(tmp_path):
    assert "run them apart" in run(tmp_path, "--section", "cpu", "--section", "static", code=2)
    assert "has no atis/atis.train.ctf" in run(tmp_path, "--data", str(tmp_path), code=2)


def test_resnet_20_has_its_convolutions():
    network = open_networks(str(start.COMMANDS["ResNet-20, one training step"][1]), first_only=True).require_first()
    assert sum(node.op.name == "Convolution" for node in network.nodes) == 19 + 2  # and two on the skips


@pytest.mark.skipif(not memory.IS_MEASURABLE, reason="only Linux tells a process's own peak")
def test_the_memory_section_sees_what_a_pass_holds(monkeypatch):
    """A peer that fills 100 MB shows them. This process's earlier peak can only add to that."""
    case = next(iter(memory.long_sequences(tiny=True).values()))
    (peer,) = case.peers.values()

    def wasteful(data, given):
        form = peer(data, given)
        return replace(form, function=lambda *x: form.function(*x) + torch.ones(25 * 10**6).min())

    monkeypatch.setattr(memory, "long_sequences", lambda tiny: {"case": replace(case, peers={"wasteful": wasteful})})
    record = {"workload": "case", "form": "wasteful"} | memory.growth("case", "wasteful", "native", tiny=True)
    assert record["bytes"] > 9 * 10**7 and f"{record['bytes'] / 1e6:,.0f}" in SECTIONS["memory"].tables([record])
