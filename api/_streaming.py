"""Running sequences a piece at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from brainc.driver.streams import check_streamable
from brainc.dsl.diagnostics.errors import error
from brainc.lowering.ir.graph import DType, Type
from brainc.lowering.rules.delays import carried_types
from brainc.runtime.dtypes import TORCH_TYPES

if TYPE_CHECKING:
    from brainc._module import Module


class Stream:
    """Made by `Module.stream`. Sequence i of each call continues sequence i of the call before.

    Gradients stop at the start of a piece, which is truncated backpropagation.
    """

    __module__ = "brainc"  # pickles name it so

    def __init__(self, module: Module) -> None:
        check_streamable(module._selection)
        self._module = module
        self._state: dict[str, Tensor] = {}

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        return self._module._compute(inputs, self)

    def _types(self) -> dict[str, Type]:
        real = DType.DOUBLE if self._module._brainc_like.dtype is torch.float64 else DType.FLOAT
        delays = (node for node in self._module._selection.nodes if node.op.name == "PastValue")
        return {name: type for node in delays for name, type in carried_types(node, real).items()}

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

    def __getstate__(self) -> dict[str, Any]:
        return {"_module": self._module, "_state": self._state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._module, self._state = state["_module"], state["_state"]
