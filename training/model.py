"""A network whose parameters are on a device, and the small graphs that keep its books there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainc.dsl.diagnostics import error
from brainc.dsl.graph import Network, Node
from brainc.formats.data import Csr, Minibatch
from brainc.lowering import build as b
from brainc.lowering import primitives as p
from brainc.lowering.context import Feed
from brainc.lowering.lower import INPUTS, STATISTICS, needed_nodes
from brainc.lowering.values import DType, Origin, Shape, Type, Value
from brainc.runtime.backends import Backend, Function
from brainc.runtime.frame import TORCH_TYPES
from brainc.runtime.layout import Layouts
from brainc.training.feeding import bind, from_samples, parameter_tensor
from brainc.training.selection import Selection

Arrays = dict[str, np.ndarray]
_DTYPES = {TORCH_TYPES[dtype]: dtype for dtype in DType}


def placeholder(name: str, shape: Shape, dtype: DType, *, parameter: bool = False) -> Value:
    return Value(p.Input(name, parameter), (), Type(shape, dtype), Origin(name))


def to_host(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.to("cpu", copy=True).contiguous().numpy() for name, tensor in tensors.items()}


def commit(tensors: dict[str, Tensor], new: Mapping[str, Tensor], backend: Backend) -> None:
    """A CUDA graph holds its parameters' addresses, so for the triton back end they stay where they are."""
    if backend.name == "torch":
        tensors.update(new)
    elif new:
        torch._foreach_copy_([tensors[name] for name in new], list(new.values()))


def lacks_value(node: Node) -> bool:
    return node.op.name in STATISTICS and "values" not in node.attrs


def inputs_of(network: Network, roots: Iterable[Node]) -> list[Node]:
    return [node for node in needed_nodes(network, roots) if node.op.name in INPUTS]


@contextmanager
def with_options(nodes: Iterable[Node], options: Mapping[str, Any]) -> Iterator[None]:
    """Lowers or saves these nodes as if they had been written with other options."""
    before = {node: (node.options, node.attrs) for node in nodes}
    for node in before:
        node.options, node.attrs = {**node.options, **options}, {**node.attrs, **options}
    try:
        yield
    finally:
        for node, kept in before.items():
            node.options, node.attrs = kept


class Model:
    """Holds what `roots` are computed from. Statistics without a value are left for `precompute`."""

    def __init__(self, network: Network, roots: Sequence[Node], precision: DType, backend: Backend) -> None:
        self.network, self.precision, self.backend = network, precision, backend
        selection = Selection(network, {node.name: node for node in roots}, precision)
        self.normalizations = [node for node in selection.nodes if node.op.name == "BatchNormalization"]
        running = {state.name for node in self.normalizations for state in node.inputs[3:]}
        self.tensors = {
            node.name: parameter_tensor(node, {}, precision, backend.device)
            for node in selection.parameters(running)
            if not lacks_value(node)
        }

    def inputs(self, roots: Sequence[Node]) -> list[Node]:
        if not (found := inputs_of(self.network, roots)):
            raise error(f"`{roots[0].name}` depends on no input, so there is no data to go through", roots[0].span)
        return found

    def set(self, arrays: Mapping[str, np.ndarray]) -> None:
        dtype = TORCH_TYPES[self.precision]
        self.tensors |= {name: torch.tensor(x, dtype=dtype, device=self.backend.device) for name, x in arrays.items()}

    def feeds(self, minibatch: Minibatch) -> dict[str, Feed]:
        feeds = dict.fromkeys(self.tensors, Feed(self.precision))
        return feeds | {name: Feed(self.precision, name in sparse_streams(minibatch)) for name in minibatch.streams}

    def supply(self, inputs: Sequence[Node], minibatch: Minibatch) -> tuple[dict[str, Tensor], Layouts]:
        fed = {n.name: from_samples(minibatch.streams[n.name], self.precision, self.backend.device) for n in inputs}
        tensors, layouts = bind(inputs, fed, minibatch.ids)
        return tensors | self.tensors, layouts


def sparse_streams(minibatch: Minibatch) -> tuple[str, ...]:
    return tuple(name for name, samples in minibatch.streams.items() if isinstance(samples.data, Csr))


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
                form = tuple(tensor.shape), _DTYPES[tensor.dtype]
                term = placeholder(f"part {name}", *form)
                graph[name] = b.add(placeholder(f"total {name}", *form), term if weight == 1 else b.mul(term, weight))
            self._functions[key] = self._backend.function(graph)
        tensors = {f"total {name}": x for name, x in total.items()} | {f"part {name}": x for name, x in part.items()}
        return self._functions[key](tensors, Layouts({}, 0))
