"""A module works with torch's other tools, on the back end that `auto` picks for the CPU."""

import copy
import gc
import multiprocessing
import os
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import brainc
from brainc.runtime.eager.program import TorchProgram

pytestmark = pytest.mark.filterwarnings("ignore:.*has no lengths")

DENSE = "DenseLayer {2, activation=Tanh} (DenseLayer {4, activation=Sigmoid} (x))"
SOFTMAX = "Softmax (DenseLayer {2} (x))"
LSTM = "RecurrentLSTMLayer {2} (x)"
X, OTHER = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))


class Net(torch.nn.Module):
    """A tensor in and a tensor out, as most of the tools want it."""

    def __init__(self, expression, **options):
        super().__init__()
        self.inner = brainc.compile(f"x = Input {{3}}; y = {expression}", outputs="y", **options)

    def forward(self, x):
        return self.inner(x=x)["y"]


def pair(expression):
    return Net(expression), Net(expression, backend="torch")


@pytest.fixture
def only_kernels(monkeypatch):
    """Once this has been called, the torch back end must not run."""
    return lambda: monkeypatch.delattr(TorchProgram, "__call__")


def gradients(net, loss):
    return torch.autograd.grad(loss, list(net.parameters()))


def test_tensors_without_memory_give_the_shape():
    from torch._subclasses import FakeTensorMode

    net = Net(SOFTMAX)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert net(mode.from_tensor(X)).shape == (5, 2)
    assert_close(net(X).sum(1), torch.ones(5))
    assert net.to("meta")(X.to("meta")).shape == (5, 2)


@pytest.mark.parametrize("way", ["native", "torch", "transformed"])
def test_autocast_chooses_the_precision(way):
    text = "x = Input {(6:6:2)}; y = DenseLayer {2} (ConvolutionalLayer {3, (3:3), activation=Tanh} (x))"
    net, x = brainc.compile(text, outputs="y", backend=way.replace("transformed", "auto")), torch.randn(2, 2, 6, 6)
    y = net(x)
    with torch.autocast("cpu"):
        under = torch.vmap(net)(x[None])[0] if way == "transformed" else net(x)
    assert under.dtype == torch.bfloat16
    assert_close((under.float(), gradients(net, under.sum())), (y, gradients(net, y.sum())), rtol=0.02, atol=0.02)


def test_autocast_runs_a_recurrence_and_leaves_double_alone():
    net = Net(LSTM).inner
    (y,) = net([X])
    with torch.autocast("cpu", torch.float16):
        assert_close(net([X]), [y.half()])
        assert_close(net.double()([X]), [y.double()], rtol=0, atol=1e-6)


REPLACEMENTS = {
    "weight_norm": parametrizations.weight_norm,
    "orthogonal": parametrizations.orthogonal,
    "pruning": partial(prune.l1_unstructured, amount=0.5),
    "the older weight_norm": torch.nn.utils.weight_norm,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", REPLACEMENTS)
@pytest.mark.parametrize(("home", "streaming"), [("", False), ("", True), ("layer", False)])
def test_training_reaches_what_replaces_a_parameter(name, home, streaming):
    weights = "W = ParameterTensor {(3:3), init='heNormal'}"
    definition = f"layer = {{{weights}}}; y = layer.W * x" if home else f"{weights}; y = W * x"
    net, linear = brainc.compile(f"x = Input {{3}}; {definition}", outputs="y"), torch.nn.Linear(3, 3, bias=False)
    linear.weight.data.copy_(net.get_submodule(home).W)
    REPLACEMENTS[name](net.get_submodule(home), "W"), REPLACEMENTS[name](linear, "weight")
    for module, call in ((net, net.stream() if streaming else net), (linear, lambda x: x @ linear(torch.eye(3)).T)):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (call(X) - OTHER).square().mean().backward()
            optimizer.step()
    assert_close(list(net.parameters()), list(linear.parameters()))


def _train_one_share(rank, folder, net):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    if rank:
        net.reset_parameters()  # the first rank's values must reach the other
    shared, optimizer = torch.nn.parallel.DistributedDataParallel(net), torch.optim.SGD(net.parameters(), lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        shared([(X, OTHER)[rank]])[0].square().sum().backward()
        optimizer.step()
    torch.save(net.state_dict(), folder / f"{rank}.pt")
    del shared, optimizer  # if torch's reducer outlives the group, its destructor can deadlock with gloo's threads
    gc.collect()
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="autograd must survive a fork")
def test_two_processes_train_as_one(tmp_path):
    net = Net(LSTM).inner
    start, optimizer = copy.deepcopy(net.state_dict()), torch.optim.SGD(net.parameters(), lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        torch.cat(net([X, OTHER])).square().sum().backward()
        optimizer.step()
    expected = copy.deepcopy(net.state_dict())
    net.load_state_dict(start)
    torch.multiprocessing.start_processes(_train_one_share, (tmp_path, net), 2, start_method="fork")
    assert_close([torch.load(tmp_path / f"{rank}.pt") for rank in range(2)], [expected] * 2)


@pytest.mark.parametrize("expression", [DENSE, "x .* Softmax (ParameterTensor {3})", LSTM])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_weights_may_change_through_data(expression, mode):
    net, reference = pair(expression)
    with mode():
        before = net(X)
    for parameter in (*net.parameters(), *reference.parameters()):
        parameter.data.mul_(2)
    with mode():
        assert_close(net(X), reference(X))
        assert not net(X).allclose(before)


@pytest.mark.parametrize("expression", [SOFTMAX, DENSE, LSTM])
@pytest.mark.parametrize("saving", [torch.enable_grad, torch.autograd.graph.save_on_cpu])
def test_a_result_may_be_changed_in_place_before_the_backward_pass(expression, saving, only_kernels):
    net, reference = pair(expression)
    expected = gradients(reference, (reference(X) * OTHER[:, :2]).sum())
    only_kernels()
    with saving():
        y = net(X)
    y *= OTHER[:, :2]
    assert_close(gradients(net, y.sum()), expected)


def test_an_input_that_the_gradient_reads_may_not_be_changed():
    net, x = Net(DENSE), X.clone()
    y = net(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_backward_pass_frees_the_graph():
    net, x = Net(DENSE), X.clone()
    loss, held = net(x).sum(), weakref.ref(x)
    del x
    loss.backward()
    assert held() is None
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_checkpoint_frees_what_is_inside_it():
    net, held = Net(DENSE), []

    def block(x):
        inside = x * 2
        held.append(weakref.ref(inside))
        return net(inside)

    y = checkpoint(block, X, use_reentrant=False)
    gc.collect()
    assert held[0]() is None
    assert_close(gradients(net, y.sum()), gradients(net, net(X * 2).sum()))


def test_other_parameters_can_be_passed_for_one_call(only_kernels):
    only_kernels()
    net = Net(DENSE)
    zeros = {name: torch.zeros_like(x) for name, x in net.named_parameters()}
    assert not torch.func.functional_call(net, zeros, X).any() and net(X).all()


def test_threads_can_share_a_module():
    net = Net(LSTM).inner
    batches = [brainc.Packed(torch.randn(50 + i, 3), [i, 50]) for i in range(40)]

    def work(x):
        y = net(x=x)["y"].values
        return y, gradients(net, y.sum())

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(work, batches)), list(map(work, batches)), rtol=0, atol=0)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_loaders_workers_can_run_built_kernels_and_build_others():
    built, fresh = Net(DENSE), Net(SOFTMAX)

    @torch.no_grad()
    def collate(rows):
        return built(torch.stack(rows)), fresh(torch.stack(rows))

    with torch.no_grad():
        built(X)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (found,) = torch.utils.data.DataLoader(list(X), 5, collate_fn=collate, **options)
    assert_close(tuple(found), collate(list(X)))


def test_a_large_result_is_an_ordinary_tensor():
    net, x = brainc.compile("x = Input {1000}; y = -x", outputs="y"), torch.randn(100, 1000)
    shared, saved, kept = (net(x=x)["y"] for _ in range(3))
    shared.share_memory_()
    copies = [shared, pickle.loads(pickle.dumps(saved)), copy.deepcopy(saved), torch.from_numpy(kept.numpy())]
    del saved, kept
    net(x=x * 2)
    assert all(y.equal(-x) for y in copies)


def test_torchs_defaults_do_not_reach_into_a_call():
    net = Net(LSTM)
    expected = net(X)
    with torch.device("meta"):
        y = net(X)
        assert y.equal(expected) and all(dx.is_cpu for dx in gradients(net, y.sum()))


def test_tensors_whose_memory_is_not_their_values(backend):
    """The gradient of `sgn` has no memory, that of a sparse lookup is sparse, and a conjugate only notes its sign."""
    net = brainc.compile("x = Input {1}; y = 2 .* x", outputs="y", backend=backend, device="cpu")
    x = torch.ones(3, 1, requires_grad=True)
    assert torch.autograd.grad(net(x=x)["y"].sgn().sum(), x)[0].clone().tolist() == [[0], [0], [0]]
    picked = torch.nn.functional.embedding(torch.tensor([1]), net(x=x)["y"], sparse=True)
    assert torch.autograd.grad(picked.square().sum(), x)[0].to_dense().tolist() == [[0], [8], [0]]
    assert net(x=torch.tensor([[3j]]).conj().imag)["y"].tolist() == [[-6]]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("change", [torch.Tensor.double, torch.Tensor.half, lambda weights: weights[:1]])
def test_a_parameter_may_not_be_converted_before_the_backward_pass(change, create_graph):
    net, x = Net("LinearLayer {2} (x)"), X.clone().requires_grad_()
    y = net(x)
    net.inner.y.W.data = change(net.inner.y.W.data)
    with pytest.raises(brainc.Error, match=r"`y\.W` has changed its type, shape or device"):
        torch.autograd.grad(y.sum(), x, create_graph=create_graph)


def test_a_parameter_whose_storage_was_freed_is_refused():
    net = Net("LinearLayer {2} (x)")
    net(X)
    net.inner.y.W.untyped_storage().resize_(0)
    with pytest.raises(brainc.Error, match="has no memory"):
        net(X)


def test_running_statistics_are_updated_in_the_tensors_that_a_caller_holds():
    net = Net("BatchNormalizationLayer {} (x)")
    buffers = {name: x.clone() for name, x in net.named_buffers()}
    torch.func.functional_call(net, buffers, X)
    assert_close(buffers["inner.y.runMean"].flatten(), X.mean(0))
    state = net.state_dict()
    net(OTHER)
    assert_close(state["inner.y.runMean"].flatten(), OTHER.mean(0))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_step_of_training_leaves_an_earlier_calls_gradient_alone(backend):
    net, x = Net("BatchNormalizationLayer {} (x)", backend=backend), X.clone().requires_grad_()
    net(X)
    (expected,) = torch.autograd.grad(net.eval()(x).square().sum(), x)
    y = net(x)
    net.train()(OTHER * 5)
    assert_close(torch.autograd.grad(y.square().sum(), x)[0], expected)


def test_a_module_made_without_memory_takes_the_tensors_that_are_assigned():
    net = Net(DENSE)
    with torch.device("meta"):
        empty = Net(DENSE)
    empty.load_state_dict(net.state_dict(), assign=True)
    assert_close(empty(X), net(X))


def test_a_replica_for_data_parallel_reads_its_own_parameters():
    net = brainc.compile("x = Input {3}; W = ParameterTensor {(2:3), init='uniform'}; y = W * x", outputs="y")
    y, replica = net(X), net._replicate_for_data_parallel()
    replica.W = net.W * 2
    assert_close(replica(X), y * 2)
    assert_close(net(X), y)


@pytest.mark.parametrize("row", [-1, 10**9])
def test_a_sparse_entry_outside_the_samples_is_refused(row):
    net = brainc.compile("w = SparseInput {9}; y = EmbeddingLayer {3} (w)", outputs="y")
    with pytest.raises(brainc.Error, match="has entries outside its 2 samples"):
        net(torch.sparse_coo_tensor([[0, row], [1, 1]], [1.0, 1.0], (2, 9), check_invariants=False))
