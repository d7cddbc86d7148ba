"""The steps of a plan that are left to torch: large products, convolutions and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Value
from brainc.runtime.convolution import convolve


def call_library(value: Value, operands: Sequence[Tensor], shape: Shape, allocate: Callable[[], Tensor]) -> Tensor:
    """Each operand has a first dimension of rows, which is 1 without an axis. `shape` is the whole result's.

    All but a convolution write into the tensor that `allocate` gives.
    """
    op = value.op
    if isinstance(op, p.Convolution):
        return convolve(value, operands, shape).contiguous()
    out = allocate()
    if isinstance(op, p.Order):
        return out.copy_(operands[0].argsort(stable=True, dim=op.dim + 1, descending=op.descending).reshape_as(out))
    if not isinstance(op, p.MatMul):
        return torch.sort(operands[0], stable=True, out=(torch.empty_like(out), out))[1]
    (a, b), (x, y) = operands, value.inputs
    if value.axis is None and x.axis is not None:
        return torch.mm(a.flatten(0, 1).mT, b.flatten(0, 1), out=out)
    a, b = (a.mT if op.transpose_a else a), (b.mT if op.transpose_b else b)
    if y.axis is None and (x.axis is None or not op.transpose_a):
        torch.mm(a.flatten(0, 1), b[0], out=out.view(-1, out.shape[-1]))
    else:
        torch.bmm(a.expand(len(out), -1, -1), b.expand(len(out), -1, -1), out=out)
    return out
