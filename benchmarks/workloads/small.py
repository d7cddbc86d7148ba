"""Calls with next to no arithmetic: their time is Python's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from benchmarks.workloads.workload import Data, Form, Tensors, Workload


def _layer(data: Data, given: Tensors) -> Form:
    return Form(lambda x, w: torch.tanh(x * w), list(given.values()))


def _pooled_layer(data: Data, given: Tensors) -> Form:
    def pool(x: Tensor, w: Tensor, sequence: Tensor) -> Tensor:
        return x.new_zeros(data.sequences, 8).index_add(0, sequence, torch.tanh(x * w))

    return Form(pool, [*given.values(), data.sequence])


def for_cpu(tiny: bool) -> Iterator[Workload]:
    def tensors(data: Data) -> Tensors:
        return {"x": data.normal(data.rows, 8), "w": data.normal(8)}

    text = "x = Input {8}; w = ParameterTensor {8}; h = Tanh (x .* w)\n"
    yield Workload("small/dense", text + "y = h", [np.ones(4, np.int64)], tensors, {"eager": _layer}, "small")
    pooled, minibatches = text + "y = ReduceSum (h, axis='sequence')", [np.array([3, 1, 4]), np.array([2, 5, 2])]
    yield Workload("small/ragged", pooled, minibatches, tensors, {"eager": _pooled_layer}, "small")
