"""Sequences that come a piece at a time: which networks can take them, and the state between the pieces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.network.graph import Node
from brainc.dsl.network.types import PER_SEQUENCE
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Origin, Value
from brainc.lowering.rules.delays import carried_types
from brainc.lowering.rules.elementwise import COMPARISONS
from brainc.runtime.backends import Backend, Function
from brainc.runtime.dtypes import TORCH_TYPES
from brainc.runtime.layout import Layouts

_WHOLE_SEQUENCES = ("FutureValue", "SequenceFirst", "SequenceLast", "TimeSlice", "OptimizedRNNStack")


def counts_across_batch(node: Node) -> bool:
    """Whether it takes positions in the packed buffer that `PackedIndex` did not make, or computes with those."""
    gathers = node.op.name == "GatherPacked" and node.inputs[1].type.axis is not None
    index = 0 if gathers else 1 if node.op.name == "ScatterPacked" else None
    return any((x.op.name == "PackedIndex") != (i == index) for i, x in enumerate(node.inputs))


def _needs_whole_sequences(node: Node, outputs: Mapping[str, Node]) -> bool:
    name = node.op.name
    if name == "Where":  # fractions would add up across pieces, and its results count from a piece's start
        return node.inputs[0].op.name not in COMPARISONS or node in outputs.values()
    if name == "PackedIndex":
        return node.inputs[1].op.name != "Where" or node in outputs.values()
    if counts_across_batch(node):
        return True
    if name == "PastValue" and node.type.axis == PER_SEQUENCE:
        return True
    counts_steps = any(x.op.name == "Where" for x in node.inputs)
    return counts_steps or name in _WHOLE_SEQUENCES or node.attrs.get("over") == "sequence"


def check_streamable(selection: Selection) -> None:
    faults = [
        Diagnostic(
            f"`{node.name}` ({node.title}) needs whole sequences, so it cannot be run on pieces of them",
            node.span,
            help="make the condition a comparison, as in `keep > 0`"
            if node.op.name == "Where" and node not in selection.outputs.values()
            else "call the network itself with whole sequences, or choose outputs that look only at the past",
        )
        for node in selection.nodes
        if _needs_whole_sequences(node, selection.outputs)
    ]
    if faults:
        raise Error(*faults)


class Carried:
    """The recurrent state of truncated backpropagation: a row for each slot, of which a worker keeps its own."""

    def __init__(self, nodes: Sequence[Node], real: DType, backend: Backend) -> None:
        delays = (node for node in nodes if node.op.name == "PastValue" and node.type.axis)
        self._types = {name: type for node in delays for name, type in carried_types(node, real).items()}
        self._backend = backend
        self._reset: Function | None = None
        self.tensors: dict[str, Tensor] = {}
        self._next: dict[str, Tensor] = {}

    def _zeros(self, slots: int) -> dict[str, Tensor]:
        return {
            name: torch.zeros(slots, *type.shape, dtype=TORCH_TYPES[type.dtype]).to(self._backend.device)
            for name, type in self._types.items()
        }

    def advance(self, starts: np.ndarray) -> None:
        """Goes on to the next minibatch, whose slots begin new sequences where `starts` says so."""
        if not self._types:
            return
        slots, self.tensors = len(starts), self._next or self._zeros(len(starts))
        if self._reset is None:  # a slot with no steps behind it reads no history
            counts = {name: type for name, type in self._types.items() if type.dtype is DType.INDEX}
            steps = {name: Value(p.Input(name), (), type, Origin(name)) for name, type in counts.items()}
            goes_on = Value(p.Input("goes on"), (), next(iter(counts.values())), Origin("goes on"))
            self._reset = self._backend.function({name: b.mul(x, goes_on) for name, x in steps.items()})
        flags = torch.from_numpy(1 - starts.astype(np.int64)).to(self._backend.device, non_blocking=True)
        self.tensors |= self._reset(self.tensors | {"goes on": flags}, Layouts({}, slots))
        self._next = {name: x.clone() for name, x in self.tensors.items()}

    def of(self, begin: int, end: int) -> dict[str, Tensor]:
        return {name: x[begin:end] for name, x in self.tensors.items()}

    def keep(self, begin: int, end: int, updates: Mapping[str, Tensor]) -> None:
        for name, update in updates.items():
            self._next[name][begin:end] = update

    def clear(self) -> None:
        """An epoch finishes the sequences that it begins."""
        self._next = {}
