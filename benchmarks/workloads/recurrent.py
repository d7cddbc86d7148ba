"""Recurrent workloads. The torch loops are written with care: products of the input are taken before the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from benchmarks.workloads import onnx_forms
from benchmarks.workloads.workload import (
    Data,
    Form,
    Peer,
    Tensors,
    Workload,
    atis_minibatches,
    compile_dynamically,
    compile_statically,
    graphed,
    long_tailed,
    long_tailed_minibatches,
    single_sequences,
    with_another,
)

State = tuple[Tensor, ...]  # the output first
SIZES = ((64, 16), (256, 256), (1024, 64), (64, 4096))  # hidden size and length
MOST_GRAPHED_STEPS = 1024  # recording more takes longer than the benchmark has

_INPUTS = ("x", "g")  # the other tensors are weights
_PAST = "past (v) = PastValue (N, v, defaultHiddenActivation=0)"
_GATES = """x = Input {N}; W = ParameterTensor {(G * N : N)}; H = ParameterTensor {(G * N : N)}
b = ParameterTensor {G * N}
gate (k, z) = Slice (N * k, N * (k + 1), z)"""


def _lstm(u: Tensor, state: State, H: Tensor) -> State:
    i, f, g, o = torch.addmm(u, state[0], H).chunk(4, 1)
    c = torch.addcmul(f.sigmoid() * state[1], i.sigmoid(), g.tanh())
    return o.sigmoid() * c.tanh(), c


def _gru(u: Tensor, state: State, H: Tensor) -> State:
    (ur, uz, un), (vr, vz, vn) = u.chunk(3, 1), (state[0] @ H).chunk(3, 1)
    return (torch.lerp(torch.addcmul(un, (ur + vr).sigmoid(), vn).tanh(), state[0], (uz + vz).sigmoid()),)


def _peephole(u: Tensor, state: State, H: Tensor, pi: Tensor, pf: Tensor, po: Tensor) -> State:
    h, c = state
    i, f, g, o = torch.layer_norm(torch.addmm(u, h, H), u.shape[1:]).chunk(4, 1)
    c = torch.addcmul(torch.addcmul(f, pf, c).sigmoid() * c, torch.addcmul(i, pi, c).sigmoid(), g.tanh())
    return torch.addcmul(o, po, c).sigmoid() * c.tanh(), c


def _one_gate(u: Tensor, state: State, H: Tensor) -> State:
    z, n = torch.addmm(u, state[0], H).chunk(2, 1)
    return (torch.lerp(n.tanh(), state[0], z.sigmoid()),)


def _linear(a: Tensor, b: Tensor, state: State) -> State:
    return (torch.addcmul(b, a, state[0]),)


@dataclass(frozen=True)
class _Cell:
    """A recurrence in BrainScript, and one step of it in torch."""

    text: str
    step: Callable[..., State]  # (each input of this step, the state, the recurrent weights)
    states: int = 1
    gates: int = 0
    peepholes: tuple[str, ...] = ()
    library: type[nn.RNNBase] | None = None

    def tensors(self, size: int, data: Data) -> Tensors:
        x, width = {"x": data.normal(data.rows, size)}, self.gates * size
        if not self.gates:
            return x | {"g": data.normal(data.rows, size)}
        weights = {name: data.normal(size, width, scale=size**-0.5) for name in "WH"} | {"b": data.normal(width)}
        return x | weights | {name: data.normal(size, scale=0.1) for name in self.peepholes}

    def hoisted(self, x: Tensor, *rest: Tensor) -> tuple[list[Tensor], tuple[Tensor, ...]]:
        """What each step takes a slice of, and the recurrent weights."""
        if not self.gates:
            a = rest[0].sigmoid()
            return [a, (1 - a) * x], ()
        W, H, b, *peepholes = rest
        return [torch.addmm(b, x, W)], (H, *peepholes)


CELLS = {
    "lstm": _Cell(
        f"""G = 4; {_GATES}
        z = W * x + b + H * past (y)
        c = Sigmoid (gate (1, z)) .* past (c) + Sigmoid (gate (0, z)) .* Tanh (gate (2, z))
        y = Sigmoid (gate (3, z)) .* Tanh (c)""",
        _lstm,
        states=2,
        gates=4,
        library=nn.LSTM,
    ),
    "gru": _Cell(
        f"""G = 3; {_GATES}
        h = past (y); u = W * x + b; v = H * h
        r = Sigmoid (gate (0, u) + gate (0, v)); z = Sigmoid (gate (1, u) + gate (1, v))
        y = (1 - z) .* Tanh (gate (2, u) + r .* gate (2, v)) + z .* h""",
        _gru,
        gates=3,
        library=nn.GRU,
    ),
    "peephole-ln": _Cell(
        f"""G = 4; {_GATES}
        pi = ParameterTensor {{N}}; pf = ParameterTensor {{N}}; po = ParameterTensor {{N}}
        s = W * x + b + H * past (y); d = s - ReduceMean (s)
        z = d .* Reciprocal (Sqrt (ReduceMean (d .* d) + 0.00001))
        p = past (c)
        c = Sigmoid (gate (1, z) + pf .* p) .* p + Sigmoid (gate (0, z) + pi .* p) .* Tanh (gate (2, z))
        y = Sigmoid (gate (3, z) + po .* c) .* Tanh (c)""",
        _peephole,
        states=2,
        gates=4,
        peepholes=("pi", "pf", "po"),
    ),
    "one-gate": _Cell(
        f"""G = 2; {_GATES}
        h = past (y); s = W * x + b + H * h; z = Sigmoid (gate (0, s))
        y = (1 - z) .* Tanh (gate (1, s)) + z .* h""",
        _one_gate,
        gates=2,
    ),
    "gated-linear": _Cell("x = Input {N}; g = Input {N}; a = Sigmoid (g); y = a .* past (y) + (1 - a) .* x", _linear),
}


def _by_time(data: Data, *, padded: bool) -> tuple[Tensor, list[int]]:
    """Each sample's row when steps follow each other, the longest sequence first; and the rows of each step."""
    running = [data.sequences if padded else int((data.lengths > t).sum()) for t in range(data.longest)]
    rank = data.tensor(np.argsort(np.argsort(-data.lengths, kind="stable")))
    return data.tensor(np.cumsum([0, *running]))[data.step] + rank[data.sequence], running


def _arranged(x: Tensor, place: Tensor, rows: int) -> Tensor:
    return x.new_zeros(rows, x.shape[1]).index_copy(0, place, x)


def _loop(cell: _Cell, data: Data, given: Tensors, *, compiled: bool = False, padded: bool = False) -> Form:
    """Steps over the sequences still running; or, `padded`, over all, which lets a compiled cell have one size."""
    place, running = _by_time(data, padded=padded)
    compiler = compile_statically if padded else compile_dynamically
    step = data.once(compiler, lambda: compiler(cell.step)) if compiled else cell.step

    def loop(*operands: Tensor) -> Tensor:
        inputs, weights = cell.hoisted(*operands)
        x, outputs = operands[0], []
        # A first state that is like the later ones spares `torch.compile` a second build.
        learns = compiled and torch.is_grad_enabled()
        state = tuple(x.new_zeros(running[0], x.shape[1], requires_grad=learns) for _ in range(cell.states))
        for count, *now in zip(running, *(u.split(running) for u in inputs), strict=True):
            if count < len(state[0]):
                state = tuple(s[:count] for s in state)
            state = step(*now, state, *weights)
            outputs.append(state[0])
        return torch.cat(outputs)

    operands = [_arranged(x, place, sum(running)) if name in _INPUTS else x for name, x in given.items()]
    return Form(loop, operands, lambda y: y[place])


def _loop_on_packed(cell: _Cell, data: Data, given: Tensors) -> Form:
    """The same loop doing brainc's whole job: it takes and gives sequences one after another."""
    loop, place = _loop(cell, data, given).function, _by_time(data, padded=False)[0]
    by_time = place.argsort()

    def run(*operands: Tensor) -> Tensor:
        pairs = zip(given, operands, strict=True)
        y = loop(*(x.index_select(0, by_time) if name in _INPUTS else x for name, x in pairs))
        return y.index_select(0, place)

    return Form(run, list(given.values()))


def _library(cell: _Cell, data: Data, given: Tensors, *, padded: bool = False) -> Form:
    """Sequences of one length are not packed, which lets cuDNN and oneDNN use their fastest kernels."""
    place, running = _by_time(data, padded=padded)
    size = given["x"].shape[1]

    def build() -> nn.RNNBase:
        assert cell.library is not None
        rnn = cell.library(size, size, device=data.device)  # type: ignore[call-arg, arg-type]
        with torch.no_grad():
            values = (given["W"].T, given["H"].T, given["b"], torch.zeros_like(given["b"]))
            for parameter, value in zip(rnn.parameters(), values, strict=True):
                parameter.copy_(value)
        return rnn

    rnn, batch_sizes = data.once(cell.library, build), torch.tensor(running)

    def run(x: Tensor) -> Tensor:
        if running[-1] == running[0]:
            return rnn(x.view(len(running), -1, size))[0].reshape(-1, size)
        return rnn(PackedSequence(x, batch_sizes))[0].data

    return Form(run, [_arranged(given["x"], place, sum(running))], lambda y: y[place], dict(rnn.named_parameters()))


def _workload(name: str, size: int, minibatches: Sequence[np.ndarray], peers: dict[str, Peer], family: str) -> Workload:
    cell = CELLS[name.partition("/")[0]]
    return Workload(name, f"N = {size}; {_PAST}\n{cell.text}", minibatches, partial(cell.tensors, size), peers, family)


def for_cpu(tiny: bool) -> Iterator[Workload]:
    """The name gives the hidden size and the number of sequences."""
    stock = [
        (64, atis_minibatches(128)),
        (128, long_tailed_minibatches(48, 200)),
        (256, atis_minibatches(32)),
        (512, atis_minibatches(12)),
        (64, single_sequences(100)),
        (256, single_sequences(60)),
        (512, single_sequences(30)),
    ]
    cases = {
        "peephole-ln": [(64, atis_minibatches(64)), (256, atis_minibatches(16)), (128, single_sequences(60))],
        "one-gate": [(96, long_tailed_minibatches(48, 200)), (192, atis_minibatches(32))],
        "gated-linear": [(192, atis_minibatches(256)), (256, long_tailed_minibatches(64, 400))],
        "lstm": stock,
        "gru": stock,
    }
    for name, sizes in cases.items():
        cell = CELLS[name]
        for size, minibatches in sizes:
            sequences = len(minibatches[0])
            peers: dict[str, Peer] = {"torch loop": partial(_loop, cell)}
            if cell.library:
                peers["torch.nn"] = partial(_library, cell)
                if sequences > 1:
                    peers["torch.nn, padded"] = partial(_library, cell, padded=True)
                peers["onnxruntime"] = partial(onnx_forms.recurrent, cell.library.__name__)
            else:
                peers["torch.compile"] = partial(_loop, cell, compiled=True)
            full_name = f"{name}/{size}-single" if sequences == 1 else f"{name}/{size}-ragged-{sequences}"
            if tiny:
                size, minibatches = 16, [np.array(lengths[:sequences]) for lengths in ([2, 5, 1], [4, 1, 2])]
            yield _workload(full_name, size, minibatches, peers, "stock" if cell.library else "custom")


def for_gpu(tiny: bool) -> Iterator[Workload]:
    """The name gives the hidden size and the length. There are 16 sequences, or 64 ragged ones."""
    for name in ("lstm", "gru", "peephole-ln", "gated-linear"):
        cell = CELLS[name]
        cases = {f"{size}x{length}": (size, np.full(16, length)) for size, length in SIZES}
        cases["256xragged"] = 256, long_tailed(64, 512)
        if not cell.gates:  # large enough to be bound by memory
            cases["1024x512-wide"] = 1024, np.full(256, 512)
        for case, (size, lengths) in cases.items():
            loop, fused = partial(_loop, cell), partial(_loop, cell, compiled=True, padded=True)
            peers: dict[str, Peer] = {"torch loop": loop, "torch.compile": fused}
            peers["torch loop, packed data"] = partial(_loop_on_packed, cell)
            if lengths.max() <= MOST_GRAPHED_STEPS:
                peers |= {"torch loop, CUDA graph": graphed(loop), "torch.compile, CUDA graph": graphed(fused)}
            if cell.library:
                peers["torch.nn"] = partial(_library, cell)
            if tiny:
                size, lengths = 16, np.array([2, 5, 1] if "ragged" in case else [3, 3])
            minibatches = with_another(lengths) if "ragged" in case else [lengths]
            yield _workload(f"{name}/{case}", size, minibatches, peers, "recurrent")
