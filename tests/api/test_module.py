"""`brainc.compile` as a citizen of torch: autograd, optimisers, state and copies."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from support import DEVICE, as_lists, module, packed
from torch.testing import assert_close

import brainc

NET = """
x = Input {3}
model = { layers[i:0..1] = { W = ParameterTensor {(3:3), init='heNormal'} } }
frozen = ParameterTensor {3, init='heNormal', learningRateMultiplier=0}
h = Tanh (model.layers[0].W * x + frozen)
y = model.layers[1].W * h
outputNodes = (y)
"""
FIRST, SECOND = "model.layers[0].W", "model.layers[1].W"


def samples(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def reference(state, x):
    return torch.tanh(x @ state[FIRST] + state["frozen"]) @ state[SECOND]


def test_values_and_gradients_are_torchs(backend):
    net, x, dy = module(NET, backend), samples(5, 3).requires_grad_(), samples(5, 3, seed=1)
    got, want = net(x=x)["y"], reference(net.state_dict(keep_vars=True), x)
    assert isinstance(net, torch.nn.Module) and isinstance(net, brainc.Module)
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(y, [x, *net.parameters()], dy) for y in (got, want)))


def test_finite_differences(backend):
    text = "x = Input {2}; y = Softmax (x - ReduceMean (x, axis='sequence'))"
    net = module(text, backend, precision="double")
    x = samples(4, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: net(x=brainc.Packed(x, [3, 1]))["y"].values, x, fast_mode=True)


@pytest.mark.parametrize("used", [["a"], ["b"], ["same"], ["a", "b", "same"]], ids="+".join)
def test_only_the_outputs_that_are_used_give_gradients(backend, used):
    text = "x = Input {1}; p = ParameterTensor {1, initValue=3}; a = x .* x; b = p .* x; same = a; best = Argmax (x)"
    net, x = module(text, backend, outputs=["a", "b", "same", "best"]), samples(4, 1).requires_grad_()
    results = net(x=x)
    assert list(results) == ["a", "b", "same", "best"] and not results["best"].requires_grad
    sum(results[name].sum() for name in used).backward()
    assert_close(x.grad, sum({"a": 2 * x, "same": 2 * x, "b": torch.full_like(x, 3)}[name] for name in used))
    assert_close(net.p.grad, x.sum(0) if "b" in used else None)


def test_calls_may_overlap_and_gradients_accumulate(backend):
    net = module("x = Input {1}; y = Exp (ReduceSum (x, axis='sequence'))", backend)
    x = samples(3, 1).requires_grad_()
    first, second = (net(x=brainc.Packed(x, lengths))["y"].sum() for lengths in ([3], [1, 1, 1]))
    first.backward(retain_graph=True)
    (first + second).backward()
    assert_close(x.grad, 2 * x.sum().exp() + x.exp())


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.AdamW])
def test_training_follows_the_same_steps_as_torch(backend, optimiser):
    net = module(NET, backend)
    state = {
        name: x.detach().clone().requires_grad_(x.requires_grad) for name, x in net.state_dict(keep_vars=True).items()
    }
    ours, theirs = optimiser(net.parameters(), lr=0.1), optimiser([state[FIRST], state[SECOND]], lr=0.1)
    for step in range(3):
        x = samples(4 + step, 3, seed=step)
        for y, each in ((net(x=x)["y"], ours), (reference(state, x), theirs)):
            each.zero_grad()
            y.square().mean().backward()
            each.step()
    assert_close(net.state_dict(), state)


def test_parameters_can_be_frozen_and_replaced(backend):
    net, x = module(NET, backend), samples(2, 3)
    net(x=x)["y"].sum().backward()
    net.zero_grad()
    net.get_parameter(FIRST).requires_grad_(False)
    net(x=x)["y"].sum().backward()
    assert [p.grad is not None for p in net.parameters()] == [False, True]
    state = {name: value + 1 for name, value in net.state_dict().items()}
    assert_close(torch.func.functional_call(net, state, (), {"x": x})["y"], reference(state, x))


def test_state_is_kept_by_node_name(backend, tmp_path):
    net, x = module(NET, backend), samples(2, 3)
    assert set(net.state_dict()) == {FIRST, SECOND, "frozen"}
    assert [name for name, _ in net.named_parameters()] == [FIRST, SECOND]
    state = {name: value + 1 for name, value in net.state_dict().items()}
    net.load_state_dict(state)
    assert_close(net(x=x)["y"], reference(state, x))
    np.savez(tmp_path / "state.npz", **{name: value.cpu() for name, value in state.items()})
    assert_close(module(NET, backend, params=tmp_path / "state.npz").state_dict(), state)


@pytest.mark.parametrize("name", ["training", "type", "forward", "to", "train"])
def test_nodes_may_have_the_names_of_a_modules_attributes(backend, name):
    net = module(f"x = Input {{1}}; {name} = ParameterTensor {{1, initValue=2}}; y = {name} .* x", backend)
    net.load_state_dict({name: torch.tensor([3.0])})
    assert as_lists(net.double().eval()(x=[[2.0]])["y"]) == [6]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_to_changes_the_precision(backend, dtype):
    net, x = module(NET, backend), samples(4, 3)
    net(x=x)
    y = net.to(DEVICE, dtype)(x=x.to(dtype))["y"]
    want = reference({name: value.double() for name, value in net.state_dict().items()}, x.to(dtype).double())
    assert y.dtype == dtype
    assert_close(y.double(), want, rtol=0, atol=8 * torch.finfo(dtype).eps)
    y.sum().backward()
    assert {p.grad.dtype for p in net.parameters()} == {dtype}


def test_a_network_without_parameters_follows_to_as_well(backend):
    net = module("x = Input {1}; y = x + 1e-10", backend).double()
    assert as_lists(net(x=[[1]])["y"]) == [1 + 1e-10]


def saved_and_loaded(net):
    torch.save(net, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net)), saved_and_loaded])
def test_copies_are_independent(backend, duplicate):
    text = NET + "z = ReduceSum (BS.Sequences.Gather (ReduceSum (x) > 0, y), axis='sequence') + BS.Sequences.Last (y)"
    net, x = module(text, backend, outputs="z"), brainc.Packed(samples(5, 3), [3, 2])
    before = net(x=x)["z"]
    twin = duplicate(net)
    assert_close(twin(x=x)["z"], before)
    with torch.no_grad():
        twin.get_parameter(SECOND).zero_()
    assert not twin(x=x)["z"].any()
    assert_close(net(x=x)["z"], before)


def test_a_deep_network_can_be_copied():
    text = "x = Input {1}; h[i:0..2000] = if i == 0 then x else h[i - 1] + 1; y = h[2000]"
    twin = pickle.loads(pickle.dumps(copy.deepcopy(module(text, "torch"))))
    assert as_lists(twin(x=[[1.0]])["y"]) == [2001]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_can_follow_inference(backend, mode):
    text = "x = Input {1}; p = ParameterTensor {1, initValue=0}; y = ReduceMax (x .* Exp (p), axis='sequence')"
    net = module(text, backend)
    with mode():
        y = net(x=packed([1, 2], [7, 3, 5, 4, 6]))["y"]
    assert as_lists(y) == [2, 7] and not y.requires_grad
    net(x=packed([1, 2], [7, 3, 5, 4, 6]))["y"].sum().backward()
    assert net.p.grad.item() == 9


def test_a_module_can_be_made_in_inference_mode(backend):
    with torch.inference_mode():
        net, x = module(NET, backend), samples(2, 3)
        assert_close(net(x=x)["y"], reference(net.state_dict(), x))


@pytest.mark.parametrize(
    "y", ["Pass (x)", "NewReshape (x, (1:2))", "p", "Exp (p)", "x + 1", "ConstantTensor (1, 2)", "x .* 1"]
)
@pytest.mark.parametrize("gradients", [False, True])
def test_changing_a_result_in_place_changes_nothing_else(backend, y, gradients):
    text = f"x = Input {{2}}; p = ParameterTensor {{2}}; y = {y}; twin = Pass ({y})"
    net, x = module(text, backend, outputs=["y", "twin"]), samples(3, 2).requires_grad_(gradients)
    with torch.set_grad_enabled(gradients):
        results = net(x=x)
        want = results["y"].detach().clone()
        results["y"].add_(1)
        assert_close(results["y"], want + 1)
        assert_close(results["twin"], want)
        assert_close(net(x=x)["y"], want)
    assert_close(x, samples(3, 2))


def test_gradients_pass_through_a_change_in_place(backend):
    net, x = module("x = Input {2}; y = 3 * x", backend), samples(4, 2).requires_grad_()
    net(x=x)["y"].relu_().sum().backward()
    assert_close(x.grad, 3.0 * (x > 0))


def test_overwriting_what_the_backward_pass_needs_is_noticed(backend):
    x = samples(4, 2).requires_grad_() * 1
    y = module("x = Input {2}; y = Sin (x)", backend)(x=x)["y"]
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_values_of_parameters_are_recomputed_only_when_those_change(monkeypatch):
    pytest.importorskip("triton")
    from brainc.runtime.plans.steps import KernelStep

    launched, run = [], KernelStep.run
    monkeypatch.setattr(KernelStep, "run", lambda self, state: (launched.append(self.step.cached), run(self, state)))
    net = module("x = Input {64}; p = ParameterTensor {64}; y = x .* Softmax (p)", "triton", cuda_graphs=False)
    x = samples(3, 64)

    def recomputes():
        launched.clear()
        assert_close(net(x=x)["y"], x * net.p.softmax(0))
        return any(launched)

    with torch.no_grad():
        assert [recomputes(), recomputes()] == [True, False]
        net.p.add_(samples(64))
        assert [recomputes(), recomputes()] == [True, False]
        net.load_state_dict({"p": samples(64, seed=1)})
        assert recomputes()
        net.p = torch.nn.Parameter(samples(64, seed=2))
        assert recomputes()
        net.p.data.mul_(2)  # torch does not count this change
        net.eval()
        assert [recomputes(), recomputes()] == [True, False]


EMBEDDING = (
    "w = SparseInput {50}; E = ParameterTensor {(4:50), init='heNormal'}; y = ReduceSum (E * w, axis='sequence')"
)


def test_sparse_gradients_work_with_sparse_adam(backend):
    net = module(EMBEDDING, backend, sparse_gradients=True)
    table = torch.nn.Embedding.from_pretrained(net.E.detach().clone(), freeze=False, sparse=True)
    words = torch.tensor([3, 49, 3, 0], device=DEVICE)
    for y, owner in (
        (net(w=brainc.Packed(words, [3, 1]))["y"], net),
        (torch.stack([part.sum(0) for part in table(words).split([3, 1])]), table),
    ):
        y.square().sum().backward()
        torch.optim.SparseAdam(owner.parameters(), lr=0.1).step()
    assert net.E.grad.is_sparse
    assert_close(net.E.grad.to_dense(), table.weight.grad.to_dense())
    assert_close(net.E, table.weight)


def test_deterministic_mode_scatters_without_atomic_adds(backend, monkeypatch):
    from brainc.runtime.backends import Backend

    kernels, launcher = [], Backend.launcher
    monkeypatch.setattr(Backend, "launcher", lambda self, k: (kernels.append(k.function), launcher(self, k))[1])
    net, words = module(EMBEDDING, backend), brainc.Packed(torch.tensor([3, 49, 3, 0], device=DEVICE), [3, 1])
    want = torch.bincount(words.values, minlength=50)[:, None].expand(50, 4).float()
    try:
        for deterministic in (False, True):
            torch.use_deterministic_algorithms(deterministic)
            kernels.clear()
            assert_close(torch.autograd.grad(net(w=words)["y"].sum(), net.E)[0], want)
            assert any("atomic_add(grad" in text for text in kernels) == (backend == "triton" and not deterministic)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_network_is_text_or_a_path(tmp_path):
    (path := tmp_path / "size=3.bs").write_text(NET)
    for source in (NET, path, str(path)):
        assert "x -> y" in repr(brainc.compile(source))


def test_an_input_with_two_names_takes_either():
    net = brainc.compile("x = Input {1}; z = x; y = -z", outputs="y")
    assert net(x=[1])["y"] == net(z=[1])["y"] == -1


def test_the_networks_warnings_are_pythons():
    with pytest.warns(UserWarning, match="<text>:1") as caught:
        brainc.compile("x = Input {1}; y = BS.Sequences.Gather (x, x) + x", outputs="y")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.bs", {}, "missing.bs"),
        ("y = Sigmod (Input {1})", {}, "did you mean `Sigmoid`"),
        ("y = Input {1}", {}, "names no outputs"),
        (NET, {"outputs": ["froze"]}, "did you mean `frozen`"),
        (NET, {"backend": "cuda"}, "no backend `cuda`"),
        (NET, {"precision": torch.float16}, "choose one of .*half"),
        (NET, {"params": "missing.npz"}, "missing.npz"),
        (NET, {"device": "gpu"}, "gpu"),
        (None, {}, "cannot read"),
    ],
)
def test_refusals_when_compiling(source, options, message):
    with pytest.raises(brainc.Error, match=message):
        brainc.compile(source, **options)


def test_refusals_when_calling(backend):
    net, x = module(NET + "idle = Input {1}", backend), samples(2, 3)
    assert_close(net(x=x, idle=None), net(x=x))
    with pytest.raises(brainc.Error, match="no value was given for the input `x`"):
        net()
    with pytest.raises(brainc.Error, match="no input `X`"):
        net(X=x)
    with pytest.raises(brainc.Error, match="by name"):
        net(x, x)
    with pytest.raises(brainc.Error, match="sparse gradients need float or double"):
        module(EMBEDDING, backend, precision="half", sparse_gradients=True)(w=[1])
    net.frozen = torch.zeros(3, device="meta")
    with pytest.raises(brainc.Error, match="`frozen` is not on"):
        net(x=x)
    net.frozen = torch.zeros(2, device=DEVICE)
    with pytest.raises(brainc.Error, match="`frozen` has the shape"):
        net(x=x)


def test_printing_a_module_shows_its_parameters():
    net = module("x = Input {3}; y = LinearLayer {2} (x)", "torch")
    assert str(net) == "Module(\n  x -> y\n  y.W: (3, 2)\n  y.b: (2,)\n)"
