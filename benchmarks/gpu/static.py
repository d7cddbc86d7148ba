"""What can be known of a workload without a GPU, for the very plans that the module would launch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benchmarks.report import Record
from benchmarks.workloads.workload import PASSES, Data, Tensors, Workload
from brainc._tensors import Packed, accept
from brainc.cli.compile import build_all, step_name
from brainc.driver.feeding import bind, feeds_of
from brainc.driver.selection import Selection
from brainc.dsl.reader import parse_network
from brainc.kernels.triton.emit import emit_plan
from brainc.kernels.triton.kernel import Kernel
from brainc.kernels.triton.recurrences.scans import AHEAD
from brainc.kernels.triton.shapes import gpu_shape
from brainc.kernels.triton.targets import GpuBinary, NvidiaBinary
from brainc.lowering.ir.graph import DType
from brainc.lowering.lower import lower
from brainc.lowering.schedule.autograd_plans import AutogradPlans
from brainc.lowering.schedule.groups import Form
from brainc.lowering.schedule.plan import Plan, schedule
from brainc.lowering.schedule.traffic import Traffic
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.traffic import measure_traffic


@dataclass(frozen=True)
class Cost:
    plans: list[Traffic]
    least: int  # every input and incoming gradient read once, every result and gradient written once


class _Saved(dict[str, Tensor]):
    """The backward plan's inputs. Those that the forward plan saves are computed only if an index needs them."""

    def __init__(self, tensors: Mapping[str, Tensor], forward: Plan, *context: Any) -> None:
        super().__init__(tensors)
        self._forward, (self._layouts, self._device) = forward, context

    def __missing__(self, name: str) -> Tensor:
        return TorchProgram({name: self._forward.outputs[name]}, self._device)(self, self._layouts)[name]


def traffic_of(workload: Workload, data: Data, given: Tensors) -> tuple[Cost, Cost]:
    """Forward, and forward and backward."""
    network = parse_network(workload.text)
    selection = Selection(network, {"y": network.find("y")}, DType.FLOAT)
    packed = {node: Packed(given[node.name], workload.lengths_of(node.name, data)) for node in selection.inputs}
    fed = {node.name: accept(node, x, data.device, torch.float32) for node, x in packed.items()}
    lowering = lower(network, selection.outputs, DType.FLOAT, feeds_of({}, fed))
    tensors, layouts = bind(selection.inputs, fed)
    wanted = {name: lowering.sources[name] for name, x in given.items() if x.requires_grad}
    both = AutogradPlans(lowering.outputs, wanted, schedule, sparse_gradients=False)
    known = _Saved({**given, **tensors}, both.forward, layouts, data.device)
    plans = schedule(lowering.outputs), both.forward, both.backward(both.differentiable)
    alone, forward, backward = (measure_traffic(plan, known, layouts, data.device) for plan in plans)
    gradients = alone.size(lowering.outputs["y"]) + sum(map(alone.size, wanted.values()))
    return Cost([alone], alone.least()), Cost([forward, backward], alone.least() + gradients)


def describe(workload: Workload) -> Iterator[Record]:
    data = Data(workload.lengths, torch.device("cpu"), filled=False)
    costs = traffic_of(workload, data, workload.tensors(data))
    for which, cost in zip(PASSES, costs, strict=True):
        steps = [step for traffic in cost.plans for step in _steps(traffic)]
        yield {"workload": workload.name, "pass": which, "least": cost.least, "steps": steps}


def _steps(traffic: Traffic) -> Iterator[Record]:
    kernels = emit_plan(traffic.plan)
    binaries = build_all(kernels, "sm_90")
    for i, step in enumerate(traffic.plan.steps):
        entry = {"name": step_name(step, kernels.get(i)), "form": step.group.form, "bytes": traffic.moved(step)}
        entry |= {"per_time_step": step.loop is not None, "strategy": step.strategy and step.strategy[0]}
        if binary := binaries.get(i):
            entry |= {"load_bits": binary.widest_load, "registers": binary.registers, "spills": binary.spill_bytes}
            entry["instructions"] = instructions(kernels[i], binary)
        yield entry


def instructions(kernel: Kernel, binary: GpuBinary) -> int | None:
    """For each time step of a cell in registers, and for each element of a scan. Their loops hold no others."""
    assert isinstance(binary, NvidiaBinary)
    if kernel.geometry.form is Form.SCAN:
        shape = gpu_shape(kernel.geometry)
        return math.ceil(binary.last_loop / (AHEAD * max(shape.SEQS * shape.COLS // (32 * shape.warps), 1)))
    return binary.last_loop if kernel.geometry.warps else None
