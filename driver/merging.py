"""Puts together the results for the parts into which data was split."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.tables import Rows, Table
from brainc.driver.updates import placeholder
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Value
from brainc.lowering.lower import lower
from brainc.lowering.rules.context import Feed
from brainc.runtime.backends import Backend, Function
from brainc.runtime.dtypes import DTYPES, TORCH_TYPES
from brainc.runtime.layout import Layouts


class Adder:
    """Adds up like sets of tensors on the back end, without waiting for the device."""

    def __init__(self, backend: Backend, tables: Mapping[str, Table] | None = None) -> None:
        """A tensor that is named in `tables` holds some rows of its table, and their number varies."""
        self.backend, self._tables = backend, tables or {}
        self._functions: dict[tuple[object, ...], Function] = {}

    def _input(self, role: str, name: str, like: Tensor) -> Value:
        if table := self._tables.get(name):
            return table.placeholder(f"{role} {name}", DTYPES[like.dtype])
        return placeholder(f"{role} {name}", tuple(like.shape), DTYPES[like.dtype])

    def __call__(
        self, total: Mapping[str, Tensor], part: Mapping[str, Tensor], weight: int = 1, rows: Rows | None = None
    ) -> dict[str, Tensor]:
        """An empty `total` stands for zeros."""
        if not total:
            return dict(part)
        if (key := (weight, *part)) not in self._functions:
            graph = {}
            for name, tensor in part.items():
                term = self._input("part", name, tensor)
                graph[name] = b.add(self._input("total", name, tensor), term if weight == 1 else b.mul(term, weight))
            self._functions[key] = self.backend.function(graph)
        tensors = {f"total {name}": x for name, x in total.items()} | {f"part {name}": x for name, x in part.items()}
        return self._functions[key](tensors, Layouts(rows.layouts if rows else {}, 1))


class Merger:
    """Combines a reduction's results for the minibatches, in double precision."""

    def __init__(self, reduction: str) -> None:
        self._mean = reduction == "mean"
        combiners = {"prod": torch.mul, "max": torch.maximum, "min": torch.minimum, "logsum": torch.logaddexp}
        self._combine = combiners.get(reduction, torch.add)
        self._merged: Tensor | None = None
        self._rows = 0

    def add(self, part: Tensor, rows: int = 1) -> None:
        """`part` is the reduction of that many rows."""
        part = part.double()
        if self._merged is None or not self._rows:  # the mean of no rows is kept only while there are no others
            self._merged = part * rows if self._mean and rows else part
        elif rows:
            self._merged = self._combine(self._merged, part * rows if self._mean else part)
        self._rows += rows

    def result(self) -> Tensor:
        assert self._merged is not None
        return self._merged / self._rows if self._mean and self._rows else self._merged


class Reducer:
    """Finds some reductions over the batch, for data that comes in parts. Later graphs can take them as given."""

    def __init__(self, model: BoundNetwork, nodes: Sequence[Node], feeds: Mapping[str, Feed]) -> None:
        results = {node.name: node for node in nodes}
        operands = {f"operand of {node.name}": node.inputs[0] for node in nodes}
        values = lower(model.network, results | operands, model.precision, feeds).exact
        self._function = model.backend.function({name: values[name] for name in results})
        self._reductions = {node.name: node.attrs["reduction"] for node in nodes}
        self._axes = {name: values[f"operand of {name}"].axis for name in results}
        self._dtype = TORCH_TYPES[model.precision.computed_in]

    def __call__(self, parts: Iterable[tuple[Mapping[str, Tensor], Layouts]]) -> dict[str, Tensor]:
        mergers = {name: Merger(reduction) for name, reduction in self._reductions.items()}
        for tensors, layouts in parts:
            for name, part in self._function(tensors, layouts).items():
                axis = self._axes[name]
                mergers[name].add(part, layouts[axis].count if axis else 1)
        return {name: merger.result().to(self._dtype) for name, merger in mergers.items()}
