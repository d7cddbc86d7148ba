"""The masks of `Dropout`."""

import pytest
import torch
from support import DEVICE, assert_back_ends_agree, module, random_inputs, values_and_gradients

import brainc


def masks(backend, seed, rate=0.25, shape=(300, 200)):
    text = f"x = Input {{{shape[1]}}}; y = Dropout (x); z = Dropout (x)"
    net, x = module(text, backend, outputs=["y", "z"], dropout_rate=rate), torch.ones(shape, device=DEVICE)
    torch.manual_seed(seed)
    y, z = net(x=x.requires_grad_()).values()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert torch.equal(net.eval()(x=x)["y"], x)
    return y.detach(), z.detach()


def test_dropout_is_independent_between_steps_nodes_samples_and_elements():
    (y, other_node), (other_step, _) = masks("torch", 0), masks("torch", 1)
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    dropped = (y == 0).double()
    assert dropped.mean().item() == pytest.approx(0.25, abs=0.006)
    for other in (other_node, other_step, y.roll(1, 0), y.roll(1, 1), y.roll((1, 1), (0, 1))):
        assert (dropped * (other == 0)).mean().item() == pytest.approx(1 / 16, abs=0.004)
    for dim in (0, 1):  # sums along either axis vary as those of independent draws do
        assert dropped.sum(dim).var().item() == pytest.approx(y.shape[dim] * 3 / 16, rel=0.3)
    square = (signs := 1 - 2 * (masks("torch", 2, 0.5)[0] == 0).double()) * signs.roll(1, 0)
    assert abs((square * square.roll(1, 1)).mean().item()) < 0.02


def test_both_back_ends_drop_the_same_values():
    pytest.importorskip("triton")
    torch.testing.assert_close(masks("triton", 3, shape=(7, 33)), masks("torch", 3, shape=(7, 33)))


def test_dropout_in_a_recurrence_has_a_new_mask_at_each_step(backend):
    text = "x = Input {40}; y = Dropout (x + PastValue (40, y, defaultHiddenActivation=0))"
    net, x = module(text, backend, dropout_rate=0.5), torch.ones(3, 40, device=DEVICE)
    torch.manual_seed(0)
    y = net(x=brainc.Packed(x, [3]))["y"].values
    assert y[2].unique().tolist() == [0, 2, 6, 14]


def test_dropout_at_no_rate_changes_nothing():
    text = "x = Input {50, sparse=true}; W = ParameterTensor {(3:0)}; y = W * Dropout (x)"
    dropping, plain = module(text, "torch"), module(text.replace("Dropout (x)", "x"), "torch")
    inputs = random_inputs(plain, [2, 3])
    torch.testing.assert_close(values_and_gradients(dropping.train(), inputs), values_and_gradients(plain, inputs))
    assert_back_ends_agree(text, [2, 3])


RATES = "x = Input {4000}; y = Splice ((Dropout (x, rate=0.5) : DropoutLayer {rate=0} (x) : Dropout (x)), axis=2)"


@pytest.mark.parametrize("default", [0, 0.2])
def test_a_dropout_with_a_rate_ignores_the_networks(default, backend):
    net, x = module(RATES, backend, dropout_rate=default), torch.ones(1, 4000, device=DEVICE)
    y = net(x=x)["y"][0]
    assert (y == 0).float().mean(1).tolist() == pytest.approx([0.5, 0, default], abs=0.04)
    assert y.amax(1).tolist() == pytest.approx([2, 1, 1 / (1 - default)])
    assert not torch.equal(net(x=x)["y"][0], y) and net.eval()(x=x)["y"].eq(1).all()


def test_a_rate_in_an_exported_program():
    x = torch.ones(1, 4000, device=DEVICE)
    y = torch.export.export(module(RATES, "auto"), (), {"x": x}).module()(x=x)["y"][0]
    assert (y == 0).float().mean(1).tolist() == pytest.approx([0.5, 0, 0], abs=0.04)


def test_a_member_called_rate_does_not_reach_a_users_own_dropout_node():
    text = "rate = 0.5; x = Input {100}; y = new ComputationNode { operation = 'Dropout'; inputs = x }"
    assert module(text, "torch")(x=torch.ones(1, 100, device=DEVICE))["y"].eq(1).all()
