"""Sequence reductions give their programs an even load, however the lengths differ."""

from collections import Counter

import pytest
import torch

import brainc
from brainc.kernels.triton.launchers import Interpreted
from brainc.kernels.triton.tables import KERNELS
from brainc.runtime.backends import Backend

pytest.importorskip("triton")

MIXES = {
    "first": [1000] + [1] * 40,
    "among pairs": [2] * 30 + [2000] + [2] * 31,
    "two, and empty ones": [1000, 0, 0, 1] * 2 + [1, 0] * 50,
    "last of many": [1] * 200 + [1000],
}


@pytest.mark.parametrize("gpu_shapes", [True, False], ids=["a GPU's blocks", "large blocks"])
@pytest.mark.parametrize("mix", MIXES)
def test_no_program_reads_over_four_times_the_mean(mix, gpu_shapes, monkeypatch):
    """Every load counts, of layout tables and partial results too."""
    read, lengths = Counter(), MIXES[mix]

    def observe(program, kind, argument, addresses):
        read[program] += addresses.size * (kind == "load")

    def launcher(_, kernel):
        return Interpreted(kernel, large_blocks=not gpu_shapes, observer=None if kernel.name in KERNELS else observe)

    monkeypatch.setattr(Backend, "launcher", launcher)
    net = brainc.compile("x = Input {32}; y = ReduceLogSum (x, axis='sequence')", outputs="y", backend="triton")
    x = torch.randn(sum(lengths), 32, generator=torch.Generator().manual_seed(0))
    y = net(x=brainc.Packed(x, lengths))["y"]
    torch.testing.assert_close(y, torch.stack([part.logsumexp(0) for part in x.split(lengths)]))
    assert len(read) >= (16 if gpu_shapes else 2)
    assert max(read.values()) <= 4 * read.total() / len(read)
