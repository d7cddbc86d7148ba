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
