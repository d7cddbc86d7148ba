"""Functions that hand over some of their results while they still compute the others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from brainc.lowering.ir.graph import Value, storage
from brainc.lowering.schedule.cutting import cut
from brainc.lowering.schedule.steps import Plan
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts

Function = Callable[[Mapping[str, Tensor], Layouts], dict[str, Tensor]]
Receiver = Callable[[dict[str, Tensor]], None]


class StagedFunction(Protocol):
    """Returns all its results. Before that, `receive` may be given some of them, which it must not change."""

    def __call__(
        self, tensors: Mapping[str, Tensor], layouts: Layouts, receive: Receiver | None = None, /
    ) -> dict[str, Tensor]: ...


class StagedPlan:
    """Runs a plan, and stops to hand over its results whenever one of the `groups` of them is complete.

    `function_of` takes a plan, and those of its outputs that need only hold until its next call, as the `lent` ones do.
    """

    def __init__(
        self,
        plan: Plan,
        groups: Sequence[Collection[str]],
        lent: Collection[str],
        function_of: Callable[[Plan, Collection[str]], Function],
    ) -> None:
        plans = cut(plan, groups)
        lasting = {storage(value) for name, value in plan.outputs.items() if name not in lent}
        last_user = {name: part for part in plans for name in (*part.outputs, *part.inputs)}
        self._stages = []
        for part in plans:
            buffers = {value: name for name, value in part.outputs.items()}
            function = function_of(part, [name for value, name in buffers.items() if value not in lasting])
            done = [(name, buffers[storage(y)], y) for name, y in plan.outputs.items() if storage(y) in buffers]
            self._stages.append((function, done, [name for name, user in last_user.items() if user is part]))

    def __call__(
        self, tensors: Mapping[str, Tensor], layouts: Layouts, receive: Receiver | None = None
    ) -> dict[str, Tensor]:
        held, results = dict(tensors), dict[str, Tensor]()
        for function, done, spent in self._stages:
            held |= function(held, layouts)
            fresh = {name: _shaped(held[buffer], value) for name, buffer, value in done}
            if receive:
                receive(fresh)
            results |= fresh
            for name in spent:
                del held[name]
        return results


def _shaped(buffer: Tensor, value: Value) -> Tensor:
    return buffer.view((len(buffer), *value.shape) if value.axis else value.shape)


@dataclass(frozen=True)
class WithAutograd:
    """The torch back end's results and gradients. Each gradient is handed over as soon as autograd has it."""

    program: TorchProgram  # its output with no name is differentiated
    wanted: Mapping[str, Value]

    def __call__(
        self, tensors: Mapping[str, Tensor], layouts: Layouts, receive: Receiver | None = None
    ) -> dict[str, Tensor]:
        names = {key: value.op.name for key, value in self.wanted.items()}  # type: ignore[attr-defined]
        leaves = {name: tensors[name].detach().requires_grad_() for name in names.values()}
        if receive:
            for key, name in names.items():
                leaves[name].register_post_accumulate_grad_hook(partial(_hand_over, receive, key))
        with torch.enable_grad():
            results = self.program({**tensors, **leaves}, layouts)
            if (total := results.pop("").sum()).requires_grad:
                total.backward()
        for key, name in names.items():
            gradient = leaves[name].grad
            results[key] = torch.zeros_like(leaves[name]) if gradient is None else gradient
        return {name: tensor.detach() for name, tensor in results.items()}


def _hand_over(receive: Receiver, key: str, leaf: Tensor) -> None:
    if leaf.grad is not None:
        receive({key: leaf.grad})
