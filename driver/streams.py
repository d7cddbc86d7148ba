"""The state that a stream carries from one piece of its sequences to the next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Node
from brainc.lowering.ir.graph import DType, Type
from brainc.lowering.rules.delays import carried_types
from brainc.runtime.devices import upload
from brainc.runtime.dtypes import TORCH_TYPES


def state_types(nodes: Iterable[Node], precision: DType) -> dict[str, Type]:
    """The tensors of the state, by the names under which a streaming graph reads and updates them."""
    delays = (node for node in nodes if node.op.name == "PastValue" and node.type.axis)
    return {name: type for node in delays for name, type in carried_types(node, precision.computed_in).items()}


class StreamState:
    """What each delay remembers, with a row for each sequence. Tensors are replaced, and never changed."""

    def __init__(self, tensors: Mapping[str, Tensor] | None = None) -> None:
        self.tensors = dict(tensors or {})  # empty before the first piece

    def for_piece(self, types: Mapping[str, Type], sequences: int, device: torch.device) -> dict[str, Tensor]:
        """What the graph reads for the next piece."""
        found = {}
        for name, type in types.items():
            tensor, dtype = self.tensors.get(name), TORCH_TYPES[type.dtype]
            if tensor is None:
                tensor = torch.zeros(sequences, *type.shape, dtype=dtype, device=device)
            elif len(tensor) != sequences:
                raise error(
                    f"the stream has {len(tensor)} sequences, and this call {sequences}",
                    help="give an empty piece for a sequence that has no more steps, or call `reset()` first",
                )
            found[name] = tensor.to(device, dtype)
        return found

    def keep(self, before: Mapping[str, Tensor], updates: Mapping[str, Tensor], begin: int = 0) -> None:
        """Takes the graph's updates, which are for the rows from `begin` on of what `for_piece` gave as `before`."""
        for name, update in updates.items():
            whole, end = self.tensors.get(name, before[name]), begin + len(update)
            self.tensors[name] = (
                update if len(update) == len(whole) else torch.cat([whole[:begin], update, whole[end:]])
            )

    def rearrange(self, rows: Sequence[int]) -> None:
        """Sequence i of the next piece goes on from `rows[i]` of the last, or is a new one if that is -1."""
        for name, tensor in self.tensors.items():
            padded = torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])
            self.tensors[name] = padded[upload(np.array(rows, np.int64), tensor.device, torch.int64)]

    def restart(self, sequences: Sequence[int] | np.ndarray | None = None) -> None:
        """Starts new sequences in these rows; by default in all, and then their number may change."""
        if sequences is None:
            self.tensors = {}
            return
        for name, tensor in self.tensors.items():
            if outside := [i for i in sequences if not 0 <= i < len(tensor)]:
                raise error(f"the stream has {len(tensor)} sequences, so there is no sequence {outside[0]}")
            rows = upload(np.array(sequences, np.int64), tensor.device, torch.int64)
            self.tensors[name] = tensor.index_fill(0, rows, 0)
