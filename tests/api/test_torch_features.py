"""A module works with torch's other tools, on the back end that `auto` picks for the CPU."""

import copy
import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import brainc
from brainc.runtime.eager.program import TorchProgram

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


def tangent(net):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(net(forward_ad.make_dual(X, OTHER))).tangent


def recorded(net):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(net)(X)(OTHER)


TRANSFORMS = {
    "grad": lambda net: torch.func.grad(lambda x: net(x).sum())(X),
    "vmap": lambda net: torch.vmap(net)(torch.stack([X, OTHER])),
    "jvp": lambda net: torch.func.jvp(net, (X,), (OTHER,)),
    "dual": tangent,
    "jacobian": lambda net: torch.autograd.functional.jacobian(net, X, vectorize=True),
    "hessian": lambda net: torch.autograd.functional.hessian(lambda x: net(x).sum(), X, vectorize=True),
    "trace": lambda net: torch.jit.trace(net, X)(OTHER),
    "make_fx": recorded,
    "export": lambda net: torch.export.export(net, (X,)).module()(OTHER),
}


def by_hand(net):
    weights = {x.shape: x for x in net.parameters()}
    return lambda x: ((x @ weights[3, 4] + weights[4,]).sigmoid() @ weights[4, 2] + weights[2,]).tanh()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_call_can_be_traced_and_transformed(name, only_kernels):
    net = Net(DENSE)
    plain = by_hand(net)
    assert_close(TRANSFORMS[name](net), plain(OTHER) if name in ("trace", "export") else TRANSFORMS[name](plain))
    only_kernels()
    assert_close(net(X), plain(X))


@pytest.mark.parametrize("name", ["vmap", "dual", "jacobian"])
def test_a_back_end_that_was_asked_for_is_never_replaced(name):
    with pytest.raises(brainc.Error, match="cannot follow the native back end"):
        TRANSFORMS[name](Net(DENSE, backend="native"))


def test_tensors_without_memory_give_the_shape():
    from torch._subclasses import FakeTensorMode

    net = Net(SOFTMAX)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert net(mode.from_tensor(X)).shape == (5, 2)
    assert_close(net(X).sum(1), torch.ones(5))
    assert net.to("meta")(X.to("meta")).shape == (5, 2)


def test_torch_compile_calls_the_kernels(only_kernels):
    net, reference = pair(LSTM)
    expected = gradients(reference, reference(X).sum())
    only_kernels()
    assert_close(gradients(net, torch.compile(net, backend="eager")(X).sum()), expected)


def test_autocast_leaves_the_networks_precision_alone(only_kernels):
    only_kernels()
    text = "x = Input {(6:6:2)}; y = DenseLayer {2} (ConvolutionalLayer {3, (3:3), activation=Tanh} (x))"
    net, x = brainc.compile(text, outputs="y"), torch.randn(2, 2, 6, 6)
    y = net(x=x)["y"]
    with torch.autocast("cpu"):
        under = net(x=x)["y"]
        assert_close((under, gradients(net, under.sum())), (y, gradients(net, y.sum())), rtol=0, atol=0)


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
