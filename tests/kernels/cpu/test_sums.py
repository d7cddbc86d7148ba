"""Products of every tile's shape, and sums that are long enough to lose their digits."""

import pytest
import torch
from native import forms, launches, native

import brainc


def whole_numbers(*shape):
    """Their products and sums are exact, in any order."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(shape[0])).float()


@pytest.mark.parametrize(
    ("depth", "columns", "precision"), [(1, 3, "float"), (13, 17, "double"), (37, 131, "float"), (3, 70, "half")]
)
def test_products_and_their_gradients_with_any_number_of_rows(depth, columns, precision):
    text = f"x = Input {{{depth}}}; W = ParameterTensor {{({columns}:{depth})}}; y = W * x"
    net, weights = native(text, precision=precision), whole_numbers(depth, columns)
    net.load_state_dict({"W": weights})
    for rows in (*range(15), 47, 48, 49, 50, 101, 1025, 2500):
        x, dy = (whole_numbers(rows, size).to(net.W.dtype) for size in (depth, columns))
        with launches() as launched:
            y = net(x=x.requires_grad_())["y"]
            found = y, *torch.autograd.grad(y, (x, net.W), dy)
        exact = x.float() @ weights, dy.float() @ weights.T, x.float().T @ dy.float()
        torch.testing.assert_close(found, [want.to(y.dtype) for want in exact], rtol=0, atol=0)
        assert "library" not in forms(launched)


def test_a_loops_product_as_its_sequences_end():
    text = "x = Input {67}; H = ParameterTensor {(67:67)}; y = x + H * PastValue (67, y, defaultHiddenActivation=0)"
    net, lengths = native(text), [*range(1, 9), *[2] * 45]
    net.load_state_dict({"H": torch.eye(67).roll(5, 1)})
    x = whole_numbers(sum(lengths), 67)
    want = x.clone()
    for sequence in want.split(lengths):
        for time in range(1, len(sequence)):
            sequence[time] += sequence[time - 1].roll(5)
    with torch.no_grad():
        assert torch.equal(net(x=brainc.Packed(x, lengths))["y"].values, want)


TERMS = 2**24 + 2**20 + 3  # a float's running sum of ones stops at 2^24


def test_a_weights_gradient_over_many_rows_keeps_its_digits():
    net, rows = native("x = Input {2}; W = ParameterTensor {(3:2)}; y = W * x"), 100_003
    net(x=torch.full((rows, 2), 1.1))["y"].backward(torch.ones(rows, 3))
    torch.testing.assert_close(net.W.grad, torch.full((2, 3), 1.1 * rows), rtol=2e-5, atol=0)


@pytest.mark.parametrize(
    ("axis", "rows", "size"),
    [("None", 1, TERMS), ("'batch'", TERMS, 1), ("'sequence'", TERMS, 1), ("'sequence'", 5000, 3), ("2", 1, "8:70000")],
)
def test_long_sums_keep_their_digits(axis, rows, size):
    text = f"x = Input {{({size})}}; y = ReduceSum (x, axis={axis}); z = ReduceLogSum (x, axis={axis})"
    shape = [int(n) for n in reversed(str(size).split(":"))]
    x = torch.full((rows, *shape), 1.1)
    with torch.no_grad():
        found = native(text, outputs=["y", "z"])(x=brainc.Packed(x, [rows]))
    y, z = (found[name].values if isinstance(found[name], brainc.Packed) else found[name] for name in "yz")
    terms = torch.tensor(x.numel() / y.numel())
    torch.testing.assert_close(y, (terms * 1.1).expand_as(y), rtol=2e-5, atol=0)
    torch.testing.assert_close(z, (terms.log() + 1.1).expand_as(z), rtol=0, atol=2e-5)
