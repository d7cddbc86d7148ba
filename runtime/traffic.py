"""Finds, in a minibatch, the indices that decide how many bytes a plan moves."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from brainc.lowering.schedule.steps import Plan
from brainc.lowering.schedule.traffic import Traffic, deciding_values
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts


def measure_traffic(plan: Plan, tensors: Mapping[str, torch.Tensor], layouts: Layouts, device: torch.device) -> Traffic:
    """It runs no loop, so `layouts` must already hold the axis of any `Where` that depends on one."""
    wanted = {str(number): value for number, value in enumerate(deciding_values(plan))}
    with torch.no_grad():
        found = TorchProgram(wanted, device)(tensors, layouts)
    return Traffic(plan, layouts.__getitem__, {value: found[key].cpu().numpy() for key, value in wanted.items()})
