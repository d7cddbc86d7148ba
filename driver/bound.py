"""A network whose parameters are on a device, and which is fed minibatches from files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainc.driver.feeding import Fed, bind, feeds_of, from_samples, parameter_tensor
from brainc.driver.parameters import Arrays, lacks_value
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


class BoundNetwork:
    """Holds the parameters that a selection is computed from, and adds a minibatch's inputs to them.

    `given` values replace the network's own. A statistic that has neither has no tensor until it is `set`.
    If the precision is `mixed`, a half type is only that of products, and parameters and inputs are held in float.
    """

    def __init__(
        self, selection: Selection, backend: Backend, given: Arrays | None = None, *, mixed: bool = False
    ) -> None:
        self.selection, self.backend = selection, backend
        self.network, self.precision = selection.network, selection.precision
        self.held = self.precision.computed_in if mixed else self.precision
        self.normalizations = [node for node in selection.nodes if node.op.name == "BatchNormalization"]
        # After its operand, scale and bias, a normalisation has its running mean, variance and count.
        self.running = list(dict.fromkeys(state for node in self.normalizations for state in node.inputs[3:]))
        self._input_types = {name: self.held if mixed else x.dtype for name, x in selection.declared_feeds().items()}
        given = given or {}
        for name, array in given.items():
            _check_range(name, array, self.held)
        self.tensors = {
            node.name: parameter_tensor(node, given, self.held, backend.device)
            for node in selection.parameters(given)
            if node.name in given or not lacks_value(node)
        }

    @classmethod
    def for_training(cls, network: Network, roots: Sequence[Node], precision: DType, backend: Backend) -> BoundNetwork:
        """It also holds the running statistics that start as constants, since training changes them."""
        bound = cls(Selection.of(network, roots, precision), backend, mixed=True)
        for node in bound.selection.parameters(state.name for state in bound.running):
            if node.name not in bound.tensors and not lacks_value(node):
                bound.tensors[node.name] = parameter_tensor(node, {}, bound.held, backend.device)
        return bound

    def inputs(self, roots: Sequence[Node]) -> list[Node]:
        """Those that a reader must give for these nodes."""
        if not (found := [node for node in needed_nodes(self.network, roots) if node.op.name in INPUTS]):
            raise error(f"`{roots[0].name}` depends on no input, so there is no data to go through", roots[0].span)
        return found

    def set(self, arrays: Mapping[str, np.ndarray]) -> None:
        dtype = TORCH_TYPES[self.held]
        self.tensors |= {name: torch.tensor(x, dtype=dtype, device=self.backend.device) for name, x in arrays.items()}

    def feeds(self, minibatch: Minibatch) -> dict[str, Feed]:
        """The forms of what `supply` gives. All minibatches of one source have the same inputs sparse."""
        return feeds_of(self.tensors, self._fed(minibatch, minibatch.streams.keys() & self._input_types.keys()))

    def supply(self, minibatch: Minibatch, inputs: Sequence[Node] | None = None) -> tuple[dict[str, Tensor], Layouts]:
        """All that a graph reads, if it needs only these `inputs`; by default it may need all of the selection's."""
        tensors, layouts = self.data(minibatch, self.selection.inputs if inputs is None else inputs)
        tensors |= self.tensors
        return tensors, layouts

    def data(self, minibatch: Minibatch, inputs: Sequence[Node]) -> tuple[dict[str, Tensor], Layouts]:
        """As `supply`, but without the parameters."""
        return bind(inputs, self._fed(minibatch, [node.name for node in inputs]), minibatch.ids)

    def _fed(self, minibatch: Minibatch, names: Iterable[str]) -> dict[str, Fed]:
        fed = {}
        for name in names:
            samples, dtype = minibatch.streams[name], self._input_types[name]
            _check_range(name, samples.data.values if isinstance(samples.data, Csr) else samples.data, dtype)
            fed[name] = from_samples(samples, dtype, self.backend.device)
        return fed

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


def to_host(tensors: Mapping[str, Tensor], *, copy: bool = True) -> Arrays:
    """Without `copy`, an array may share its tensor's memory."""
    return {name: tensor.to("cpu", copy=copy).contiguous().numpy() for name, tensor in tensors.items()}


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


def _check_range(name: str, values: np.ndarray, dtype: DType) -> None:
    """Files are read as float32, which holds more than half precision does."""
    if dtype is DType.HALF:
        with np.errstate(over="ignore"):
            lost = values[np.isinf(values.astype(np.float16)) & np.isfinite(values)]
        if lost.size:
            message = f"`{name}` holds {lost[0]:g}, and half precision ends at 65504"
            raise error(message, help="use --precision bfloat16 or float")
