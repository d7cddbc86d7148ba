"""Multi-head attention on sequences of unequal lengths, beside `scaled_dot_product_attention` and FlexAttention.

Each peer gets its operands as (sequences, heads, steps, size), and its masks, at no cost.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.workloads.workload import (
    Data,
    Form,
    Peer,
    Tensors,
    Workload,
    atis_like,
    compile_statically,
    long_tailed,
    with_another,
)


@dataclass(frozen=True)
class Pattern:
    """Which keys a query sees."""

    causal: bool = False
    window: int = 0
    cross: bool = False  # the keys are of other sequences, a third longer

    def text(self, heads: int, size: int) -> str:
        shape, axis = f"({size}:{heads})", ", dynamicAxis=source" if self.cross else ""
        return f"""source = DynamicAxis ()
q = Input {{{shape}}}; k = Input {{{shape}{axis}}}; v = Input {{{shape}{axis}}}
Seen (x) = Across (x, q, causal={str(self.causal).lower()}, window={self.window})
score = ReduceSum (q .* Seen (k), axis=1) * {size**-0.5}
y = ReduceSum (Softmax (score, axis='across') .* Seen (v), axis='across')"""

    def key_lengths(self, lengths: np.ndarray) -> np.ndarray:
        return lengths + lengths // 3 + 1 if self.cross else lengths

    def keys(self, data: Data) -> Data:
        return Data(self.key_lengths(data.lengths), data.device)

    def allows(self, query: Tensor, key: Tensor) -> Tensor:
        near = (query - key).abs() < (self.window or 2**30)
        return near & (key <= query) if self.causal else near

    def band(self, steps: int, device: torch.device) -> Tensor:
        step = torch.arange(steps, device=device)
        return self.allows(step[:, None], step)


def _tensors(pattern: Pattern, heads: int, size: int, data: Data) -> Tensors:
    keys = pattern.keys(data).rows
    return {name: data.normal(rows, heads, size) for name, rows in (("q", data.rows), ("k", keys), ("v", keys))}


def _as_bias(allowed: Tensor, like: Tensor) -> Tensor:
    """torch would make this of a boolean mask in every call."""
    return like.new_zeros(allowed.shape).masked_fill(~allowed, -torch.inf)


def _one_by_one(pattern: Pattern, data: Data, given: Tensors) -> Form:
    count = data.sequences
    masks = {
        steps: _as_bias(pattern.band(steps, data.device), given["q"]) if 0 < pattern.window < steps else None
        for steps in set(data.lengths.tolist())
    }

    def attend(*operands: Tensor) -> Tensor:
        results = []
        for q, k, v in zip(operands[:count], operands[count:-count], operands[-count:], strict=True):
            mask = masks[q.shape[2]]
            y = scaled_dot_product_attention(q, k, v, mask, is_causal=pattern.causal and mask is None)
            results.append(y.transpose(1, 2))
        return torch.cat(results, 1) if count > 1 else results[0]

    sides = zip(given.values(), (data, pattern.keys(data), pattern.keys(data)), strict=True)
    operands = [one[None].transpose(1, 2) for x, side in sides for one in x.split(side.lengths.tolist())]
    return Form(attend, operands, lambda y: y[0])


def _padded(pattern: Pattern, data: Data, given: Tensors) -> Form:
    """A causal query sees no padding, so it needs no mask for it."""
    keys, mask = pattern.keys(data), None
    if not pattern.causal:
        mask = keys.padded(torch.ones(keys.rows, dtype=torch.bool, device=data.device))[:, None, None, :]
    if pattern.window:
        band = pattern.band(data.longest, data.device)
        mask = band if mask is None else band & (mask | ~mask.mT)  # a padded query must see something
    bias = None if mask is None else _as_bias(mask, given["q"])
    attend = partial(scaled_dot_product_attention, attn_mask=bias, is_causal=mask is None)
    operands = [side.padded(x).transpose(1, 2) for x, side in zip(given.values(), (data, keys, keys), strict=True)]
    return Form(attend, operands, lambda y: y[data.sequence, :, data.step])


def _flex(pattern: Pattern, data: Data, given: Tensors) -> Form:
    """All sequences as one, with a mask whose blocks between them are skipped."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    owner, key_owner = data.sequence, pattern.keys(data).sequence

    def allowed(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (owner[query] == key_owner[key]) & pattern.allows(query, key)

    blocks = compile_statically(create_block_mask)(allowed, None, None, len(owner), len(key_owner), data.device)
    attend = partial(compile_statically(flex_attention), block_mask=blocks)
    return Form(attend, [x[None].transpose(1, 2) for x in given.values()], lambda y: y[0].transpose(0, 1))


PATTERNS = {
    "full": Pattern(),
    "causal": Pattern(causal=True),
    "sliding": Pattern(causal=True, window=128),
    "local": Pattern(window=8),
    "cross": Pattern(cross=True),
}


def workload(kind: str, heads: int, size: int, mix: str, lengths: np.ndarray, *, flex: bool = False) -> Workload:
    """A long tail is not padded, which would make some twenty times the work."""
    pattern = PATTERNS[kind]
    peers: dict[str, Peer] = {"one by one": partial(_one_by_one, pattern)}
    if mix == "atis":
        peers["padded"] = partial(_padded, pattern)
    if flex:
        peers["FlexAttention"] = partial(_flex, pattern)
    name, tensors = f"{kind}-attention/{heads}x{size}-{mix}", partial(_tensors, pattern, heads, size)
    minibatches = with_another(lengths) if len(lengths) > 1 else [lengths]
    own_lengths = dict.fromkeys("kv", pattern.key_lengths)
    return Workload(name, pattern.text(heads, size), minibatches, tensors, peers, "attention", own_lengths)


def _tiny(*kinds: str) -> Iterator[Workload]:
    return (workload(kind, 2, 4, "atis", np.array([10, 3])) for kind in kinds)


def for_cpu(tiny: bool) -> Iterator[Workload]:
    """The name gives the heads, the size of each, and the lengths."""
    if tiny:
        yield from _tiny(*PATTERNS)
        return
    short, tail = atis_like(128), long_tailed(64, 512)
    yield workload("full", 4, 32, "atis", short)
    yield workload("full", 8, 64, "long-tail", tail)
    yield workload("full", 2, 128, "single", np.array([1024]))
    yield workload("causal", 8, 64, "atis", short)
    yield workload("causal", 4, 64, "long-tail", tail)
    yield workload("causal", 8, 64, "single", np.array([1024]))
    yield workload("sliding", 4, 64, "single", np.array([1024]))
    yield workload("local", 4, 32, "atis", short)
    yield workload("cross", 8, 64, "atis", short)
    yield workload("cross", 4, 32, "long-tail", tail)


def for_gpu(tiny: bool) -> Iterator[Workload]:
    if tiny:
        yield from _tiny("causal", "cross")
        return
    short, tail = atis_like(1024), long_tailed(256, 2048)
    for case in (
        ("full", 8, 64, "atis", short),
        ("full", 8, 128, "long-tail", tail),
        ("causal", 8, 64, "long-tail", tail),
        ("causal", 8, 64, "single", np.array([4096])),
        ("causal", 8, 128, "single", np.array([4096])),
        ("sliding", 8, 64, "single", np.array([8192])),
        ("cross", 8, 64, "atis", short),
    ):
        yield workload(*case, flex=True)
