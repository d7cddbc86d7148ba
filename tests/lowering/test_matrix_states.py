"""Loops over a matrix state: which keep it to themselves, and that values and gradients are right either way."""

import pytest
import torch
from native import small_shares, threads, vectors_of
from state_models import GATED, KEPT, text
from support import COMPILED, assert_back_ends_agree, cli, module, plan, random_inputs, samples_of, values_and_gradients

import brainc
from brainc.lowering.ir.primitives.blocks import INTERVAL
from brainc.lowering.schedule.costs import bytes_per_row

from ..training.jobs import numbers, write_config

STORED = {
    "the state is the output": GATED + "y = S",
    "a maximum is read": GATED + "y = ReduceMax (S .* q, axis=1)",
    "two steps back": "S = a .* PastValue (0, S, timeStep=2) + k .* v; y = read (S, q)",
    "a whole matrix comes in": "x = Input {(K:V:H)}; S = a .* past (S) + x; y = read (S, q)",
    "rows meet columns": "S = a .* Transpose (past (S)) + k .* v; y = read (S, q)",
    "a softmax of all that comes in": "S = a .* past (S) + Softmax (k .* v); y = read (S, q)",
    "it decides a gather": GATED + "y = BS.Sequences.Gather (ReduceSum (S .* q) > 0, v)",
}
QUICK = ("selective", "flat", "grouped queries")
LENGTHS = [2 * INTERVAL + 1, 0, 1, INTERVAL, 3]


def loops(model, **sizes):
    return [step for step in plan(text(model, **sizes), "y").steps if step.block_loop]


@pytest.mark.parametrize("name", KEPT)
def test_a_state_that_stays_in_its_kernel_gives_the_right_values(name, thorough):
    assert len(loops(KEPT[name])) == (4 if name == "stacked" else 2)
    if thorough or name in QUICK:
        backends = COMPILED if thorough and name in QUICK else COMPILED[:1]
        lengths = LENGTHS[: 3 if "triton" in backends else None]
        assert_back_ends_agree(text(KEPT[name]), lengths, precision="double", backends=backends)


@pytest.mark.parametrize("name", STORED)
def test_any_other_state_is_stored(name):
    assert not loops(STORED[name], keys=4, values=4)


def test_of_two_states_that_wait_for_each_other_one_is_stored(thorough):
    model = (
        GATED
        + "T = b .* past (T) + q .* v; y = ReduceSum (S .* read (T, k), axis=2) + ReduceSum (T .* read (S, q), axis=2)"
    )
    assert len(loops(model)) == 2
    if thorough:
        assert_back_ends_agree(text(model), [3, 2], precision="double", backends=COMPILED[:1])


@pytest.mark.parametrize(("name", "precision"), [("read both ways", "float"), ("delta", "half"), ("gated", "bfloat16")])
def test_a_wide_state_is_cut_into_blocks(name, precision, thorough):
    assert {step.block_loop.block for step in loops(KEPT[name], keys=4, values=96, heads=1)} == {(4, 32)}
    if thorough:
        assert_back_ends_agree(
            text(KEPT[name], 4, 96, 1), [INTERVAL + 2, 1], precision=precision, backends=COMPILED[:1]
        )


@pytest.mark.parametrize("name", ["gated", "delta", "rwkv 6", "mlstm"])
def test_all_buffers_together_are_far_smaller_than_the_state(name):
    both = plan(text(KEPT[name], 64, 64, 8), "y")
    written = bytes_per_row(y for step in both.steps for y in step.writes)
    assert max(size for axis, size in written.items() if axis and axis.name == "*") < 0.5 * 8 * 64 * 64 * 4
    assert not any(step.loop for step in both.steps)


@pytest.mark.parametrize("backend", COMPILED)
def test_a_decay_of_zero_forgets_and_one_of_one_keeps(backend):
    net = module("q = Input {2}; v = Input {3}; a = Input {1}; y = GatedLinearAttention (q, q, v, a)", backend)
    decay = torch.tensor([1, 1, 0, 1e-30, 1.0])
    given = {"q": torch.ones(5, 2), "v": torch.ones(5, 3), "a": decay[:, None]}
    y = net(**{name: brainc.Packed(x.to(net._brainc_like), [5]) for name, x in given.items()})["y"].values
    assert y.reshape(5, 3)[:, 0].tolist() == [2, 4, 2, 2, 4]


@pytest.mark.parametrize("backend", COMPILED)
def test_a_stream_carries_the_state(backend, monkeypatch):
    monkeypatch.setattr("brainc.lowering.schedule.strategies.as_scan", None)  # a stored state would come by there
    net = module(text(KEPT["delta"]), backend, precision="double")
    inputs, stream = random_inputs(net, [5, 3]), net.stream()
    with torch.no_grad():
        whole = net(**inputs)["y"].values
        for rows, lengths in (([0, 1, 5], [2, 1]), ([2], [1, 0]), ([3, 4, 6, 7], [2, 2])):
            piece = {name: brainc.Packed(x.values[rows], lengths) for name, x in inputs.items()}
            torch.testing.assert_close(stream(**piece)["y"].values, whole[rows])


def test_second_derivatives(thorough):
    if not thorough:
        pytest.skip("needs --thorough")

    def second(backend):
        net = module(text(GATED + "y = Tanh (read (S, q))"), backend, precision="double")
        inputs = random_inputs(net, [3, 2])
        leaves = [x.values for x in inputs.values()]
        first = torch.autograd.grad(samples_of(net(**inputs)["y"]).sum(), leaves, create_graph=True)
        return [x.cpu() for x in torch.autograd.grad(sum(x.square().sum() for x in first), leaves)]

    torch.testing.assert_close(second(COMPILED[0]), second("torch"))


def test_a_forced_strategy_stores_the_state(thorough):
    if not thorough:
        pytest.skip("needs --thorough")
    assert_back_ends_agree(text(KEPT["gated"]), [3, 2], backends=COMPILED[:1], loop_strategy="scan")
    with pytest.raises(brainc.Error, match="cannot use the strategy `scan`"):
        assert_back_ends_agree(text(KEPT["delta"]), [3, 2], backends=COMPILED[:1], loop_strategy="scan")


@pytest.mark.parametrize(("name", "vector_bytes"), [("vector-gated delta", 16), ("fixed decay", 64)])
def test_bands_and_whole_vectors_give_the_same_bits_on_any_threads(name, vector_bytes, thorough):
    if not thorough and vector_bytes == 16:
        pytest.skip("needs --thorough")
    network, results = text(KEPT[name], 32, 32, 2), []
    with vectors_of(vector_bytes), small_shares():
        assert_back_ends_agree(network, LENGTHS, backends=["native"])
        net = module(network, "native")
        for count in (1, 3):
            with threads(count):
                results.append(values_and_gradients(net, random_inputs(net, LENGTHS)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_minibatch(lengths):
    assert_back_ends_agree(text(KEPT["backwards, from a learnt state"], 9, 9, 1), lengths)


def test_truncated_training_keeps_the_state_inside(tmp_path, monkeypatch, thorough):
    if not thorough:
        pytest.skip("needs --thorough")
    network = """x = Input {3}; h = DeltaRuleLayer {4, numHeads=2} (x)
        c = ReduceSum (h .* h, axis='all'); criterionNodes = (c)"""
    data = {"x": list(torch.randn(12, 3, generator=torch.Generator().manual_seed(0)).double().numpy().reshape(2, 6, 3))}
    sgd, losses = "maxEpochs = 2; minibatchSize = 8; learningRatesPerSample = 0.1; truncated = true", []
    monkeypatch.setattr("brainc.lowering.schedule.strategies.as_scan", None)
    for backend in ("torch", COMPILED[0]):
        (folder := tmp_path / backend).mkdir()
        config = write_config(folder, network, data, sgd, reader="truncated = true; truncationLength = 4")
        losses.append(numbers(cli("exec", config, "--backend", backend).stderr, "c"))
    assert losses[1] == pytest.approx(losses[0], rel=1e-4) and losses[0][1] < losses[0][0]
