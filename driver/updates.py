"""Graphs are pure, so state comes in as inputs and goes out as further outputs, which are committed after the step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Shape, Type, Value
from brainc.lowering.lower import Lowering
from brainc.runtime.backends import Backend


def placeholder(name: str, shape: Shape, dtype: DType, *, parameter: bool = False) -> Value:
    """An input of a graph that is built by hand, such as a learner's."""
    return Value(p.Input(name, parameter), (), Type(shape, dtype), Origin(name))


def update_outputs(lowering: Lowering) -> dict[str, Value]:
    """The new values of running statistics and of a stream's state, to be computed beside the other outputs."""
    return {f"new {name}": b.stop_gradient(value) for name, value in lowering.updates.items()}


def take_updates(results: dict[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
    """Removes the results of `update_outputs`, and gives them by the names of what they update."""
    return {name: results.pop(f"new {name}").detach() for name in names}


def commit(tensors: dict[str, Tensor], new: Mapping[str, Tensor], backend: Backend) -> None:
    """A CUDA graph holds its parameters' addresses, so for the triton back end they stay where they are.

    Its plans also keep what they have made of parameters, until torch says that those have changed.
    """
    if backend.name != "triton":
        tensors.update(new)
        return
    torch.autograd.graph.increment_version([tensors[name] for name in new])
    if moved := [name for name, tensor in new.items() if tensor.data_ptr() != tensors[name].data_ptr()]:
        torch._foreach_copy_([tensors[name] for name in moved], [new[name] for name in moved])
