"""Workloads on sequences of unequal lengths. torch gets packed, padded and nested forms, where they exist."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads.workload import (
    Data,
    Form,
    Tensors,
    Workload,
    atis_like,
    atis_minibatches,
    compiled_for_any_lengths,
    long_tailed,
    long_tailed_minibatches,
    with_another,
)

WIDTH = 128

SELECT = f"""x = Input {{{WIDTH}}}; keep = Input {{1}}
kept = BS.Sequences.Gather (keep, x)
y = BS.Sequences.Scatter (keep, Tanh (kept - PastValue ({WIDTH}, kept, defaultHiddenActivation=0)))"""

POOL = f"""x = Input {{{WIDTH}}}; keep = Input {{1}}; w = ParameterTensor {{(1:{WIDTH})}}
kept = BS.Sequences.Gather (keep, x)
score = w * kept
weight = Exp (score - ReduceLogSum (score, axis='sequence'))
y = ReduceSum (weight .* kept, axis='sequence')"""

NORM = f"""x = Input {{{WIDTH}}}
d = x - ReduceMean (x, axis='sequence')
y = d .* Reciprocal (Sqrt (ReduceMean (d .* d, axis='sequence') + 0.01))"""


def _gated(data: Data) -> dict[str, Tensor]:
    """About half the samples are kept, and always the first: torch's softmax of nothing is NaN."""
    keep = data.random.random((data.rows, 1)) < 0.5
    keep[np.cumsum(data.lengths) - data.lengths] = True
    return {"x": data.normal(data.rows, WIDTH), "keep": data.tensor(keep.astype(np.float32))}


def _bag(data: Data, given: Tensors) -> Form:
    def bag(table: Tensor, words: Tensor, starts: Tensor) -> Tensor:
        return functional.embedding_bag(words, table, starts, mode="mean")

    return Form(bag, [given["E"], given["word"], data.offsets[:-1]])


def _bag_by_index(data: Data, given: Tensors) -> Form:
    def bag(table: Tensor, words: Tensor, sequence: Tensor, lengths: Tensor) -> Tensor:
        return table.new_zeros(len(lengths), WIDTH).index_add(0, sequence, table.index_select(0, words)) / lengths

    return Form(bag, [given["E"], given["word"], data.sequence, data.tensor(data.lengths[:, None])])


def _bag_padded(data: Data, given: Tensors) -> Form:
    def bag(table: Tensor, words: Tensor, shares: Tensor) -> Tensor:
        return (functional.embedding(words, table) * shares).sum(1)

    shares = data.padded(1 / data.tensor(data.lengths)[data.sequence, None])
    return Form(bag, [given["E"], data.padded(given["word"]), shares])


def _differences(x: Tensor, rows: Tensor, sequence: Tensor) -> Tensor:
    kept, owner = x.index_select(0, rows), sequence.index_select(0, rows)
    follows = functional.pad(owner[1:] == owner[:-1], (1, 0))
    return torch.zeros_like(x).index_copy(0, rows, torch.tanh(kept - kept.roll(1, 0) * follows[:, None]))


def _select(data: Data, given: Tensors) -> Form:
    def select(x: Tensor, keep: Tensor, sequence: Tensor) -> Tensor:
        return _differences(x, keep[:, 0].nonzero()[:, 0], sequence)

    return Form(select, [given["x"], given["keep"], data.sequence])


def _pool_by_segments(data: Data, given: Tensors) -> Form:
    def pool(x: Tensor, keep: Tensor, w: Tensor, sequence: Tensor, offsets: Tensor) -> Tensor:
        def reduce(values: Tensor, how: str) -> Tensor:
            return torch.segment_reduce(values, how, offsets=offsets, unsafe=True)

        score = (x @ w).masked_fill(keep == 0, -torch.inf)
        weight = (score - reduce(score.detach(), "max")[sequence]).exp()
        return reduce(weight * x, "sum") / reduce(weight, "sum")

    return Form(pool, [*given.values(), data.sequence, data.offsets])


def _pool_by_index(data: Data, given: Tensors) -> Form:
    sequences = data.sequences

    def pool(x: Tensor, keep: Tensor, w: Tensor, sequence: Tensor) -> Tensor:
        score = (x * w[:, 0]).sum(1).masked_fill(keep[:, 0] == 0, -torch.inf)
        top = x.new_full((sequences,), -torch.inf).scatter_reduce(0, sequence, score.detach(), "amax")
        weight = (score - top[sequence]).exp()
        total = x.new_zeros(sequences).index_add(0, sequence, weight)
        return x.new_zeros(sequences, WIDTH).index_add(0, sequence, weight[:, None] * x) / total[:, None]

    return Form(pool, [*given.values(), data.sequence])


def _pool_padded(data: Data, given: Tensors) -> Form:
    def pool(x: Tensor, dropped: Tensor, w: Tensor) -> Tensor:
        return ((x @ w).masked_fill(dropped, -torch.inf).softmax(1).mT @ x)[:, 0]

    return Form(pool, [data.padded(given["x"]), data.padded(given["keep"]) == 0, given["w"]])


def _pool_nested(data: Data, given: Tensors) -> Form:
    offsets, shortest, longest = data.offsets, int(data.lengths.min()), data.longest

    def nested(values: Tensor) -> Tensor:
        return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=shortest, max_seqlen=longest)

    def pool(x: Tensor, keep: Tensor, w: Tensor) -> Tensor:
        # Spelt out: over the ragged dimension, torch's softmax has a wrong gradient and its sum has none.
        score = nested((x @ w).masked_fill(keep == 0, -torch.inf))
        weight = (score - score.detach().amax(1, keepdim=True)).exp().transpose(1, 2)
        return ((weight @ nested(x)) / (weight @ nested(torch.ones_like(keep))))[:, 0]

    return Form(pool, list(given.values()))


def _norm_by_index(data: Data, given: Tensors) -> Form:
    def norm(x: Tensor, sequence: Tensor, lengths: Tensor) -> Tensor:
        def mean(values: Tensor) -> Tensor:
            return x.new_zeros(len(lengths), WIDTH).index_add(0, sequence, values) / lengths

        d = x - mean(x).index_select(0, sequence)
        return d * (mean(d * d) + 0.01).rsqrt().index_select(0, sequence)

    return Form(norm, [given["x"], data.sequence, data.tensor(data.lengths[:, None])])


def _norm_padded(data: Data, given: Tensors) -> Form:
    def norm(x: Tensor, present: Tensor, lengths: Tensor) -> Tensor:
        d = (x - x.sum(1, keepdim=True) / lengths) * present
        return d * ((d * d).sum(1, keepdim=True) / lengths + 0.01).rsqrt()

    present = data.padded(torch.ones(data.rows, 1, device=data.device))
    operands = [data.padded(given["x"]), present, data.tensor(data.lengths[:, None, None])]
    return Form(norm, operands, lambda y: y[data.sequence, data.step])


def for_gpu(tiny: bool) -> Iterator[Workload]:
    """In a variant `compared`, the gate is `keep > 0`, which tells brainc that no sample is repeated."""
    mixes = {
        "atis": with_another(atis_like(3 if tiny else 32768)),
        "long-tail": with_another(long_tailed(4, 40) if tiny else long_tailed(2048, 1024)),
    }
    for workload in _workloads(mixes, 50 if tiny else 50_000):
        yield workload
        if workload.name.endswith("/atis") and (text := workload.text.replace("(keep,", "(keep > 0,")) != workload.text:
            yield replace(workload, name=f"{workload.name}-compared", text=text)
        if workload.name == "attention-pool/atis":
            few = with_another(atis_like(2 if tiny else 64))
            yield replace(workload, name="attention-pool/atis-64", minibatches=few)


def for_cpu(tiny: bool) -> Iterator[Workload]:
    """A long tail would be padded to 25 times its size, so there the peers take only packed data."""
    mixes = {
        "atis": atis_minibatches(3 if tiny else 1000),
        "long-tail": long_tailed_minibatches(4, 40) if tiny else long_tailed_minibatches(1000, 500),
    }
    for workload in _workloads(mixes, 50 if tiny else 10_000):
        padding = ("padded", "nested") if workload.name.endswith("long-tail") else ()
        peers = {name: peer for name, peer in workload.peers.items() if not name.endswith(padding)}
        yield replace(workload, peers=peers)


def _workloads(mixes: Mapping[str, Sequence[np.ndarray]], words: int) -> Iterator[Workload]:
    bag = f"""word = Input {{{words}, sparse=true}}; E = ParameterTensor {{({WIDTH}:{words})}}
    y = ReduceMean (E * word, axis='sequence')"""

    def sentences(data: Data) -> Tensors:  # a word's frequency falls as one over its rank
        ranks = (words ** data.random.random(data.rows)).astype(np.int64)
        return {"word": data.tensor(ranks), "E": data.normal(words, WIDTH)}

    def scored(data: Data) -> Tensors:
        return _gated(data) | {"w": data.normal(WIDTH, 1, scale=WIDTH**-0.5)}

    bags = {
        "eager": _bag,
        "torch.compile": compiled_for_any_lengths(_bag_by_index),
        "torch.compile, padded": compiled_for_any_lengths(_bag_padded),
    }
    selects = {"eager": _select, "torch.compile": compiled_for_any_lengths(_select)}
    pools = {
        "eager": _pool_by_segments,
        "eager, padded": _pool_padded,
        "eager, nested": _pool_nested,
        "torch.compile": compiled_for_any_lengths(_pool_by_index),
        "torch.compile, padded": compiled_for_any_lengths(_pool_padded),
    }
    norms = {
        "eager": _norm_by_index,
        "torch.compile": compiled_for_any_lengths(_norm_by_index),
        "torch.compile, padded": compiled_for_any_lengths(_norm_padded),
    }
    for name, text, tensors, peers in (
        ("embedding-bag", bag, sentences, bags),
        ("gather-scatter", SELECT, _gated, selects),
        ("attention-pool", POOL, scored, pools),
        ("sequence-norm", NORM, lambda data: {"x": data.normal(data.rows, WIDTH)}, norms),
    ):
        for mix, minibatches in mixes.items():
            yield Workload(f"{name}/{mix}", text, minibatches, tensors, peers, "ragged")
