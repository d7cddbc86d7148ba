"""Every workload, and brainc's form of one."""

from __future__ import annotations

import torch
from torch import Tensor

import brainc
from benchmarks import dense, ragged, recurrent
from benchmarks.workload import Data, Form, Tensors, Workload


def workloads(tiny: bool = False) -> dict[str, Workload]:
    return {workload.name: workload for family in (dense, ragged, recurrent) for workload in family.workloads(tiny)}


def brainc_form(workload: Workload, data: Data, given: Tensors, backend: str = "triton", tune: bool = False) -> Form:
    """The module that a user would call, with its checks of the inputs."""
    net = brainc.compile(workload.text, outputs="y", backend=backend, device=data.device, tune=tune)
    weights = dict(net.named_parameters())
    with torch.no_grad():
        for name, weight in weights.items():
            weight.copy_(given[name])
    names = [name for name in given if name not in weights]

    def run(*operands: Tensor) -> Tensor:
        inputs = operands if workload.family == "dense" else [brainc.Packed(x, data.lengths) for x in operands]
        y = net(**dict(zip(names, inputs, strict=True)))["y"]
        return y.values if isinstance(y, brainc.Packed) else y

    return Form(run, [given[name] for name in names], weights=weights)
