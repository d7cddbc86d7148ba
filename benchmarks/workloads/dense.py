"""Workloads without sequences. Eager torch uses its own fused operator wherever it has one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads import onnx_forms
from benchmarks.workloads.workload import Data, Form, Tensors, Workload, compiled

# Of the largest input.
GPU_ELEMENTS = 2**27  # 512 MB, ten times an H100's cache
CPU_ELEMENTS = 2_200_000  # about 8 MB

_ONNX_CROSS_ENTROPY = 'y = SoftmaxCrossEntropyLoss <reduction = "none"> (z, label)'
_ONNX_NODES = {
    "gated-chain": "s = Sigmoid (x)  u = Mul (x, s)  v = Mul (u, g)  t = Tanh (x)  y = Add (v, t)",
    "softmax": "y = Softmax (x)",
    "cross-entropy-32k": _ONNX_CROSS_ENTROPY,
    "cross-entropy-128k": _ONNX_CROSS_ENTROPY,
    "layer-norm": "y = LayerNormalization (x, gain, bias)",
    "column-moments": """m = ReduceMean <axes = [0]> (x)  xx = Mul (x, x)  s = ReduceMean <axes = [0]> (xx)
        mm = Mul (m, m)  v = Sub (s, mm)  y = Concat <axis = 1> (m, v)""",
    "crop-add": """starts = Constant <value_ints = [0, 0, 4, 4]> ()
        ends = Constant <value_ints = [1000, 16, 124, 124]> ()
        c = Slice (x, starts, ends)  s = Add (c, skip)  y = Relu (s)""",
}


def _mean_and_variance(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x, 0, correction=0)
    return torch.cat([mean, variance])


def _moments_by_sums(data: Data, given: Tensors) -> Form:
    """The network's own formula, which on a CPU is quicker than Welford's in `var_mean`."""

    def moments(x: Tensor) -> Tensor:
        mean = x.mean(0)
        return torch.cat([mean, (x * x).mean(0) - mean * mean])

    return Form(moments, [given["x"]])


def for_gpu(tiny: bool) -> Iterator[Workload]:
    return _workloads(0 if tiny else GPU_ELEMENTS)


def for_cpu(tiny: bool) -> Iterator[Workload]:
    for workload in _workloads(0 if tiny else CPU_ELEMENTS):
        peers = {**workload.peers, "onnxruntime": partial(onnx_forms.dense, _ONNX_NODES[workload.name])}
        if workload.name == "column-moments":
            peers |= {"eager, sums": _moments_by_sums, "torch.compile, sums": compiled(_moments_by_sums)}
        yield replace(workload, peers=peers)


def _workloads(elements: int) -> Iterator[Workload]:
    def dense(
        name: str, width: int, text: str, tensors: Callable[[Data], Tensors], function: Callable[..., Tensor]
    ) -> Workload:
        def eager(data: Data, given: Tensors) -> Form:
            return Form(function, list(given.values()))

        lengths = np.ones(max(elements // width, 3), np.int64)
        return Workload(name, text, [lengths], tensors, {"eager": eager, "torch.compile": compiled(eager)}, "dense")

    def cross_entropy(classes: int) -> Workload:
        return dense(
            f"cross-entropy-{classes // 1024}k",
            classes,
            f"""z = Input {{{classes}}}
            label = Input {{{classes}, sparse=true}}
            y = ReduceLogSum (z) - TransposeTimes (z, label)""",
            lambda d: {"z": d.normal(d.rows, classes), "label": d.tensor(d.random.integers(0, classes, d.rows))},
            lambda z, label: functional.cross_entropy(z, label, reduction="none"),
        )

    yield dense(
        "gated-chain",
        4096,
        "x = Input {4096}; g = Input {4096}; y = x .* Sigmoid (x) .* g + Tanh (x)",
        lambda d: {"x": d.normal(d.rows, 4096), "g": d.normal(d.rows, 4096)},
        lambda x, g: torch.addcmul(torch.tanh(x), functional.silu(x), g),
    )
    yield dense(
        "softmax",
        4096,
        "x = Input {4096}; y = Softmax (x)",
        lambda d: {"x": d.normal(d.rows, 4096)},
        lambda x: torch.softmax(x, 1),
    )
    yield cross_entropy(32768)
    yield cross_entropy(131072)
    yield dense(
        "layer-norm",
        1024,
        """x = Input {1024}; gain = ParameterTensor {1024}; bias = ParameterTensor {1024}
        d = x - ReduceMean (x)
        y = d .* Reciprocal (Sqrt (ReduceMean (d .* d) + 0.00001)) .* gain + bias""",
        lambda d: {"x": d.normal(d.rows, 1024), "gain": d.normal(1024), "bias": d.normal(1024)},
        lambda x, gain, bias: functional.layer_norm(x, (1024,), gain, bias),
    )
    yield dense(
        "column-moments",
        512,
        """x = Input {512}
        m = ReduceMean (x, axis='batch')
        y = Splice ((m : ReduceMean (x .* x, axis='batch') - m .* m), axis=1)""",
        lambda d: {"x": d.normal(d.rows, 512)},
        _mean_and_variance,
    )
    yield dense(
        "crop-add",
        128 * 128 * 16,
        """x = Input {(128:128:16)}; skip = Input {(120:120:16)}
        y = ReLU (Crop (x, skip, xOffset=4, yOffset=4) + skip)""",
        lambda d: {"x": d.normal(d.rows, 16, 128, 128), "skip": d.normal(d.rows, 16, 120, 120)},
        lambda x, skip: torch.relu(x[..., 4:124, 4:124] + skip),
    )
