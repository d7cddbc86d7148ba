"""When the host waits for a `Where`. Spare rows hold NaN, so they would show in the results."""

import pytest
import torch

pytest.importorskip("triton")

import fake_capture
from support import assert_back_ends_agree, module, random_inputs, values_and_gradients

from brainc.runtime import devices
from brainc.runtime.plans import wheres

START = """x = Input {3}; a = Input {1}; b = Input {1}; W = ParameterTensor {(4:3)}; H = ParameterTensor {(3:3)}
Keep (c, z) = BS.Sequences.Gather (c, z); Sum (z) = ReduceSum (z, axis='sequence'); """
LENGTHS = [5, 0, 9, 1]
WITHOUT_WAITING = {
    "sum": "y = Sum (Keep (a > 0, x))",
    "products": "y = Sum (Tanh (W * Tanh (H * Keep (a > 0, x))))",
    "scatter": "y = BS.Sequences.Scatter (a > 0, Tanh (Keep (a > 0, x) - PastValue (3, Keep (a > 0, x))))",
    "logic": "y = Sum (Keep (BS.Boolean.Or (a > 0, BS.Boolean.Not (b > 0)), x))",
    "twice": "k = Keep (a > 0, x); y = BS.Sequences.Last (Keep (Slice (0, 1, k) < 1, k))",
    "batch": "y = ReduceMean (Exp (Keep (a > 0, x)), axis='batch')",
    "nothing kept": "y = Sum (W * Keep (a > 99, x))",
    "loop": "h = Tanh (Keep (a > 0, x) + H * PastValue (3, h)); y = Sum (h)",
    "scan": "h = Keep (a > 0, x) + 0.5 * PastValue (3, h); y = Sum (h)",
}
WAITING = {
    "weights": "y = Sum (Keep (Abs (a), x))",
    "a sum of comparisons": "y = Sum (Keep ((a > 0) + (b > 0), x))",
    "a result on its axis": "y = W * Keep (a > 0, x)",
    "a time slice": "y = Sum (H * Slice (1, 3, W2 * Keep (a > 0, x), axis=-1)); W2 = ParameterTensor {(3:3)}",
}


@pytest.fixture
def waits(monkeypatch):
    sizes, download = [], devices.download
    monkeypatch.setattr(devices, "download", lambda x, *args: sizes.append(len(x)) or download(x, *args))
    return sizes


def agree(text, **options):
    assert_back_ends_agree(START + text, LENGTHS, precision="double", backends=["triton"], **options)


@pytest.mark.parametrize("name", WITHOUT_WAITING)
def test_a_comparison_keeps_its_counts_on_the_device(name, waits):
    agree(WITHOUT_WAITING[name])
    assert waits == []


@pytest.mark.parametrize("name", WAITING)
def test_otherwise_the_host_waits_once(name, waits):
    agree(WAITING[name])
    assert waits == [1 if "Sum (Keep" in WAITING[name] else len(LENGTHS) + 1]


def test_a_loop_of_launches_needs_the_lengths(waits):
    agree(WITHOUT_WAITING["loop"], loop_strategy="steps")
    assert waits == [len(LENGTHS) + 1]


def test_spare_rows_that_would_cost_much_are_not_made(waits, monkeypatch):
    monkeypatch.setattr(wheres, "MOST_SPARE_BYTES", 10_000)
    agree("V = ParameterTensor {(200:3)}; y = Sum (Tanh (V * Keep (a > 0, x)))")
    assert waits == [1]


def test_the_backward_pass_may_wait_when_the_forward_pass_has_not(waits, monkeypatch):
    ours, reference = (module(START + WITHOUT_WAITING["products"], name) for name in ("triton", "torch"))
    inputs = random_inputs(ours, LENGTHS)
    sums = [net(**inputs)["y"].sum() for net in (ours, reference)]
    sums[0].backward(retain_graph=True)
    assert waits == []
    monkeypatch.setattr(wheres, "MOST_SPARE_BYTES", -(2**30))
    sums[0].backward()
    (2 * sums[1]).backward()
    assert waits == [1]
    torch.testing.assert_close([w.grad for w in ours.parameters()], [w.grad for w in reference.parameters()])


def test_a_scatter_that_sorts_gets_no_spare_rows():
    text = START + "w = Input {9, sparse=true}; E = ParameterTensor {(4:9)}; y = Sum (Tanh (E * Keep (a > 0, w)))"
    text += " + Sum (GatherPacked (Keep (a > 0, b > 0), E))"
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        assert_back_ends_agree(text, LENGTHS, backends=["triton"])
    finally:
        torch.use_deterministic_algorithms(before)


def test_second_derivatives_and_then_the_first_again():
    found = []
    for net in (module(START + WITHOUT_WAITING["products"], name, precision="double") for name in ("triton", "torch")):
        total = net(**random_inputs(net, LENGTHS))["y"].sum()
        (slope,) = torch.autograd.grad(total, net.W, create_graph=True)
        curve = torch.autograd.grad(slope.square().sum(), net.H, retain_graph=True)
        found.append((curve, torch.autograd.grad(total, net.H)))
    torch.testing.assert_close(*found)


def test_nor_does_the_host_wait_between_graphs(waits):
    text = START + WITHOUT_WAITING["products"]
    with fake_capture.replaying() as graphs:
        ours, reference = module(text, "triton", cuda_graphs=True), module(text, "torch")
        for seed, lengths in enumerate([[2], LENGTHS, [3, 1], [0, 16]]):
            inputs = random_inputs(ours, lengths, seed)
            torch.testing.assert_close(values_and_gradients(ours, inputs), values_and_gradients(reference, inputs))
    assert waits == [] and graphs == {"recorded": 3, "replayed": 9}
