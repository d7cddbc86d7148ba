"""Matrices that only multiply sparse inputs. A step of training needs only the rows that its minibatch names."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from brainc.driver.updates import placeholder
from brainc.dsl.network.graph import Node
from brainc.formats.data import Csr, Minibatch
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Origin, Shape, Type, Value
from brainc.runtime.backends import Backend
from brainc.runtime.devices import upload
from brainc.runtime.layout import Layout, Layouts


@dataclass(frozen=True)
class Table:
    """A parameter as a matrix with a row for each word, and the inputs that name its rows.

    It has no inputs if it is read after a delay or a gather: those drop some words, and an initial state brings others.
    """

    name: str
    shape: Shape
    inputs: tuple[str, ...]

    @cached_property
    def axis(self) -> Axis:
        """Of a step's rows. They are one sequence, however many the minibatch has."""
        return Axis(f"rows of {self.name}", repeat=1)

    @cached_property
    def rows(self) -> Value:
        """The numbers of a step's rows, in ascending order."""
        return Value(p.Input(self.axis.name), (), Type((), DType.INDEX, self.axis), Origin(self.axis.name))

    def placeholder(self, name: str, dtype: DType) -> Value:
        """An input that has a value for each of a step's rows."""
        return Value(p.Input(name), (), Type(self.shape[1:], dtype, self.axis), Origin(name))

    def named_in(self, minibatch: Minibatch) -> np.ndarray:
        """A sample may hold several words, each with the whole vocabulary to itself."""
        streams = (minibatch.streams[name].data for name in self.inputs)
        entries = [data.indices if isinstance(data, Csr) else np.flatnonzero(data) for data in streams]
        rows = np.sort(np.concatenate(entries) % self.shape[0])  # `np.unique` hashes them, which takes longer
        return np.concatenate([rows[:1], rows[1:][rows[1:] != rows[:-1]]])


def users_of(parameters: Iterable[Node], nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in parameters}
    for node in nodes:
        for x in users.keys() & node.inputs:
            users[x].append(node)
    return users


def table_of(parameter: Node, users: Sequence[Node]) -> Table | None:
    """None unless CNTK gives the parameter a sparse gradient."""
    if not users or not all(user.op.name == "Times" and user.inputs[1].type.sparse for user in users):
        return None
    counts = {math.prod(user.inputs[1].type.shape[: user.attrs["contracted"]]) for user in users}
    if len(counts) > 1:
        return None
    count, sources = counts.pop(), dict.fromkeys(_behind_views(user.inputs[1]) for user in users)
    inputs = () if any(source.inputs for source in sources) else tuple(source.name for source in sources)
    return Table(parameter.name, (count, parameter.type.size // count), inputs)


def _behind_views(sparse: Node) -> Node:
    while sparse.op.name in ("Pass", "Reshape"):
        sparse = sparse.inputs[0]
    return sparse


@lru_cache(maxsize=256)
def _one_sequence(length: int) -> Layout:
    return Layout(np.array([length]))


class Rows:
    """The rows of some tables that one step touches, as the tensors and layouts that graphs read."""

    def __init__(self, numbers: Mapping[Table, np.ndarray], device: torch.device) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.layouts: dict[Axis, Layout] = {}
        for table, rows in numbers.items():
            self.tensors[table.axis.name] = upload(rows, device, torch.int64)
            self.layouts[table.axis] = _one_sequence(len(rows))


class RowWriter:
    """Stores a step's rows in the tensors that they belong in. Generated kernels do so in place."""

    def __init__(self, tables: Mapping[str, Table], dtype: DType, backend: Backend) -> None:
        """`tables` has the table of each tensor, such as a parameter or a moment of it."""
        self._shapes = {name: table.shape for name, table in tables.items()}
        store, graph = p.Scatter(by_row=False, by_slot=True, overwrites=True), {}
        for name, table in tables.items():
            whole = placeholder(name, table.shape, dtype, parameter=True)
            inputs = whole, table.placeholder(f"new {name}", dtype), table.rows
            graph[name] = Value(store, inputs, whole.type, Origin(f"new {name}"))
        self._function = backend.launching_once().function(graph)

    def __call__(self, tensors: Mapping[str, Tensor], new: Mapping[str, Tensor], rows: Rows) -> dict[str, Tensor]:
        """The whole tensors, which take the place of those that were given."""
        given = dict(rows.tensors)
        for name, shape in self._shapes.items():
            given[name], given[f"new {name}"] = _viewed(tensors[name], shape), new[name]
        stored = self._function(given, Layouts(rows.layouts, 1))
        return {name: _viewed(x, tensors[name].shape) for name, x in stored.items()}


def _viewed(tensor: Tensor, shape: Shape) -> Tensor:
    return tensor if tensor.shape == shape else tensor.view(shape)
