"""Element types, to and from torch's."""

from __future__ import annotations

import torch

from brainc.lowering.ir.graph import DType

TORCH_TYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DType}
DTYPES = {TORCH_TYPES[dtype]: dtype for dtype in DType}
