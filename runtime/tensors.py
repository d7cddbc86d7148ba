"""Torch's tensors as memory that a kernel can read."""

from __future__ import annotations

import torch
from torch import Tensor

from brainc.dsl.diagnostics.errors import error


def readable(tensor: Tensor, alignment: int = 1) -> Tensor:
    """The tensor, or a copy if its elements are not simply there in order, from a multiple of so many bytes.

    Torch may only note that a tensor is negated, and gives some gradients of zero no memory at all.
    """
    address = tensor.data_ptr()
    if address and not address % alignment and tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    if not address and tensor.numel() and not tensor._is_zerotensor():
        message = f"a tensor of the shape {tuple(tensor.shape)} has no memory"
        raise error(message, help="if a tool has freed a parameter's storage, let it restore that before the call")
    return tensor.clone(memory_format=torch.contiguous_format)
