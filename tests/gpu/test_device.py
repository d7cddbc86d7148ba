"""What no stand-in can show: programs that run at once, a host that runs ahead, streams, memory and TF32."""

import gc
import itertools

import numpy as np
import pytest
import torch
from support import DEVICE, module, random_inputs, samples_of

from brainc.runtime.cuda_graphs import replay

pytestmark = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")

START = "x = Input {64}; W = ParameterTensor {(64:64)}; "
CENTRED = START + "y = Tanh (W * x) - ReduceMean (x, axis='sequence')"
RAGGED = {
    "tables": CENTRED,
    "where": START + "y = ReduceSum (W * BS.Sequences.Gather (ReduceMax (x) > 2, x), axis='sequence')",
    "loop": START + "y = Tanh (x + W * PastValue (64, y))",
}
_seeds = itertools.count()


def new_lengths(sequences=40):
    """Never seen before, and always with the same total."""
    return np.random.default_rng(next(_seeds)).permutation(np.arange(sequences) % 23).tolist()


def pair(text, **options):
    ours, reference = module(text, "triton", **options), module(text, "torch")
    reference.load_state_dict(ours.state_dict())
    return ours, reference


def occupy_the_stream():
    """For a second or so."""
    torch.cuda._sleep(2 * 10**9)


def step(net, inputs):
    y = samples_of(net(**inputs)["y"])
    return y.detach(), *torch.autograd.grad(y.sin().sum(), [inputs["x"].values, net.W])


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("axis", ["batch", "sequence"])
def test_programs_that_share_a_sum_give_the_same_bits_in_whatever_order_they_end(axis):
    ours, reference = pair(f"x = Input {{200}}; y = ReduceMean (x, axis='{axis}')", cuda_graphs=False)
    for seed in range(5):  # other values, so that a partial sum of the run before would show
        inputs = random_inputs(ours, [60_000, 3, 9000], seed)
        with torch.no_grad():
            first, *others = (ours(**inputs)["y"] for _ in range(100))
            torch.testing.assert_close(first, reference(**inputs)["y"])
        assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("graphs", [False, True], ids=["launched", "replayed"])
@pytest.mark.parametrize("name", RAGGED)
def test_the_host_runs_ahead_and_its_uploads_arrive(name, graphs):
    """Staging memory that was used again before its copy had run would give one call another's lengths."""
    ours, reference = pair(RAGGED[name], cuda_graphs=graphs)
    for _ in range(3):  # the first rounds build kernels, record graphs and fill torch's pools, all of which may wait
        minibatches = [random_inputs(ours, new_lengths(), seed) for seed in range(4)]
        occupy_the_stream()
        results = [step(ours, inputs) for inputs in minibatches]
        has_waited = torch.cuda.current_stream().query()
        assert_close(results, [step(reference, inputs) for inputs in minibatches])
    assert not has_waited


def test_tables_that_one_stream_has_yet_to_make_are_not_read_by_another():
    ours, reference = pair(CENTRED, cuda_graphs=False)
    slow, quick = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(3):
        inputs = random_inputs(ours, new_lengths())
        torch.cuda.synchronize()
        with torch.no_grad():
            with torch.cuda.stream(slow):
                occupy_the_stream()
                late = ours(**inputs)["y"].values
            with torch.cuda.stream(quick):
                early = ours(**inputs)["y"].values
            torch.cuda.synchronize()
            assert_close([early, late], [reference(**inputs)["y"].values] * 2)


def test_tables_outlive_the_kernels_of_another_stream():
    ours, reference = pair(CENTRED, cuda_graphs=False)
    inputs, *others = (random_inputs(ours, new_lengths()) for _ in range(200))
    side = torch.cuda.Stream()
    with torch.no_grad():
        ours(**inputs)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            occupy_the_stream()
            late = ours(**inputs)["y"].values
        for other in others:  # they push the first lengths out of brainc's cache, and take whatever memory is free
            ours(**other)
        torch.cuda.synchronize()
        assert_close(late, reference(**inputs)["y"].values)


def test_a_capture_without_memory_falls_back_to_launches():
    text = "x = Input {1024}; W = ParameterTensor {(1024:1024)}; y = ReduceSum (Tanh (W * Tanh (W * x)))"
    ours, reference = pair(text, cuda_graphs=True)
    x = torch.randn(16_385, 1024, device=DEVICE)  # a graph would have half as many rows again, and a copy of them
    with torch.no_grad():
        expected = reference(x=x)["y"]
        gc.collect()
        torch.cuda.empty_cache()
        ours(x=x)
        room = torch.cuda.memory_reserved() + x.nbytes * 2
        torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(DEVICE).total_memory)
        try:
            found = [ours(x=x)["y"] for _ in range(3)]
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert_close(found, [expected] * 3)


def test_graphs_that_remain_outlive_those_that_are_evicted(monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 2)
    ours, reference = pair(CENTRED, cuda_graphs=True)
    for sequences in [10, 20, 40, 80, 20, 160, 10]:
        for _ in range(40):
            inputs = random_inputs(ours, new_lengths(sequences))
            assert_close(step(ours, inputs), step(reference, inputs))
        gc.collect()
        torch.cuda.empty_cache()


@pytest.mark.parametrize("name", ["product", "loop"])
def test_products_keep_floats_digits_unless_tf32_is_allowed(name, monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    cell = "x + W * PastValue (512, y)" if name == "loop" else "W * x"
    text = f"x = Input {{512}}; W = ParameterTensor {{(512:512), init='glorotUniform'}}; y = Tanh ({cell})"
    ours, exact = module(text, "triton"), module(text, "torch", precision="double")
    exact.load_state_dict(ours.state_dict())
    x, errors = random_inputs(ours, [8] * 32)["x"], []
    with torch.no_grad():
        expected = exact(x=x._replace(values=x.values.double()))["y"].values
        for precision in ("ieee", "tf32", "ieee"):
            monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
            errors.append(max((ours(x=x)["y"].values - expected).abs().max().item() for _ in range(3)))
    assert max(errors[::2]) < 2e-5 and 5e-5 < errors[1] < 2e-2
