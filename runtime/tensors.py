"""Torch's tensors as memory that a kernel can read."""

from __future__ import annotations

import torch
from torch import Tensor


def readable(tensor: Tensor, alignment: int = 1) -> Tensor:
    """The tensor, or a copy if its elements are not simply there in order, from a multiple of so many bytes.

    Torch may only note that a tensor is negated, and gives some gradients of zero no memory at all.
    """
    address = tensor.data_ptr()
    if address and not address % alignment and tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
