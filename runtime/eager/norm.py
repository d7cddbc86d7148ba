"""Layer normalisation by torch's own operator, which is one call where the primitives take a dozen."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Shape, Value


def _bare(value: Value) -> Value:
    """Without reshapes and guards. A `StopGradient` stays, since the operator's gradient would not honour it."""
    while isinstance(value.op, p.Reshape) or (isinstance(value.op, p.Stated) and len(value.inputs) > 1):
        value = value.inputs[0]
    return value


def _operands(value: Value, function: str) -> Sequence[Value]:
    return _bare(value).inputs if _bare(value).op == p.Map(function) else ()


def _number(value: Value) -> float | None:
    op = _bare(value).op
    return op.value if isinstance(op, p.Constant) and value.type.size == 1 else None


def _averaged(mean: Value) -> Value | None:
    """What `mean` is the mean of, over a whole sample."""
    if mean.type.size > 1 or not (quotient := _operands(mean, "div")):
        return None
    total = _bare(quotient[0])
    is_sum = isinstance(total.op, p.Reduce) and total.op.reduction == "sum"
    return total.inputs[0] if is_sum and _number(quotient[1]) == total.inputs[0].type.size else None


def _under_inverse_root(value: Value) -> Value | None:
    """The x of Reciprocal (Sqrt (x))."""
    if not (choice := _operands(value, "where")) or _number(choice[1]) != 0:
        return None
    test, inverse = _operands(choice[0], "eq"), _operands(choice[2], "div")
    if not (test and inverse and test[0] is inverse[1] and (_number(test[1]), _number(inverse[0])) == (0, 1)):
        return None
    root = _operands(test[0], "sqrt")
    return next(iter(_operands(root[0], "relu")), None) if root else None


def as_layer_norm(value: Value) -> tuple[Value, float] | None:
    """(x, epsilon), if the product is d .* Reciprocal (Sqrt (ReduceMean (d .* d) + epsilon)) for the centred x."""
    centred, scale = value.inputs
    spread, difference = _under_inverse_root(scale), centred.inputs if centred.op == p.Map("sub") else ()
    if not (spread and difference and (terms := _operands(spread, "add"))):
        return None
    x, squares, epsilon = difference[0], _averaged(terms[0]), _number(terms[1])
    if not squares or list(_operands(squares, "mul")) != [centred, centred] or _averaged(difference[1]) is not x:
        return None
    return (x, epsilon) if epsilon and epsilon > 0 and x.type == value.type else None


def layer_norm(shape: Shape, epsilon: float, x: Tensor, out: Tensor | None = None) -> Tensor:
    y = torch.layer_norm(x, shape, eps=epsilon)
    return y if out is None else out.copy_(y)
