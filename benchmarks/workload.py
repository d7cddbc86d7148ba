"""What a workload is: a network, its data, and the same computation in torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

PASSES = ("forward", "forward+backward")
Tensors = Mapping[str, Tensor]  # a network's inputs and parameters, by name


@dataclass(frozen=True)
class Form:
    """One way to compute a workload. Only `function(*operands)` and its backward pass are timed.

    So a form gets its data in the arrangement that suits it, padded for instance, at no cost.
    """

    function: Callable[..., Tensor]
    operands: Sequence[Tensor]
    unpack: Callable[[Tensor], Tensor] = lambda y: y  # arranges the result as brainc does
    weights: Tensors = field(default_factory=dict)  # a module's own copies of the parameters
    graphed: bool = False  # whether all its launches are replayed as one CUDA graph


class Data:
    """Makes a workload's seeded data. Without `filled`, the normal values are left unwritten, and take no memory."""

    def __init__(self, lengths: np.ndarray, device: torch.device, *, filled: bool = True) -> None:
        self.lengths, self.device, self._filled = lengths, device, filled
        self.rows, self.sequences, self.longest = int(lengths.sum()), len(lengths), int(lengths.max())
        self._generator, self.random = torch.Generator(device).manual_seed(0), np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1) -> Tensor:
        x = torch.empty(shape, device=self.device)
        return (x.normal_(0, scale, generator=self._generator) if self._filled else x).requires_grad_()

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    @cached_property
    def offsets(self) -> Tensor:
        return self.tensor(np.concatenate([[0], np.cumsum(self.lengths)]))

    @cached_property
    def sequence(self) -> Tensor:
        """Of each sample."""
        return self.tensor(np.repeat(np.arange(self.sequences), self.lengths))

    @cached_property
    def step(self) -> Tensor:
        """Of each sample, within its sequence."""
        return torch.arange(self.rows, device=self.device) - self.offsets[self.sequence]

    def padded(self, x: Tensor) -> Tensor:
        """As (sequences, steps, ...), with zeros."""
        return x.new_zeros(self.sequences, self.longest, *x.shape[1:]).index_put((self.sequence, self.step), x)


Peer = Callable[[Data, Tensors], Form]


@dataclass(frozen=True)
class Workload:
    name: str  # the network, then after a slash the variant of its data
    text: str  # its output is `y`
    lengths: np.ndarray
    tensors: Callable[[Data], Tensors]
    peers: Mapping[str, Peer]  # the first, in double precision, is also the reference
    family: str


def compiled(peer: Peer) -> Peer:
    """Built for the very sizes that are timed, which is `torch.compile`'s best case."""

    def make(data: Data, tensors: Tensors) -> Form:
        form = peer(data, tensors)
        return replace(form, function=compile_statically(form.function))

    return make


def compile_statically(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)


def graphed(peer: Peer) -> Peer:
    return lambda data, tensors: replace(peer(data, tensors), graphed=True)


def atis_like(sequences: int) -> np.ndarray:
    """About 13 steps, and at most 48, like the sentences of the ATIS corpus."""
    return np.clip(np.random.default_rng(1).lognormal(2.5, 0.35, sequences).round(), 3, 48).astype(np.int64)


def long_tailed(sequences: int, longest: int) -> np.ndarray:
    """The median is a sixtieth of the longest."""
    lengths = np.clip(np.random.default_rng(2).lognormal(np.log(longest / 60), 1.4, sequences).round(), 1, longest)
    lengths[sequences // 2] = longest
    return lengths.astype(np.int64)
