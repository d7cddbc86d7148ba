"""Compares a network with a function in torch, by value and by gradient, in double precision."""

import torch
from support import DEVICE, module, samples_of

import brainc


def listed(values):
    """Values in array order as a BrainScript array."""
    return "(" + ":".join(str(value).lower() for value in reversed(values)) + ")"


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(DEVICE)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64, device=DEVICE)


def assert_computes(expression, reference, backend="torch", *, inputs, params=None, lengths=None):
    """`reference` takes the inputs and parameters by name."""
    params = params or {}
    text = "".join(f"{name} = Input {{{listed(x.shape[1:])}}}\n" for name, x in inputs.items())
    text += "".join(f"{name} = ParameterTensor {{{listed(x.shape)}}}\n" for name, x in params.items())
    net = module(f"{text}y = {expression}", backend, precision="double")
    net.load_state_dict(params, strict=False)
    ours, theirs = (
        {name: x.clone().requires_grad_() for name, x in given.items()} for given in (inputs, inputs | params)
    )
    got = net(**{name: brainc.Packed(x, lengths) if lengths else x for name, x in ours.items()})["y"]
    got, want = samples_of(got), reference(**theirs)
    torch.testing.assert_close(got.squeeze(), want.squeeze(), equal_nan=True, msg=lambda m: f"{expression}: {m}")
    if not want.requires_grad:
        assert not got.requires_grad or not any(x.any() for x in _gradients(got, ours).values())
        return
    ours |= {name: x for name, x in net.named_parameters() if name in params}
    torch.testing.assert_close(_gradients(got, ours), _gradients(want, theirs), msg=lambda m: f"{expression}: {m}")


def _gradients(y, leaves):
    found = torch.autograd.grad(y.flatten(), list(leaves.values()), randn(y.numel(), seed=9), materialize_grads=True)
    return dict(zip(leaves, found, strict=True))


def by_sequence(function, lengths):
    """A function of the operands for one sequence, as one of packed samples."""

    def packed(*operands):
        return torch.cat([function(*each) for each in zip(*(x.split(lengths) for x in operands), strict=True)])

    return packed
