"""What a plan computes from parameters alone, kept from call to call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from brainc.lowering.ir.graph import Value


class ParameterCache:
    """Results that stay valid until a parameter changes. Each stream has its own.

    Torch counts in-place changes, except those made through `.data`. On the CPU the values are compared as well;
    on a GPU that would mean waiting for it.
    """

    def __init__(self, tensors: Mapping[str, Tensor], names: Sequence[str], results: dict[Value, Tensor]) -> None:
        self.results = results
        current = {name: tensors[name].detach() for name in names}  # kept, so that no other tensor gets the address
        self._seen = {name: (x, _version(x), _values(x)) for name, x in current.items()}

    def holds(self, tensors: Mapping[str, Tensor]) -> bool:
        for name, (then, version, values) in self._seen.items():
            now = tensors[name]
            if now.data_ptr() != then.data_ptr() or version is None or _version(now) != version:
                return False
            if values is not None and not torch.equal(now, values):
                return False
        return True


def _version(tensor: Tensor) -> int | None:
    """Torch counts no changes to a tensor that was made in inference mode."""
    return None if tensor.is_inference() else tensor._version


def _values(tensor: Tensor) -> Tensor | None:
    return tensor.clone() if tensor.is_cpu else None
