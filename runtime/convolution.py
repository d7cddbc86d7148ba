"""The library's convolution, which every back end calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Value


@contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    """cuDNN rounds float32 to TF32 by default. Here it does so only if the user has allowed that for products."""
    if device.type != "cuda":
        yield
        return
    settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = settings.fp32_precision
    settings.fp32_precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before


def convolve(value: Value, operands: Sequence[Tensor], shape: Shape) -> Tensor:
    """`shape` is the result's, with its rows."""
    op, rank = value.op, len(value.shape)
    assert isinstance(op, p.Convolution)
    first, second = (x.reshape(-1, *x.shape[1 - rank :]) for x in operands)  # rows and images are one batch
    geometry = (op.stride, op.padding, op.dilation, False, [0] * len(op.stride), op.groups)
    with _full_precision(first.device):
        if op.role == "y":
            return torch.convolution(first, second, None, *geometry).reshape(shape)
        sized_like = first.new_empty(1).expand(shape if op.role == "w" else (len(second), *value.shape[1:]))
        x, w = (first, sized_like) if op.role == "w" else (sized_like, first)
        wanted = [op.role == "x", op.role == "w", False]
        of_x, of_w, _ = torch.ops.aten.convolution_backward(second, x, w, None, *geometry, wanted)
        return (of_w if op.role == "w" else of_x).reshape(shape)
