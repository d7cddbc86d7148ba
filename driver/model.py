"""A network whose parameters are on a device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainc.driver.feeding import Arrays, bind, from_samples, lacks_value, no_value, parameter_tensor
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import Diagnostic, error
from brainc.dsl.network.graph import Network, Node
from brainc.formats.data import Csr, Minibatch
from brainc.lowering.ir.graph import DType
from brainc.lowering.lower import INPUTS, needed_nodes
from brainc.lowering.rules.context import Feed
from brainc.runtime.backends import Backend
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts


def to_host(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.to("cpu", copy=True).contiguous().numpy() for name, tensor in tensors.items()}


def require_statistics(network: Network, nodes: Sequence[Node]) -> None:
    for node in filter(lacks_value, needed_nodes(network, nodes)):
        raise no_value(node, "it gets one in a `train` command; use the model which that saves")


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
        # After its operand, scale and bias, a normalisation has its running mean, variance and count.
        self.running = list(dict.fromkeys(state for node in self.normalizations for state in node.inputs[3:]))
        self.tensors = {
            node.name: parameter_tensor(node, {}, precision, backend.device)
            for node in selection.parameters(state.name for state in self.running)
            if not lacks_value(node)
        }

    def inputs(self, roots: Sequence[Node]) -> list[Node]:
        if not (found := [node for node in needed_nodes(self.network, roots) if node.op.name in INPUTS]):
            raise error(f"`{roots[0].name}` depends on no input, so there is no data to go through", roots[0].span)
        return found

    def set(self, arrays: Mapping[str, np.ndarray]) -> None:
        dtype = TORCH_TYPES[self.precision]
        self.tensors |= {name: torch.tensor(x, dtype=dtype, device=self.backend.device) for name, x in arrays.items()}

    def unfit_statistics(self, values: Mapping[str, np.ndarray]) -> Iterator[Diagnostic]:
        """Training normalises by each minibatch's own statistics, so its criterion does not show these."""
        for node in self.normalizations:
            for state, what in zip(node.inputs[3:], ("mean", "variance"), strict=False):
                if not np.isfinite(values[state.name]).all():
                    yield Diagnostic(
                        f"the running {what} `{state.name}` is not finite, so the saved model will give wrong results",
                        node.span,
                        help=f"`{node.inputs[0].describe()}` may be too large: scale the data, or lower the rate",
                        severity="warning",
                    )

    def feeds(self, minibatch: Minibatch) -> dict[str, Feed]:
        feeds = dict.fromkeys(self.tensors, Feed(self.precision))
        return feeds | {name: Feed(self.precision, name in sparse_streams(minibatch)) for name in minibatch.streams}

    def supply(self, inputs: Sequence[Node], minibatch: Minibatch) -> tuple[dict[str, Tensor], Layouts]:
        fed = {n.name: from_samples(minibatch.streams[n.name], self.precision, self.backend.device) for n in inputs}
        tensors, layouts = bind(inputs, fed, minibatch.ids)
        return tensors | self.tensors, layouts


def sparse_streams(minibatch: Minibatch) -> tuple[str, ...]:
    return tuple(name for name, samples in minibatch.streams.items() if isinstance(samples.data, Csr))
