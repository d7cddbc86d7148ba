"""A module inside a graph that its caller has captured: a real one on a GPU, and else a fake one."""

import gc

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

import fake_capture
from fake_capture import callers_graph
from support import DEVICE, module, packed, random_inputs, samples_of

import brainc
from brainc.runtime.layout import MOST_RECENT, Layout

START = "x = Input {3}; keep = Input {1}; W = ParameterTensor {(3:3)}; "
NETWORKS = {
    "tables": "y = x - ReduceMean (W * x, axis='sequence')",
    "tickets": "y = ReduceSum (x .* (W * x), axis='batch')",
    "derived parameters": "y = Tanh (W) * x",
    "loop": "y = Tanh (x + W * PastValue (3, y))",
    "where": "y = ReduceSum (W * BS.Sequences.Gather (keep > 0, x), axis='sequence')",
}
asserts_on_the_device = pytest.mark.skipif(DEVICE.type == "cuda", reason="a failed assertion ends the use of a GPU")


@pytest.fixture(autouse=True)
def graphs():
    with fake_capture.replaying():
        yield


def step(net, inputs):
    y = samples_of(net(**inputs)["y"])
    return y.detach(), *torch.autograd.grad(y.sin().sum(), [inputs["x"].values, net.W])


def forget_all_layouts():
    for length in range(MOST_RECENT + 1):
        Layout.of(np.array([length, 1000]))
    Layout.singles.cache_clear()
    gc.collect()


@pytest.mark.parametrize("name", NETWORKS)
def test_a_replay_needs_nothing_that_brainc_keeps(name):
    ours, reference = (module(START + NETWORKS[name], backend, precision="double") for backend in ("triton", "torch"))
    inputs = random_inputs(ours, [4, 0, 7])
    results, replay = callers_graph(lambda: step(ours, inputs))
    step(ours, random_inputs(ours, [2]))
    forget_all_layouts()
    with torch.no_grad():
        for tensor in (ours.W, reference.W, *(x.values for x in inputs.values())):
            tensor.mul_(-0.5)
    replay()
    torch.testing.assert_close(results, step(reference, inputs))


def test_a_capture_leaves_nothing_for_later_calls():
    """Its kernels have not run."""
    text = START + "y = ReduceSum (Tanh (W) * x, axis='sequence') + x"
    ours, reference = module(text, "triton"), module(text, "torch")
    minibatches = iter([random_inputs(ours, [2, 2]), new := random_inputs(ours, [13, 0, 2, 6])])
    with torch.no_grad():
        results, replay = callers_graph(lambda: ours(**next(minibatches))["y"].values)
        torch.testing.assert_close(ours(**new)["y"].values, want := reference(**new)["y"].values)
    replay()
    torch.testing.assert_close(results, want)


def test_each_replay_updates_the_running_statistics():
    text = START + "y = W * BatchNormalizationLayer {blendTimeConstant=5} (x)"
    ours, reference = module(text, "triton"), module(text, "torch")
    inputs = random_inputs(ours, [6])
    results, replay = callers_graph(lambda: step(ours, inputs))
    replay()
    step(ours, inputs)
    replay()
    torch.testing.assert_close(results, [step(reference, inputs) for _ in range(4)][-1])
    torch.testing.assert_close(ours.state_dict(), reference.state_dict())


def test_each_replay_draws_another_mask():
    net, x = module("x = Input {200}; y = Dropout (x)", "triton", dropout_rate=0.5), torch.ones(1, 200, device=DEVICE)
    y, replay = callers_graph(lambda: net(x))
    masks = [replay() or y.clone() for _ in range(2)]
    assert not masks[0].equal(masks[1]) and masks[0].unique().tolist() == [0, 2]


@asserts_on_the_device
@pytest.mark.parametrize("kind", ["sparse=true", ""], ids=["one-hot", "computed"])
def test_a_replay_checks_its_indices(kind):
    look_up = "i = Input {3, sparse=true}; y = E * i" if kind else "i = Input {1}; y = GatherPacked (i, E)"
    net, indices = module("E = ParameterTensor {(2:3)}; " + look_up, "triton"), torch.tensor([0, 1])
    with torch.no_grad():
        y, replay = callers_graph(lambda: net(indices))
    indices[0] = 2
    replay()
    assert y.view(2, 2).equal(net.E[[2, 1]])
    indices[0] = 3
    with pytest.raises(RuntimeError, match="has an index outside 0 to 2" if kind else "out of range"):
        replay()


@pytest.mark.parametrize("y", ["BS.Sequences.Gather (x > 0, x)", "ReduceSum (Where (x), axis='sequence')"])
def test_a_call_that_must_wait_is_refused(y):
    net, x = module(f"x = Input {{1}}; y = {y}", "triton"), packed([1, 0, 2])
    with pytest.raises(brainc.Error, match=r"cannot be captured.*`Where`"):
        callers_graph(lambda: net(x))


def test_the_gradient_of_forward_backward_is_refused():
    net = module("x = Input {2}; z = Input {2}; y = ForwardBackward (LabelsToGraph (x), z, 1)", "triton")
    marks, scores = torch.tensor([[2.0, 0]], device=DEVICE), torch.zeros(1, 2, device=DEVICE, requires_grad=True)
    with pytest.raises(brainc.Error, match=r"(?s)cannot be captured.*`ForwardBackward`.*give them to `CTC`"):
        callers_graph(lambda: net(x=brainc.Packed(marks, [1]), z=brainc.Packed(scores, [1])))


def test_a_stream_is_refused():
    stream, x = module("x = Input {1}; y = x + PastValue (1, y)", "triton").stream(), packed([1, 2])
    with pytest.raises(brainc.Error, match="a stream cannot be captured"):
        callers_graph(lambda: stream(x))
