"""Running sequences a piece at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from brainc._selection import Selection
from brainc.dsl.diagnostics import Diagnostic, Error, error
from brainc.dsl.graph import Node
from brainc.dsl.types import PER_SEQUENCE
from brainc.lowering.rules.delays import carried_types
from brainc.lowering.values import DType, Type
from brainc.runtime.frame import TORCH_TYPES

if TYPE_CHECKING:
    from brainc._module import Module

_WHOLE_SEQUENCES = ("FutureValue", "SequenceFirst", "SequenceLast", "TimeSlice", "OptimizedRNNStack")
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


def _needs_whole_sequences(node: Node, outputs: Mapping[str, Node]) -> bool:
    name = node.op.name
    if name == "Where":  # fractions would add up across pieces, and its results count from a piece's start
        return node.inputs[0].op.name not in _COMPARISONS or node in outputs.values()
    if name == "PackedIndex":
        return node.inputs[1].op.name != "Where"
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


class Stream:
    """Made by `Module.stream`. Sequence i of each call continues sequence i of the call before.

    Gradients stop at the start of a piece, which is truncated backpropagation.
    """

    def __init__(self, module: Module) -> None:
        check_streamable(module._selection)
        self._module = module
        self._delays = [node for node in module._selection.nodes if node.op.name == "PastValue"]
        self._state: dict[str, Tensor] = {}

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        return self._module._compute(inputs, self)

    def _types(self) -> dict[str, Type]:
        real = DType.DOUBLE if self._module._brainc_like.dtype is torch.float64 else DType.FLOAT
        return {name: type for node in self._delays for name, type in carried_types(node, real).items()}

    def _carried(self, sequences: int) -> dict[str, Tensor]:
        device, carried = self._module._brainc_like.device, {}
        for name, type in self._types().items():
            tensor = self._state.get(name)
            if tensor is None:
                tensor = torch.zeros(sequences, *type.shape, dtype=TORCH_TYPES[type.dtype], device=device)
            elif len(tensor) != sequences:
                raise error(
                    f"the stream has {len(tensor)} sequences, and this call {sequences}",
                    help="give an empty piece for a sequence that has no more steps, or call `reset()` first",
                )
            carried[name] = tensor.to(device, TORCH_TYPES[type.dtype])
        return carried

    def reset(self, sequences: Sequence[int] | None = None) -> None:
        """Starts new sequences in these places; by default in all, and then their number may change."""
        if sequences is None:
            self._state = {}
            return
        for name, tensor in self._state.items():
            if outside := [i for i in sequences if not 0 <= i < len(tensor)]:
                raise error(f"the stream has {len(tensor)} sequences, so there is no sequence {outside[0]}")
            self._state[name] = tensor.index_fill(
                0, torch.tensor(sequences, dtype=torch.int64, device=tensor.device), 0
            )

    def state_dict(self) -> dict[str, Tensor]:
        """For each `PastValue`, NAME.history and NAME.steps, with a row for each sequence. Empty before any call."""
        return {name: tensor.clone() for name, tensor in self._state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        types = self._types()
        if state and (odd := sorted(state.keys() ^ types.keys())):
            problem = "lacks" if odd[0] in types else "has the unknown entry"
            raise error(f"the state {problem} `{odd[0]}`", help="it must come from a stream of the same network")
        for name, tensor in state.items():
            shape = (len(next(iter(state.values()))), *types[name].shape)
            if tensor.shape != shape:
                raise error(f"the state's `{name}` has the shape {tuple(tensor.shape)}, and needs {shape}")
        self._state = {name: tensor.detach().clone() for name, tensor in state.items()}
