"""Turns inputs and parameters into the tensors that a graph reads, and checks that the inputs' sequences agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brainc.driver.parameters import own_value
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label
from brainc.dsl.network.graph import Node
from brainc.formats.data import Csr, Samples
from brainc.lowering.ir.graph import Axis, DType, plain_axis
from brainc.lowering.rules.context import Feed
from brainc.lowering.sparse import entries_axis
from brainc.runtime.devices import upload
from brainc.runtime.dtypes import DTYPES, TORCH_TYPES
from brainc.runtime.layout import Layout, Layouts

MOST_COPIED = 2**26  # bytes of a parameter; a second copy of a larger one would raise the peak of memory


@dataclass(slots=True)
class Fed:
    """One input of one minibatch. A sparse one has `entries`, and `values` are then its entries' weights."""

    values: Tensor
    layout: Layout
    entries: tuple[Tensor, Layout] | None = None  # the indices, and how many each sample has
    one_hot: bool = False  # `values` are the index of the one entry of each sample


def parameter_tensor(node: Node, given: Mapping[str, np.ndarray], precision: DType, device: torch.device) -> Tensor:
    """The value that is given for the node, or else its own."""
    if node.name in given:
        return torch.tensor(given[node.name], dtype=TORCH_TYPES[precision], device=device)
    value = own_value(node, precision)  # torch's memory starts a cache line, and NumPy's may not
    convert = torch.tensor if value.nbytes <= MOST_COPIED else torch.as_tensor
    return convert(value, dtype=TORCH_TYPES[precision], device=device)


def from_samples(samples: Samples, dtype: DType, device: torch.device) -> Fed:
    data = samples.data
    rows = len(data.indptr) - 1 if isinstance(data, Csr) else len(data)
    layout = Layout.singles(rows) if samples.lengths is None else Layout.of(samples.lengths)
    if not isinstance(data, Csr):
        return Fed(upload(data, device, TORCH_TYPES[dtype]), layout)
    data = data.ascending()
    entries = upload(data.indices.copy(), device, torch.int64), Layout.of(data.indptr[1:] - data.indptr[:-1])
    return Fed(upload(data.values.copy(), device, TORCH_TYPES[dtype]), layout, entries)


def random_key(seed: int, first_sample: int, device: torch.device) -> Tensor:
    """What a graph reads as `RANDOM_KEY`. A part of a minibatch draws the numbers of the samples that it has."""
    return upload(np.array([seed, first_sample], np.int64), device, torch.int64)


def feeds_of(parameters: Mapping[str, Tensor], fed: Mapping[str, Fed]) -> dict[str, Feed]:
    """The forms of these tensors, for which a network is lowered."""
    feeds = {name: Feed(DTYPES[tensor.dtype]) for name, tensor in parameters.items()}
    return feeds | {
        name: Feed(DTYPES[x.values.dtype], x.one_hot or x.entries is not None, x.one_hot) for name, x in fed.items()
    }


def input_axis(node: Node) -> Axis:
    assert node.type.axis is not None
    return plain_axis(node.type.axis.name)


def bind(
    inputs: Sequence[Node], fed: Mapping[str, Fed], ids: np.ndarray | None = None
) -> tuple[dict[str, Tensor], Layouts]:
    """The inputs' tensors under the names that a graph reads, and their axes' layouts. Errors name sequences by id."""
    tensors: dict[str, Tensor] = {}
    layouts = Layouts({}, fed[inputs[0].name].layout.sequences if inputs else 0, ids)
    for node in inputs:
        given, axis = fed[node.name], input_axis(node)
        if given.layout.sequences != layouts.sequences:
            counts = f"{layouts.sequences} and {given.layout.sequences}"
            message = f"the inputs `{inputs[0].name}` and `{node.name}` have different numbers of sequences: {counts}"
            raise Error(Diagnostic(message, node.span, help="an input without lengths has a sequence for each sample"))
        layout = layouts.setdefault(axis, given.layout)
        if layout is not given.layout and not np.array_equal(layout.lengths, given.layout.lengths):
            first = next(other for other in inputs if input_axis(other) == axis)
            layouts.require_equal(layout, given.layout, _unequal(first, node))
        if given.entries:
            tensors[f"{node.name}.values"] = given.values
            tensors[f"{node.name}.indices"], layouts[entries_axis(node.name, axis)] = given.entries
        else:
            tensors[f"{node.name}.indices" if given.one_hot else node.name] = given.values
    return tensors, layouts


def _unequal(first: Node, second: Node) -> Diagnostic:
    return Diagnostic(
        f"the inputs `{first.name}` and `{second.name}` share a dynamic axis, but their sequences differ in length",
        second.span,
        (Label(first.span, "on the same axis"),),
        help="give one an axis of its own, with `t = DynamicAxis ()` and `Input {..., dynamicAxis=t}`; "
        "`BS.Sequences.Last` then makes one sample of each sequence, to meet one label a sequence",
    )
