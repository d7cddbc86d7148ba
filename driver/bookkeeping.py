"""For the small graphs that keep training's books on the device: sums, a learner's step, carried state."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Shape, Type, Value
from brainc.runtime.backends import Backend, Function
from brainc.runtime.dtypes import DTYPES
from brainc.runtime.layout import Layouts


def placeholder(name: str, shape: Shape, dtype: DType, *, parameter: bool = False) -> Value:
    return Value(p.Input(name, parameter), (), Type(shape, dtype), Origin(name))


def commit(tensors: dict[str, Tensor], new: Mapping[str, Tensor], backend: Backend) -> None:
    """A CUDA graph holds its parameters' addresses, so for the triton back end they stay where they are."""
    if backend.name == "torch":
        tensors.update(new)
    elif new:
        torch._foreach_copy_([tensors[name] for name in new], list(new.values()))


class Adder:
    """Adds up like sets of tensors on the back end, without waiting for the device."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._functions: dict[tuple[object, ...], Function] = {}

    def __call__(self, total: Mapping[str, Tensor], part: Mapping[str, Tensor], weight: int = 1) -> dict[str, Tensor]:
        """An empty `total` stands for zeros."""
        if not total:
            return dict(part)
        if (key := (weight, *part)) not in self._functions:
            graph = {}
            for name, tensor in part.items():
                form = tuple(tensor.shape), DTYPES[tensor.dtype]
                term = placeholder(f"part {name}", *form)
                graph[name] = b.add(placeholder(f"total {name}", *form), term if weight == 1 else b.mul(term, weight))
            self._functions[key] = self._backend.function(graph)
        tensors = {f"total {name}": x for name, x in total.items()} | {f"part {name}": x for name, x in part.items()}
        return self._functions[key](tensors, Layouts({}, 0))
