"""Replayed plans against the torch back end: as real CUDA graphs on a GPU, and else as fake ones."""

import weakref
from unittest import mock

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

import fake_capture
from support import DEVICE, module, packed, random_inputs, samples_of, values_and_gradients

import brainc
from brainc.runtime.cuda_graphs import replay
from brainc.runtime.cuda_graphs.bucket import Bucket, capacity
from brainc.runtime.cuda_graphs.replay import Replayer

# The first is launched one by one. Then a bucket's rows shrink and grow, and buckets are left and met again.
MINIBATCHES = [[2, 3], [5, 1, 9], [1], [0, 4, 0], [40, 2, 0, 3], [3, 2, 1, 4], [1] * 17, [2, 38, 1], [0, 0], [7, 8]]
GATED = "x = Input {3}; keep = Input {1}; W = ParameterTensor {(4:3)}; "
CELL = "x = Input {3}; W = ParameterTensor {(4:3)}; H = ParameterTensor {(4:4)}; "
NETWORKS = {
    "products": GATED + "V = ParameterTensor {(2:4)}; y = V * Tanh (W * x)",
    "derived parameters": GATED + "y = Tanh (W) * x",
    "batch": GATED + "y = x - ReduceMean (x .* x, axis='batch')",
    "pooling": GATED + "k = W * BS.Sequences.Gather (keep > 0, x); y = ReduceSum (k .* k, axis='sequence')",
    "two wheres": GATED + "k = BS.Sequences.Gather (keep > 0, x); y = BS.Sequences.Gather (Slice (0, 1, k) > 0, W * k)",
    "scatter": GATED + "y = BS.Sequences.Scatter (keep > 0, Tanh (BS.Sequences.Gather (keep > 0, x))) + x",
    "sparse": "w = Input {9, sparse=true}; E = ParameterTensor {(4:9)}; y = ReduceSum (E * w, axis='sequence')",
    "scatters around a where": "w = Input {9, sparse=true}; keep = Input {1}; E = ParameterTensor {(4:9)}\n"
    "y = ReduceSum (E * w, axis='sequence') + ReduceSum (E * BS.Sequences.Gather (keep > 0, w), axis='sequence')",
    "ends": GATED + "y = BS.Sequences.Last (W * x) + BS.Sequences.First (W * FutureValue (3, x))",
    "scan": GATED + "y = Sigmoid (x) .* PastValue (3, y) + x",
}


@pytest.fixture
def graphs():
    with fake_capture.replaying() as counts:
        yield counts


def pair(text, **options):
    ours = module(text, "triton", precision="double", **{"cuda_graphs": True, **options})
    return ours, module(text, "torch", precision="double")


def agree(ours, reference, lengths, seed=0):
    reference.load_state_dict(ours.state_dict())
    inputs = random_inputs(ours, lengths, seed)
    torch.testing.assert_close(
        values_and_gradients(ours, inputs), values_and_gradients(reference, inputs), rtol=1e-11, atol=1e-11
    )


def test_capacities_waste_at_most_half():
    assert [capacity(n) for n in (0, 1, 16, 17, 24, 25, 32, 33, 1000)] == [16, 16, 16, 24, 24, 32, 32, 48, 1024]
    assert all(n <= capacity(n) <= 1.5 * n and capacity(n) % 8 == 0 for n in range(16, 5000))


@pytest.mark.parametrize("name", NETWORKS)
def test_ragged_minibatches_share_graphs(name, graphs):
    nets = pair(NETWORKS[name])
    for seed, lengths in enumerate(MINIBATCHES):
        agree(*nets, lengths, seed)
    assert graphs["replayed"] >= max(2 * (len(MINIBATCHES) - 1), 2 * graphs["recorded"])


@pytest.mark.parametrize("strategy", ["persistent", "tiled", "steps"])
@pytest.mark.parametrize("delay", ["PastValue", "FutureValue"])
def test_loops_of_different_lengths_share_graphs(strategy, delay, graphs):
    nets = pair(CELL + f"y = Tanh (W * x + H * {delay} (4, y))", loop_strategy=strategy)
    for seed, lengths in enumerate([[2], [3, 0, 4], [1, 2], [7, 1], [1, 5, 6], [0], [2] * 17, [1] * 19 + [4] * 5]):
        agree(*nets, lengths, seed)
    assert graphs["replayed"] == 14 > graphs["recorded"]


def test_a_convolution_ignores_spare_rows(graphs):
    nets = pair("x = Input {(5:5:2)}; W = ParameterTensor {(3:3:2:3)}; y = Convolution (W, x, (3:3:2), mapDims=3)")
    for seed, lengths in enumerate(MINIBATCHES[:4]):
        agree(*nets, lengths, seed)
    assert graphs == {"recorded": 2, "replayed": 6}


def test_dropout_draws_afresh_at_each_replay(graphs):
    ours, reference = (
        module(GATED + "y = W * Dropout (x)", backend, cuda_graphs=True, dropout_rate=0.5)
        for backend in ("triton", "torch")
    )
    inputs, results = random_inputs(ours, [4, 5]), []
    for seed in range(3):
        for net in (ours, reference):
            torch.manual_seed(seed)
            results.append(values_and_gradients(net, inputs))
        torch.testing.assert_close(*results[-2:])
    assert not torch.equal(results[2]["y"], results[4]["y"])
    assert graphs == {"recorded": 2, "replayed": 4}


def test_sparse_samples_with_any_number_of_entries(graphs):
    ours, reference = pair(NETWORKS["sparse"])
    generator = torch.Generator().manual_seed(0)
    for rows, density in [(4, 0.3), (9, 0.15), (3, 0.5), (30, 0.04), (2, 0), (6, 1), (9, 0.15)]:
        dense = torch.rand(rows, 9, generator=generator, dtype=torch.float64)
        inputs = {"w": brainc.Packed((dense * (dense < density)).to(DEVICE).to_sparse(), [1, rows - 1])}
        torch.testing.assert_close(values_and_gradients(ours, inputs), values_and_gradients(reference, inputs))
    assert graphs["replayed"] == 12


def test_results_and_saved_values_survive_later_replays(graphs):
    ours, reference = pair(NETWORKS["products"])
    agree(ours, reference, [2])
    minibatches = [random_inputs(ours, lengths, seed) for seed, lengths in enumerate(([3, 2], [4], [1, 1]))]
    for net in (ours, reference):
        sum(net(**inputs)["y"].values.square().sum() for inputs in minibatches).backward()
    torch.testing.assert_close([w.grad for w in ours.parameters()], [w.grad for w in reference.parameters()])
    assert graphs == {"recorded": 2, "replayed": 6}


@pytest.mark.parametrize("name", ["products", "derived parameters", "pooling"])
def test_parameters_may_change_and_move(name, graphs):
    ours, reference = pair(NETWORKS[name])
    agree(ours, reference, [2])
    agree(ours, reference, [3])
    recorded = graphs["recorded"]
    with torch.no_grad():
        ours.W.mul_(2)
    agree(ours, reference, [3])
    assert graphs["recorded"] == recorded
    ours.W.data = ours.W.data + 1
    for _ in range(3):
        agree(ours, reference, [3])
    assert recorded < graphs["recorded"] <= 2 * recorded


def test_running_statistics_move_at_every_step_and_are_copied_in(graphs, monkeypatch):
    """Each call's tensors are kept, or the allocator might give its copies of the statistics the last call's place."""
    kept, call = [], Replayer.__call__

    def keeping(replayer, tensors, layouts):
        kept.extend(tensors.values())
        return call(replayer, tensors, layouts)

    monkeypatch.setattr(Replayer, "__call__", keeping)
    nets = pair("x = Input {3}; y = Tanh (BatchNormalizationLayer {blendTimeConstant=5} (x))")
    for seed in range(6):
        agree(*nets, [4, 3], seed)
        torch.testing.assert_close(*(net.state_dict() for net in nets))
    assert graphs == {"recorded": 2, "replayed": 10}


def test_a_bad_index_is_reported_once(graphs):
    net = module("x = Input {1}; i = Input {1}; y = GatherPacked (PackedIndex (x, i), x)", "triton", cuda_graphs=True)
    x = packed([10, 20, 30], [40, 50])
    for bad in (False, True, False, True, False):
        if bad:
            with pytest.raises(brainc.Error, match="range"):
                net(x=x, i=packed([0, 1, 2], [2, 0]))
        else:
            assert net(x=x, i=packed([2, 0, 0], [1, 0]))["y"].values.flatten().tolist() == [30, 10, 10, 50, 40]
    assert graphs == {"recorded": 1, "replayed": 4}


def test_axes_that_disagree_are_refused_before_a_replay(graphs):
    with pytest.warns(UserWarning):
        net = module(
            "t = DynamicAxis (); x = Input {1}; z = Input {1, dynamicAxis=t}; y = x + z", "triton", cuda_graphs=True
        )
    for _ in range(2):
        assert net(x=packed([1, 2], [3]), z=packed([4, 5], [6]))["y"].values.flatten().tolist() == [5, 7, 9]
    with pytest.raises(brainc.Error, match="lengths are"):
        net(x=packed([1, 2], [3]), z=packed([4], [5, 6]))
    assert graphs["replayed"] == 1


def test_a_graph_recorded_in_inference_mode_serves_outside_it(graphs):
    ours, reference = pair(NETWORKS["pooling"])
    for seed, mode in enumerate([torch.inference_mode] * 2 + [torch.no_grad, torch.inference_mode]):
        with mode():
            inputs = random_inputs(ours, [3, 4], seed)
            torch.testing.assert_close(ours(**inputs), reference(**inputs))
    assert graphs == {"recorded": 2, "replayed": 6}


@pytest.mark.parametrize("limit", [("MOST_GRAPHS", 3), ("MEMORY_SHARE", 1e-12)])
def test_past_the_limits_plans_are_launched_one_by_one(limit, graphs, monkeypatch):
    monkeypatch.setattr(replay, *limit)
    ours, reference = pair(NETWORKS["two wheres"])
    with torch.no_grad():
        for seed, rows in enumerate([5, 20, 30, 70, 20]):
            inputs = random_inputs(ours, [rows], seed)
            torch.testing.assert_close(ours(**inputs)["y"].values, reference(**inputs)["y"].values)
    assert graphs["recorded"] == (3 if limit[0] == "MOST_GRAPHS" else 1)


def forward_calls(nets, sizes, graphs):
    """For each call, whether it was launched one by one (-), recorded (R) or only replayed (p)."""
    marks = ""
    for seed, rows in enumerate(sizes):
        before, inputs = graphs.copy(), random_inputs(nets[0], [rows], seed)
        with torch.no_grad():
            torch.testing.assert_close(*(samples_of(net(**inputs)["y"]) for net in nets))
        marks += "R" if graphs["recorded"] > before["recorded"] else "p" if graphs != before else "-"
    return marks


@pytest.mark.parametrize(("limit", "value"), [("MOST_GRAPHS", 2), ("MEMORY_SHARE", 4000 / 2**34)])
def test_the_graph_that_has_gone_longest_unused_makes_way(limit, value, graphs, monkeypatch):
    if DEVICE.type == "cuda" and limit == "MEMORY_SHARE":
        value *= 2**34 / torch.cuda.get_device_properties(DEVICE).total_memory
    monkeypatch.setattr(replay, limit, value)
    buckets, record = weakref.WeakSet(), Bucket.record
    monkeypatch.setattr(Bucket, "record", lambda bucket, *args: buckets.add(bucket) or record(bucket, *args))
    nets = pair(NETWORKS["products"])
    assert forward_calls(nets, [1, 10, 20, 10, 30, 30, 30, 10, 20], graphs) == "-RRp-Rpp-"
    assert len(buckets) == 2


def test_a_cycle_of_more_sizes_than_are_kept_records_nothing_anew(graphs, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 2)
    assert forward_calls(pair(NETWORKS["products"]), [1, *[10, 20, 30] * 3], graphs) == "-RR-pp-pp-"


def test_graphs_after_a_where_go_before_those_whose_results_they_read(graphs, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 3)
    marks = forward_calls(pair(NETWORKS["scatter"]), [1, 10, *[20] * 4, *[10] * 4], graphs)
    assert marks[5] == marks[-1] == "p" and graphs["recorded"] == 5


@pytest.mark.parametrize(
    "fault", [torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), RuntimeError("CUDA error: out of memory")]
)
@pytest.mark.parametrize("failing", [1, 2, 4], ids=["first segment", "second segment", "a later bucket"])
def test_a_capture_that_runs_out_of_memory_falls_back(fault, failing, graphs, monkeypatch):
    buckets, alive, record = weakref.WeakSet(), [], Bucket.record

    def record_until_full(bucket, segment, parameters, recorder):
        def fail(rehearse, launch):
            rehearse()
            raise type(fault)(*fault.args)

        buckets.add(bucket)
        record(bucket, segment, parameters, fail if graphs["recorded"] + 1 == failing else recorder)

    monkeypatch.setattr(Bucket, "record", record_until_full)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.append(len(buckets)))
    marks = forward_calls(pair(NETWORKS["pooling"]), [1, 10, 20, 10, 20], graphs)
    assert marks.endswith("--") and graphs["recorded"] == failing - 1
    assert alive == [0]


def test_any_other_failure_of_a_capture_is_raised(graphs, monkeypatch):
    monkeypatch.setattr(Bucket, "record", mock.Mock(side_effect=RuntimeError("an illegal memory access")))
    with pytest.raises(RuntimeError, match="illegal"):
        forward_calls(pair(NETWORKS["products"]), [1, 2], graphs)


def test_products_are_not_replayed_on_many_spare_rows(graphs, monkeypatch):
    """Sixteen rows fill a bucket, and one leaves 15 spare."""
    monkeypatch.setattr(replay, "MOST_WRITTEN_PER_LAUNCH", 40_000)
    text = "x = Input {256}; H = ParameterTensor {(256:256)}; y = Tanh (H * Tanh (H * Tanh (H * x)))"
    assert forward_calls(pair(text, cuda_graphs=None), [16, 16, 1], graphs) == "-R-"


@pytest.mark.parametrize(
    ("text", "strategy", "pays"),
    [
        (CELL + "y = Tanh (x)", None, False),
        (CELL + "y = Tanh (H * Tanh (H * Tanh (W * x)))", None, True),
        (CELL + "y = Tanh (W * x + H * PastValue (4, y))", "steps", True),
    ],
)
def test_by_default_only_many_small_launches_are_replayed(text, strategy, pays, graphs, monkeypatch):
    ours, _ = pair(text, cuda_graphs=None, loop_strategy=strategy)
    monkeypatch.setattr(replay, "MOST_COPIED_PER_LAUNCH", 200)
    with torch.no_grad():
        for lengths in ([3], [2], [2] * 60):
            ours(**random_inputs(ours, lengths))
    assert graphs["replayed"] == pays


def test_a_sort_is_never_replayed(graphs):
    nets, before = pair(NETWORKS["sparse"]), torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        for lengths in MINIBATCHES[:3]:
            agree(*nets, lengths)
    finally:
        torch.use_deterministic_algorithms(before)
    assert graphs["replayed"] == 2  # the forward plan has no sort


def test_the_fake_capture_has_the_hazards_of_a_real_one():
    x, outside = torch.ones(3), [torch.ones(3)]
    again = fake_capture.record(lambda: None, lambda: x.add_(outside[0] * 2))
    assert x.tolist() == [1, 1, 1]
    outside[0].fill_(2)
    again()
    assert np.array_equal(x, [5, 5, 5])
    outside.clear()
    with pytest.raises(AssertionError, match="freed"):
        again()
    with pytest.raises(AssertionError, match="waits for the device"):
        fake_capture.record(lambda: None, lambda: x.tolist())
