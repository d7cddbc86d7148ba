"""What a workload is: a network, its data, and the same computation in torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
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
    forward_only: bool = False


class Data:
    """Makes a minibatch's seeded data. Without `filled`, the normal values are left unwritten, and take no memory."""

    def __init__(self, lengths: np.ndarray, device: torch.device, *, filled: bool = True) -> None:
        self.lengths, self.device, self._filled = lengths, device, filled
        self.rows, self.sequences, self.longest = int(lengths.sum()), len(lengths), int(lengths.max())
        self._generator, self.random = torch.Generator(device).manual_seed(0), np.random.default_rng(0)
        self.built: dict[object, Any] = {}  # the minibatches of a workload share this

    def once(self, key: object, build: Callable[[], T]) -> T:
        """Gives every minibatch the same module, session or compiled function."""
        if key not in self.built:
            self.built[key] = build()
        return self.built[key]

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
    """A network, the lengths of its minibatches, and the peers that compute the same."""

    name: str  # the network, then after a slash the variant of its data
    text: str  # its output is `y`
    minibatches: Sequence[np.ndarray]  # they are timed in turn, and the first is the one described
    tensors: Callable[[Data], Tensors]
    peers: Mapping[str, Peer]  # the first, in double precision, is also the reference
    family: str
    # For an input on another axis: its lengths, from the minibatch's.
    own_lengths: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)

    def lengths_of(self, name: str, data: Data) -> np.ndarray:
        return self.own_lengths[name](data.lengths) if name in self.own_lengths else data.lengths

    @property
    def lengths(self) -> np.ndarray:
        return self.minibatches[0]


def compiled(peer: Peer) -> Peer:
    """Built for the very sizes that are timed, which is `torch.compile`'s best case."""

    def make(data: Data, tensors: Tensors) -> Form:
        form = peer(data, tensors)
        return replace(form, function=compile_statically(form.function))

    return make


def _for_these_threads() -> dict[str, Any]:
    """Inductor writes the number of threads into its code. As an option, it is also part of the cache's key."""
    return {"cpp.threads": torch.get_num_threads()}


def compile_statically(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, options=_for_these_threads())


def compile_dynamically(function: Callable[..., Any]) -> Callable[..., Any]:
    """A size is static until it has changed, or is marked as dynamic."""
    torch._dynamo.config.recompile_limit = 32  # past it, torch would run the function uncompiled
    return torch.compile(function, options=_for_these_threads())


def compiled_for_any_lengths(peer: Peer) -> Peer:
    """One build serves all minibatches: the numbers of samples and of padded steps are dynamic, and all else static."""

    def make(data: Data, tensors: Tensors) -> Form:
        form = peer(data, tensors)
        function = data.once(make, lambda: compile_dynamically(form.function))
        dynamic = [(i, 0) for i, x in enumerate(form.operands) if len(x) == data.rows]
        dynamic += [(i, 1) for i, x in enumerate(form.operands) if x.shape[:2] == (data.sequences, data.longest)]

        def run(*operands: Tensor) -> Tensor:
            for operand, dimension in dynamic:
                torch._dynamo.maybe_mark_dynamic(operands[operand], dimension)
            return function(*operands)

        return replace(form, function=run)

    return make


def graphed(peer: Peer) -> Peer:
    return lambda data, tensors: replace(peer(data, tensors), graphed=True)


def atis_like(sequences: int, seed: int = 1) -> np.ndarray:
    """About 13 steps, and at most 48, like the sentences of the ATIS corpus."""
    return np.clip(np.random.default_rng(seed).lognormal(2.5, 0.35, sequences).round(), 3, 48).astype(np.int64)


def long_tailed(sequences: int, longest: int, seed: int = 2) -> np.ndarray:
    """The median is a sixtieth of the longest."""
    lengths = np.clip(np.random.default_rng(seed).lognormal(np.log(longest / 60), 1.4, sequences).round(), 1, longest)
    lengths[sequences // 2] = longest
    return lengths.astype(np.int64)


def varied(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Other lengths of the same kind, with a somewhat different sum."""
    others = random.permutation(lengths)
    others[: len(others) // 16] = random.choice(lengths, len(others) // 16)
    others[others.argmin()] += 1
    return others


def with_another(lengths: np.ndarray) -> list[np.ndarray]:
    return [lengths, varied(lengths, np.random.default_rng(0))]


def atis_minibatches(sequences: int) -> list[np.ndarray]:
    return [atis_like(sequences, seed) for seed in (1, 2, 3)]


def long_tailed_minibatches(sequences: int, longest: int) -> list[np.ndarray]:
    return [long_tailed(sequences, longest - seed, seed) for seed in (0, 1, 2)]


def single_sequences(length: int) -> list[np.ndarray]:
    return [np.array([round(length * factor)]) for factor in (1, 0.6, 1.4)]
