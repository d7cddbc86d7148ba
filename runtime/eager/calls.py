"""Direct torch calls for the common primitives, and for pairs of them that torch has one operator for.

On small tensors the cost is in the number of calls and in Python, not in arithmetic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Value, in_order
from brainc.runtime.eager.norm import as_layer_norm, layer_norm
from brainc.runtime.eager.primitives import FUNCTIONS


@dataclass(frozen=True)
class Call:
    function: Callable[..., Tensor]
    inputs: Sequence[Value]
    kind: Literal["fills", "view", "fresh"] = "fills"  # one that fills also takes `out=`


class Calls:
    def __init__(self, roots: Iterable[Value]) -> None:
        roots = list(roots)
        uses = Counter([*(x for value in in_order(roots) for x in value.inputs), *roots])
        self._absorbable = {value for value, count in uses.items() if count == 1}

    def find(self, value: Value) -> Call | None:
        op, inputs, lead = value.op, value.inputs, int(value.axis is not None)
        if pair := self._row_product(value):
            return Call(torch.mm, pair)
        match op:
            case p.Map(function) if function != "cast" and _aligned(value, inputs):
                if function == "relu":
                    return Call(
                        lambda x, out=None: torch.relu(x) if out is None else torch.clamp_min(x, 0, out=out), inputs
                    )
                return self._fused(value, function) or Call(FUNCTIONS[function], inputs)
            case p.Slice(dim, begin):
                return Call(lambda x: x.narrow(dim + lead, begin, value.shape[dim]), inputs, "view")
            case p.Reshape():
                source = inputs[0]
                if self._sums(source) and value.shape == _kept(source):
                    return Call(partial(torch.sum, dim=_dims(source), keepdim=True), source.inputs)
                shape = (-1, *value.shape) if lead else value.shape
                return Call(lambda x: x.reshape(shape), inputs, "fresh")
            case p.Concat(dim) if all(x.axis == value.axis for x in inputs):
                return Call(lambda *pieces, out=None: torch.cat(pieces, dim + lead, out=out), inputs)
            case p.Reduce("sum"):
                return Call(partial(torch.sum, dim=_dims(value)), inputs)
        return None

    def _sums(self, value: Value) -> bool:
        return value in self._absorbable and isinstance(value.op, p.Reduce) and value.op.reduction == "sum"

    def _fused(self, value: Value, function: str) -> Call | None:
        if function == "mul" and (found := as_layer_norm(value)):
            return Call(partial(layer_norm, value.shape, found[1]), found[:1])
        if function not in ("add", "sub") or not value.dtype.is_real:
            return None
        for other, term in (value.inputs, value.inputs[::-1])[: 1 + (function == "add")]:
            if term not in self._absorbable:
                continue
            if function == "add" and term.type == value.type and (pair := self._row_product(term)):
                return Call(torch.addmm, (other, *pair))
            if term.op == p.Map("mul") and _aligned(value, term.inputs):
                return Call(
                    torch.addcmul if function == "add" else partial(torch.addcmul, value=-1), (other, *term.inputs)
                )
        return None

    def _row_product(self, value: Value) -> tuple[Value, Value] | None:
        """The vector and the matrix, if the value is each row's vector times a matrix of weights."""
        if not isinstance(value.op, p.Reshape) or len(value.shape) != 1:
            return None
        product = value.inputs[0]
        if not isinstance(product.op, p.MatMul) or product.shape[0] > 1 or product not in self._absorbable:
            return None
        x, weights = product.inputs
        if weights.axis or not x.axis:
            return None
        x = x.inputs[0] if isinstance(x.op, p.Reshape) and x in self._absorbable else x
        return b.reshape(x, (x.type.size,)), b.transpose(weights, (1, 0)) if product.op.transpose_b else weights


def _aligned(value: Value, inputs: Sequence[Value]) -> bool:
    """Whether torch's broadcasting puts the operands' rows where the result's are."""
    return all(len(x.shape) == len(value.shape) for x in inputs if x.axis)


def _dims(reduced: Value) -> list[int]:
    assert isinstance(reduced.op, p.Reduce)
    return [d + (reduced.axis is not None) for d in reduced.op.dims]


def _kept(reduced: Value) -> tuple[int, ...]:
    assert isinstance(reduced.op, p.Reduce)
    return tuple(1 if d in reduced.op.dims else size for d, size in enumerate(reduced.inputs[0].shape))
