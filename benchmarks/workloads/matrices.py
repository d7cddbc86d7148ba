"""Recurrences with a matrix state, beside a torch loop and the chunked forms that such models are trained with.

The peers take padded operands, as (sequences, heads, steps, size). Decays are mild, so that a chunk may divide by them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize, pad, softplus

from benchmarks.workloads.workload import Data, Form, Peer, Tensors, Workload, atis_like, with_another

CHUNKS = (16, 64)  # steps


def _walk(state: Tensor, step: Callable[..., tuple[Tensor, Tensor]], *operands: Tensor) -> Tensor:
    """Along the third dimension. `step` gives the next state, and what is read."""
    results = []
    for now in zip(*(x.unbind(2) for x in operands), strict=True):
        state, y = step(state, *now)
        results.append(y)
    return torch.stack(results, 2)


def _zeros(k: Tensor, v: Tensor) -> Tensor:
    return k.new_zeros(*k.shape[:2], k.shape[-1], v.shape[-1])


def _in_chunks(size: int, *operands: Tensor) -> list[Tensor]:
    return [pad(x, (0, 0, 0, -x.shape[2] % size)).unflatten(2, (-1, size)) for x in operands]


def _gated_loop(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.addcmul(decay[..., None] * state, k[..., None], v[..., None, :])
        return state, (q[..., None, :] @ state)[..., 0, :]

    return _walk(_zeros(k, v), step, q, k, v, torch.sigmoid(g + 4))


def _gated_chunks(size: int, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    q, k, v, logs = _in_chunks(size, q, k, v, logsigmoid(g + 4))
    decay = logs.cumsum(3).exp()
    q, k = q * decay, k / decay
    before = _walk(
        _zeros(k, v), lambda state, new, whole: ((state + new) * whole, state), k.mT @ v, decay[..., -1:, :].mT
    )
    return ((q @ k.mT).tril() @ v + q @ before).flatten(2, 3)


def _delta_loop(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        change = rate[..., None] * (v[..., None, :] - k[..., None, :] @ state)
        state = torch.addcmul(state, k[..., None], change)
        return state, (q[..., None, :] @ state)[..., 0, :]

    return _walk(_zeros(k, v), step, q, normalize(k, dim=-1), v, torch.sigmoid(g))


def _delta_chunks(size: int, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    def step(state: Tensor, q: Tensor, k: Tensor, u: Tensor, w: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        change = u - w @ state
        return state + k.mT @ change, q @ state + scores @ change

    q, k, v, rate = _in_chunks(size, q, normalize(k, dim=-1), v, torch.sigmoid(g))
    identity = torch.eye(size, dtype=k.dtype)
    mixing = torch.linalg.solve_triangular((rate * k @ k.mT).tril(-1), identity, upper=False, unitriangular=True)
    mixing = mixing * rate.mT
    return _walk(_zeros(k, v), step, q, k, mixing @ v, mixing @ k, (q @ k.mT).tril()).flatten(2, 3)


def _selective_loop(q: Tensor, k: Tensor, v: Tensor, g: Tensor, rates: Tensor) -> Tensor:
    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.addcmul((dt[..., None, :] * a).exp() * state, k[..., None], (dt * v)[..., None, :])
        return state, (q[..., None, :] @ state)[..., 0, :]

    a = -rates.exp().T.contiguous()
    return _walk(_zeros(k, v), step, q, k, v, softplus(g - 4))


def _selective_chunks(size: int, q: Tensor, k: Tensor, v: Tensor, g: Tensor, rates: Tensor) -> Tensor:
    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
        decay = (dt.cumsum(2)[..., None, :] * a).exp()
        states = decay * (state[:, :, None] + (k[..., None] * (dt * v)[..., None, :] / decay).cumsum(2))
        return states[:, :, -1], (q[..., None, :] @ states)[..., 0, :]

    a = -rates.exp().T.contiguous()
    return _walk(_zeros(k, v), step, *_in_chunks(size, q, k, v, softplus(g - 4))).flatten(2, 3)


@dataclass(frozen=True)
class Model:
    """Its text has H heads, and q and k of K values and v of V in each."""

    text: str
    gate: str  # the size of g
    loop: Callable[..., Tensor]
    chunked: Callable[..., Tensor]


_GATED = "y = GatedLinearAttention (q, k, v, Sigmoid (g + 4))"
_DELTA = "y = DeltaRule (q, k / Sqrt (ReduceSum (k .* k, axis=1)), v, Sigmoid (g))"
_SELECTIVE = """rates = ParameterTensor {(K:V)}
flat (x) = FlattenDimensions (x, 1, 2)
y = SelectiveScan (flat (v), Softplus (flat (g) - 4), -Exp (rates), flat (k), flat (q))"""
MODELS = {
    "gated-attention": Model(_GATED, "K", _gated_loop, _gated_chunks),
    "scalar-decay": Model(_GATED, "one", _gated_loop, _gated_chunks),
    "delta-rule": Model(_DELTA, "one", _delta_loop, _delta_chunks),
    "selective": Model(_SELECTIVE, "V", _selective_loop, _selective_chunks),
}


def text_of(name: str, heads: int, keys: int, values: int) -> str:
    inputs = f"q = Input {{(K:H)}}; k = Input {{(K:H)}}; v = Input {{(V:H)}}; g = Input {{({MODELS[name].gate}:H)}}"
    return f"H = {heads}; K = {keys}; V = {values}; one = 1\n{inputs}\n{MODELS[name].text}"


def _tensors(name: str, heads: int, sizes: Mapping[str, int], data: Data) -> Tensors:
    inputs = zip("qkvg", ("K", "K", "V", MODELS[name].gate), strict=True)
    tensors = {x: data.normal(data.rows, heads, sizes[size]) for x, size in inputs}
    return tensors | ({"rates": data.normal(sizes["V"], sizes["K"], scale=0.3)} if name == "selective" else {})


def _padded(function: Callable[..., Tensor], data: Data, tensors: Tensors) -> Form:
    operands = [x if name == "rates" else data.padded(x).transpose(1, 2).contiguous() for name, x in tensors.items()]
    return Form(function, operands, lambda y: y[data.sequence, :, data.step])


def workload(name: str, heads: int, keys: int, values: int, lengths: np.ndarray) -> Workload:
    """The name gives the heads, the two sizes of each one's state, and the lengths."""
    model, is_single = MODELS[name], len(lengths) == 1
    sizes = CHUNKS if is_single else CHUNKS[:1]  # a long chunk of a short sequence is mostly padding
    peers: dict[str, Peer] = {f"chunks of {n}": partial(_padded, partial(model.chunked, n)) for n in sizes}
    peers["torch loop"] = partial(_padded, model.loop)
    tensors = partial(_tensors, name, heads, {"K": keys, "V": values, "one": 1})
    title = f"{name}/{heads}x{keys}x{values}-{'single' if is_single else 'atis'}"
    minibatches = [lengths] if is_single else with_another(lengths)
    return Workload(title, text_of(name, heads, keys, values), minibatches, tensors, peers, "matrix")


def for_cpu(tiny: bool) -> Iterator[Workload]:
    if tiny:
        yield from (workload(name, 1 if name == "selective" else 2, 4, 3, np.array([18, 3])) for name in MODELS)
        return
    single, short = np.array([512]), atis_like(32)
    yield workload("gated-attention", 8, 64, 64, single)
    yield workload("gated-attention", 4, 32, 32, short)
    yield workload("scalar-decay", 2, 128, 128, single)
    yield workload("delta-rule", 4, 64, 64, single)
    yield workload("delta-rule", 4, 32, 32, short)
    yield workload("selective", 1, 16, 256, single)
