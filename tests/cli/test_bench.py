"""`brainc bench`."""

import re
import sys
from functools import partial
from itertools import count

import numpy as np
import pytest
import torch
from support import DEVICE, cli, module

from brainc.cli.bench import builds as _builds
from brainc.cli.bench import launch_times as _launch_times
from brainc.cli.bench.random_data import random_minibatch
from brainc.cli.compile import plan_of
from brainc.driver.bound import BoundNetwork
from brainc.kernels.cpu.machine import Machine, host
from brainc.kernels.triton.launchers import Interpreted
from brainc.lowering.schedule.plan import schedule
from brainc.runtime.backends import Backend
from brainc.runtime.notices import counting
from brainc.runtime.plans.executor import Executor
from brainc.runtime.plans.timing import ROUNDS, StepTimer

SELECT = "x = Input {64}; keep = Input {1}; y = BS.Sequences.Gather (keep, Tanh (x)); outputNodes = (y)"
LAYERS = """x = Input {4}; W = ParameterTensor {(4:4)}
z = Exp (W) * x  # \x1b[2J [red]
y = Tanh (z + W * PastValue (4, y))
outputNodes = (y)"""
on_the_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="there is a GPU")


@pytest.fixture
def native_bench(tmp_path):
    def run(text, *flags, code=0, backend="native"):
        (tmp_path / "net.bs").write_text(text)
        return cli("bench", tmp_path / "net.bs", "--backend", backend, *flags, code=code).output

    return run


@pytest.fixture
def bench(native_bench):
    pytest.importorskip("triton")
    return partial(native_bench, backend="triton")


@pytest.fixture
def uncompiled(monkeypatch):
    """Building for a GPU takes most of the command's time."""
    monkeypatch.setattr(_builds, "build_all", lambda kernels, target: {})


def prepared(text):
    pytest.importorskip("triton")
    selection = module(text, "torch")._caller.selection
    minibatch = random_minibatch(selection, 2, 3)
    bound = BoundNetwork(selection, Backend("torch", DEVICE))
    return selection.graphs(bound.feeds(minibatch)), *bound.supply(minibatch)


def test_the_report_of_one_launch(bench):
    report = bench("x = Input {64}; y = Softmax (x); outputNodes = (y)", "--sequences", 5, "--length", 4)
    assert "random data: 5 sequences, 20 samples" in report
    assert re.search(
        r"k0_y +tiles +10,240 +128 +\d+ +0 +[\d,]+\.\d\n    net.bs:1  x = Input \{64\}; y = Softmax", report
    )
    assert "bytes moved: 10,240, 1.00 times the least possible (10,240)" in report
    assert "peak memory: 5,120 bytes" in report
    assert re.search(r"cold compile for sm_\d+: \d+\.\d s", report)
    assert ("us a minibatch" if DEVICE.type == "cuda" else "no guide to a GPU's") in report


@on_the_cpu
def test_without_a_gpu_machine_code_is_timed_and_triton_is_not_needed(native_bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    text = "x = Input {64}; y = Softmax (x); outputNodes = (y)"
    report = native_bench(text, "--sequences", 5, "--length", 4, "--tune", backend="auto")
    heading, launch = re.search(r"(launch .*)\n(k0_y .*)\n    net.bs:1 ", report).groups()
    assert re.split("  +", heading) == ["launch", "form", "bytes moved", "load bits", "registers", "spills", "CPU us"]
    _, form, moved, load_bits, registers, _, microseconds = launch.split()
    assert (form, moved, int(load_bits)) == ("tiles", "10,240", 8 * host().target.vector_bytes)
    assert 0 < int(registers) <= 32 and f"the launches take {microseconds} us on " in report
    assert re.search(r"native on the CPU: [\d,.]+ us a minibatch, [\d,.]+ GB/s\ntorch on the CPU: .* as long", report)
    assert f"cold compile for {host().cpu}: " in report and "--tune is ignored" in report
    assert "Triton, which is not installed" in native_bench(text, code=1, backend="triton")


def test_every_native_launch_of_a_gradient_with_a_loop_and_a_where_has_a_time(native_bench):
    text = """w = Input {50, sparse=true}; E = ParameterTensor {(4:50)}; H = ParameterTensor {(4:4)}
    h = Tanh (E * w + H * PastValue (4, h)); y = BS.Sequences.Gather (ReduceSum (h) > 0, h)"""
    report = native_bench(text, "--grad", "y", "--sequences", 2, "--length", 3)
    launches = [line.split() for line in report.partition("\nbytes moved")[0].splitlines()[2:] if line[0] != " "]
    assert {"loop", "where"} <= {launch[1] for launch in launches}
    assert all(float(launch[-1].replace(",", "")) > 0 for launch in launches)


@pytest.mark.parametrize(("sequences", "length", "lengths"), [(8, 1, [1, 1, 1, 1]), (1, 8, [4])])
def test_machine_code_gets_a_part_of_what_is_too_much(sequences, length, lengths, native_bench, monkeypatch):
    seen, compare = [], _launch_times.compare_times
    monkeypatch.setattr(
        _launch_times, "compare_times", lambda *given: seen.extend(given[3].values()) or compare(*given)
    )
    monkeypatch.setattr(_launch_times, "NATIVE_BYTES", 4 * 2 * 64 * 4)
    report = native_bench(
        "x = Input {64}; y = Tanh (x); outputNodes = (y)", "--sequences", sequences, "--length", length
    )
    assert seen[0].lengths.tolist() == lengths
    assert "it ran at most 4 samples" in report and "bytes moved: 4,096" in report and "GB/s" not in report


@pytest.mark.parametrize(
    ("machine", "registers"),
    [(Machine("x86_64-unknown-linux-gnu", "haswell", ""), 16), (Machine("arm64-apple-darwin", "apple-m1", ""), 32)],
)
@pytest.mark.parametrize("vectors", [3, 40])
def test_registers_and_spills_are_read_from_the_assembly(machine, registers, vectors):
    """Volatile loads come before all the stores, so that every vector is held at once."""
    loads = "".join(f"%v{i} = load volatile <4 x float>, ptr %p\n" for i in range(vectors))
    stores = "".join(f"store volatile <4 x float> %v{i}, ptr %p\n" for i in range(vectors))
    text = f"define void @f(ptr %p) {{\n{loads}{stores}ret void\n}}"
    needs = _builds.needs_of(text, machine)
    assert needs[:2] == (128, min(vectors, registers))
    assert needs.spill_bytes >= 16 * (vectors - registers) if vectors > registers else needs.spill_bytes == 0


def test_given_data_decides_what_a_gather_touches(bench, uncompiled, tmp_path):
    arrays = {"x": np.ones((10, 64)), "keep": np.arange(10)[:, None] < 3, "x.lengths": [10], "keep.lengths": [10]}
    np.savez(tmp_path / "in.npz", **arrays)
    report = bench(SELECT, "--input", tmp_path / "in.npz")
    assert f"the least possible ({4 * (10 + 2 * 3 * 64):,})" in report


def test_gradients_library_calls_and_a_where_that_follows_a_loop(bench):
    text = """w = Input {50, sparse=true}; E = ParameterTensor {(4:50)}; H = ParameterTensor {(4:4)}
    h = Tanh (E * w + H * PastValue (4, h)); y = BS.Sequences.Gather (ReduceSum (h) > 0, h)"""
    report = bench(text, "--grad", "y", "--sequences", 2, "--length", 3)
    assert re.search(r"matmul +library +[\d,]+ +[\d,]+\.\d\n", report) and re.search(
        r" loop +[\d,]+ +\d+ +\d+ +\d+ +[\d,]+\.\d\n", report
    )
    assert "\n    gradient of net.bs:2  h = Tanh (E * w" in report and "\n    net.bs:1" not in report


def test_statistics_need_no_values(bench, uncompiled):
    text = "x = Input {4}; y = MeanVarNorm (Exp (MeanVarNorm (x))); outputNodes = (y)"
    assert f"the least possible ({4 * 4 * (6 + 6 + 4)})" in bench(text, "--sequences", 2, "--length", 3)


def test_too_much_random_data_is_refused(bench):
    assert "lower --sequences or --length" in bench(SELECT, "--sequences", 10**12, code=1)


def test_random_data_is_seeded_and_gives_a_where_something_to_choose():
    selection = module(SELECT, "torch")._caller.selection
    first, again = (random_minibatch(selection, 7, 10).streams for _ in range(2))
    assert np.array_equal(first["x"].data, again["x"].data)
    assert first["x"].lengths.sum() == 70 and len(set(first["x"].lengths)) > 1
    assert set(first["keep"].data.flat) == {0, 1}


@pytest.mark.parametrize("y", ["CTC (z, words, blank=0)", "ForwardBackward (LabelsToGraph (marks), z, 0)"])
def test_random_transcripts_fit_their_frames_and_are_not_empty(y):
    text = f"z = Input {{2}}; marks = Input {{2}}; words = Input {{2, dynamicAxis=DynamicAxis ()}}; y = {y}"
    selection = module(text, "torch")._caller.selection
    minibatch, bound = random_minibatch(selection, 6, 12), BoundNetwork(selection, Backend("torch", DEVICE))
    with counting() as left_out:
        loss = bound.backend.function(selection.graphs(bound.feeds(minibatch)).outputs)(*bound.supply(minibatch))["y"]
    scores = minibatch.streams["z"].data
    assert not left_out and 0 < loss.item() < 0.9 * np.logaddexp(0, scores[:, 1] - scores[:, 0]).sum()  # all blanks


@pytest.mark.parametrize("flags", [(), ("--input", "data.npz")])
def test_lattices_are_refused(bench, flags):
    text = "z = Input {2}; l = Input {1, dynamicAxis=DynamicAxis ()}; outputNodes = (y)\n"
    text += "y = LatticeSequenceWithSoftmax (z, z, z, l, 'a', 'b', 'c', 'd')"
    assert "`y` needs lattices, which only a config's reader gives" in bench(text, *flags, code=1)


def test_both_back_ends_are_timed():
    graphs, tensors, layouts = prepared(SELECT)
    ours, theirs = _launch_times.compare_times(graphs, Backend.choose("triton", DEVICE), tensors, layouts, 1)
    assert re.fullmatch(r"triton.*: [\d,.]+ us a minibatch, [\d,.]+ GB/s", ours)
    assert re.fullmatch(r"torch.*: [\d,.]+ us a minibatch, [\d.]+ times as long", theirs)


def test_each_launch_has_its_own_lines_and_they_cannot_steer_a_terminal(bench, uncompiled):
    report = bench(LAYERS, "--sequences", 2, "--length", 2)
    launches = re.findall(r"^(k\d|matmul).*\n((?:    .*\n)+)", report, re.MULTILINE)
    assert [re.findall(r"net.bs:(\d)", lines) for _, lines in launches] == [["2"], ["2"], ["3"]]
    assert r"z = Exp (W) * x  # \x1b[2J [red]" in report and "\x1b" not in report


def test_a_saved_model_has_names_in_place_of_lines(tmp_path):
    (tmp_path / "net.bs").write_text("x = Input {4}; squashed = Tanh (x); outputNodes = (squashed)")
    cli("convert", tmp_path / "net.bs", "-o", tmp_path / "net.model")
    assert "\n    squashed\n" in cli("bench", tmp_path / "net.model").output


@on_the_cpu
@pytest.mark.parametrize("spent", [{"WHOLE_BYTES": 0}, {"WHOLE_SECONDS": -1}])
def test_the_interpreter_gets_a_few_samples_of_what_is_too_much(spent, bench, uncompiled, monkeypatch):
    monkeypatch.setattr(_launch_times, *spent.copy().popitem())
    report = bench(LAYERS, "--length", 1000)
    assert "it ran at most 2 samples" in report and re.search(r"k2_y +loop +[\d,]+ +[\d,]+\.\d\n", report)


@on_the_cpu
def test_the_interpreter_gives_up_in_time(bench, uncompiled, monkeypatch):
    for name in ("WHOLE_SECONDS", "FEW_SECONDS"):
        monkeypatch.setattr(_launch_times, name, -1)
    report = bench(LAYERS)
    assert "too long over the launches marked -" in report and re.search(r"k2_y +loop +[\d,]+ +-\n", report)


@on_the_cpu
def test_data_that_the_network_refuses_is_still_counted(bench, native_bench, uncompiled):
    text = "x = Input {1}; t = DynamicAxis (); s = Input {1, dynamicAxis=t}\n"
    text += "y = x + PastValue (1, y, initialState=s); outputNodes = (y)"
    report = bench(text, "--sequences", 2)
    assert "has timed nothing, because the initial state" in report and "bytes moved: " in report
    report = native_bench(text, "--sequences", 2)
    assert "nothing was timed, because the initial state" in report and "bytes moved: " in report


@on_the_cpu
def test_a_gpu_times_each_launch_between_events_of_its_own(monkeypatch):
    """Stand-ins for CUDA's events, whose clock goes on by a millisecond at each call."""
    clock, calls = count(), []

    class Event:
        def __init__(self, enable_timing):
            self.at, self.reached = None if enable_timing else "untimed", False

        def record(self):
            calls.append("record")
            self.at = self.at or next(clock)

        def synchronize(self):
            self.reached = True

        def elapsed_time(self, end):
            assert end.reached
            return end.at - self.at

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: calls.append("sleep") or next(clock))
    graphs, tensors, layouts = prepared(LAYERS)
    times = _launch_times.device_times(plan_of(graphs), graphs, Backend.choose("triton", DEVICE), tensors, layouts, 1)
    assert [times.of(number) for number in range(3)] == [1000] * 3 and times.heading == "device us"
    assert "the launches take 2,000.0 us" in times.remarks[0]  # the first runs only when parameters change
    assert calls == ["sleep", "record", "record"] * (len(calls) // 3)


@on_the_cpu
def test_a_repeated_launch_is_timed_over_all_steps_and_rounds_give_their_median():
    graphs, tensors, layouts = prepared(LAYERS)
    plan = schedule(graphs.outputs, loop_strategy="steps")
    steps = int(max(layout.lengths.max() for layout in layouts.values()))
    launches = [steps if step.loop else 1 for step in plan.steps]
    rounds = iter(np.repeat([99, 7, 1, 50, 3, 2], sum(launches)).tolist())  # the first only warms up

    def stopwatch(launch):
        launch()
        seconds = next(rounds)
        return lambda: seconds

    found = StepTimer(Executor(plan, DEVICE, Interpreted), stopwatch).medians(tensors, layouts, budget=float("inf"))
    assert ROUNDS == 5 and steps > 1 and found == {number: 3 * n for number, n in enumerate(launches)}
