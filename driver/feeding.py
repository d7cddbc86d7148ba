"""Turns inputs and parameters into the tensors that a graph reads, and checks that the inputs' sequences agree."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label
from brainc.dsl.network.graph import Network, Node
from brainc.formats.data import Csr, Samples
from brainc.formats.initial import initial_value
from brainc.formats.parameters import read_parameters
from brainc.lowering.ir.graph import Axis, DType
from brainc.lowering.lower import PARAMETER, STATISTICS
from brainc.lowering.rules.context import shape_of
from brainc.lowering.sparse import entries_axis
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layout, Layouts

Arrays = dict[str, np.ndarray]


@dataclass(slots=True)
class Fed:
    """One input of one minibatch. A sparse one has `entries`, and `values` are then its entries' weights."""

    values: Tensor
    layout: Layout
    entries: tuple[Tensor, Layout] | None = None  # the indices, and how many each sample has


def from_samples(samples: Samples, dtype: DType, device: torch.device) -> Fed:
    data = samples.data
    rows = len(data.indptr) - 1 if isinstance(data, Csr) else len(data)
    layout = Layout.singles(rows) if samples.lengths is None else Layout.of(samples.lengths)
    if isinstance(data, Csr):  # a blocking upload would wait for all that the GPU still has to do
        entries = torch.tensor(data.indices).to(device, non_blocking=True), Layout.of(np.diff(data.indptr))
        return Fed(torch.tensor(data.values).to(device, TORCH_TYPES[dtype], non_blocking=True), layout, entries)
    return Fed(torch.from_numpy(data).to(device, TORCH_TYPES[dtype], non_blocking=True), layout)


def bind(
    inputs: Sequence[Node], fed: Mapping[str, Fed], ids: np.ndarray | None = None
) -> tuple[dict[str, Tensor], Layouts]:
    tensors: dict[str, Tensor] = {}
    layouts = Layouts({}, fed[inputs[0].name].layout.sequences if inputs else 0, ids)
    first_on: dict[Axis, Node] = {}
    for node in inputs:
        assert node.type.axis is not None
        given, axis = fed[node.name], Axis(node.type.axis.name)
        if given.layout.sequences != layouts.sequences:
            counts = f"{layouts.sequences} and {given.layout.sequences}"
            message = f"the inputs `{inputs[0].name}` and `{node.name}` have different numbers of sequences: {counts}"
            raise Error(Diagnostic(message, node.span, help="an input without lengths has a sequence for each sample"))
        first = first_on.setdefault(axis, node)
        if layouts.setdefault(axis, given.layout) is not given.layout:
            layouts.require_equal(layouts[axis], given.layout, _unequal(first, node))
        if given.entries:
            tensors[f"{node.name}.values"] = given.values
            tensors[f"{node.name}.indices"], layouts[entries_axis(node.name, axis)] = given.entries
        else:
            tensors[node.name] = given.values
    return tensors, layouts


def _unequal(first: Node, second: Node) -> Diagnostic:
    return Diagnostic(
        f"the inputs `{first.name}` and `{second.name}` share a dynamic axis, but their sequences differ in length",
        second.span,
        (Label(first.span, "on the same axis"),),
        help="give one an axis of its own, with `t = DynamicAxis ()` and `Input {..., dynamicAxis=t}`; "
        "`BS.Sequences.Last` then makes one sample of each sequence, to meet one label a sequence",
    )


def host_type(precision: DType) -> np.dtype:
    return np.dtype(precision.computed_in.value)


def stored_parameters(
    network: Network, path: str | PathLike[str], precision: DType, warn: Callable[[Diagnostic], None]
) -> dict[str, np.ndarray]:
    """A parameter file's values, by node name. The file may use any of a node's top-level names."""
    named = network.named(PARAMETER, *STATISTICS)
    values = read_parameters(path, {name: shape_of(n) for name, n in named.items()}, host_type(precision), warn)
    return {named[name].name: value for name, value in values.items()}


def lacks_value(node: Node) -> bool:
    return node.op.name in STATISTICS and "values" not in node.attrs


def no_value(node: Node, help: str) -> Error:
    message = f"`{node.name}` is the {node.op.name} of the training data, and has not been given a value"
    return Error(Diagnostic(message, node.span, help=help))


def parameter_tensor(node: Node, given: Mapping[str, np.ndarray], precision: DType, device: torch.device) -> Tensor:
    if lacks_value(node) and node.name not in given:
        raise no_value(node, "give it under this name in the file of --params")
    try:
        value = (
            given[node.name] if node.name in given else initial_value(node.type.shape, node.attrs, host_type(precision))
        )
    except Error as fault:
        raise Error(*(replace(d, span=d.span or node.span) for d in fault.diagnostics)) from None
    make = torch.tensor if node.name in given else torch.as_tensor  # a fresh value needs no copy
    return make(value, dtype=TORCH_TYPES[precision], device=device)
