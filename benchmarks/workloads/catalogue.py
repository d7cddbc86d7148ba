"""Every workload, and brainc's form of one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import brainc
from benchmarks.workloads import attention, dense, matrices, ragged, recurrent, small
from benchmarks.workloads.workload import Data, Form, Tensors, Workload


def gpu_workloads(tiny: bool = False) -> dict[str, Workload]:
    families = dense, ragged, recurrent, attention
    return {workload.name: workload for family in families for workload in family.for_gpu(tiny)}


def cpu_workloads(tiny: bool = False) -> dict[str, Workload]:
    families = dense, ragged, recurrent, matrices, attention, small
    return {workload.name: workload for family in families for workload in family.for_cpu(tiny)}


def brainc_form(workload: Workload, data: Data, given: Tensors, backend: str = "triton", **options: Any) -> Form:
    """The module that a user would call, with its checks of the inputs."""

    def build() -> brainc.Module:
        net = brainc.compile(workload.text, outputs="y", backend=backend, device=data.device, **options)
        with torch.no_grad():
            for name, weight in net.named_parameters():
                weight.copy_(given[name])
        return net

    net = data.once(("brainc", backend, *options.items()), build)
    weights = dict(net.named_parameters())
    names = [name for name in given if name not in weights]
    has_sequences, lengths = data.longest > 1, [workload.lengths_of(name, data) for name in names]

    def run(*operands: Tensor) -> Tensor:
        inputs = map(brainc.Packed, operands, lengths) if has_sequences else operands
        y = net(**dict(zip(names, inputs, strict=True)))["y"]
        return y if isinstance(y, Tensor) else y.values

    return Form(run, [given[name] for name in names], weights=weights)
