from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import DEVICE

import brainc


@pytest.fixture
def draw():
    """Random sequences: a list with one array (steps, *shape) for each length."""
    random = np.random.default_rng(0)
    return lambda lengths, *shape: [random.normal(size=(length, *shape)) for length in lengths]


@pytest.fixture
def run():
    """Runs a network in double precision, with random values in its learnable parameters unless `fresh` is set.

    Gives `y`, as a list with an array for each sequence, and the parameters `p` in BrainScript's axis order.
    """

    def evaluate(text, backend="torch", *, output="y", fresh=False, **inputs):
        net = brainc.compile(text, outputs=output, backend=backend, precision="double", device=DEVICE)
        fed = {
            name: brainc.Packed(torch.tensor(np.concatenate(x), dtype=torch.float64).to(DEVICE), list(map(len, x)))
            for name, x in inputs.items()
        }
        generator = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for _, parameter in sorted(dict({} if fresh else net.named_parameters()).items()):
                parameter.copy_(0.7 * torch.randn(parameter.shape, generator=generator, dtype=torch.float64))
            (y,) = net.eval()(**fed).values()
        if isinstance(y, brainc.Packed):
            y = np.split(y.values.cpu().numpy(), np.cumsum(np.asarray(y.lengths))[:-1])
        else:
            y = list(y.cpu().numpy())
        p = {name: x.detach().cpu().numpy().T for name, x in net.state_dict().items()}
        return SimpleNamespace(y=y, p=p, learned={name for name, _ in net.named_parameters()})

    return evaluate


@pytest.fixture
def same():
    """Asserts that two lists of sequences hold the same values, whatever axes of size 1 they have."""

    def compare(got, wanted):
        wanted = [np.asarray(x, dtype=float) for x in wanted]
        assert len(got) == len(wanted)
        for ours, theirs in zip(got, wanted, strict=True):
            assert ours.size == theirs.size
            if ours.size:
                assert ours.squeeze().shape == theirs.squeeze().shape
                np.testing.assert_allclose(ours.squeeze(), theirs.squeeze(), rtol=1e-9, atol=1e-11)

    return compare
