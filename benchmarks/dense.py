"""Workloads without sequences. Eager torch uses its own fused operator wherever it has one."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workload import Data, Form, Tensors, Workload, compiled

ELEMENTS = 2**27  # of the largest input: 512 MB, ten times an H100's cache


def _mean_and_variance(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x, 0, correction=0)
    return torch.cat([mean, variance])


def workloads(tiny: bool) -> Iterator[Workload]:
    def dense(
        name: str, width: int, text: str, tensors: Callable[[Data], Tensors], function: Callable[..., Tensor]
    ) -> Workload:
        def eager(data: Data, given: Tensors) -> Form:
            return Form(function, list(given.values()))

        lengths = np.ones(3 if tiny else ELEMENTS // width, np.int64)
        return Workload(name, text, lengths, tensors, {"eager": eager, "torch.compile": compiled(eager)}, "dense")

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
