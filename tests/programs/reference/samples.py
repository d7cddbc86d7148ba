"""Operations within a sample. An operand has the steps of one sequence, or one step that stands for them all."""

import math
import operator

import torch
from torch import where

LOG_FLOOR, LOG_OF_FLOOR = 1e-37, -85.1


def mirrored(x):
    """Between BrainScript's order of axes and that of arrays."""
    return x.permute(0, *range(x.dim() - 1, 0, -1))


def shaped(x, *shape):
    """A reshape in which the first axis of a sample varies fastest."""
    return mirrored(mirrored(x).reshape(len(x), *shape[::-1]))


def flat(x):
    return shaped(x, math.prod(x.shape[1:]))


def ranked(x, rank):
    """With axes of size 1 added at the end, or dropped there."""
    return x.reshape(len(x), *(*x.shape[1:], *[1] * rank)[:rank])


def with_gradient_of(stand_in, value):
    """Where a gradient is by definition not the derivative."""
    return value.detach() + (stand_in - stand_in.detach()).nan_to_num(0)


def divide(x, y):
    return where(y == 0, 0, x / where(y == 0, 1, y))


def log(x):
    small = x < LOG_FLOOR
    floor = with_gradient_of(x / math.exp(LOG_OF_FLOOR), torch.full_like(x, LOG_OF_FLOOR))
    return where(small, floor, where(small, 1, x).log())


def sqrt(x):
    return where(x <= 0, 0, where(x <= 0, 1, x).sqrt())


def _comparison(test):
    return lambda x, y: test(x, y).double()


_TORCH_NAMES = "Abs Acos Asin Asinh Atan Atanh Cosh Erf Erfc Exp Expm1 Log1p Pow Sigmoid Sin Sinh Tanh"
ELEMENTWISE = {
    **{name: getattr(torch, name.lower()) for name in _TORCH_NAMES.split()},
    **dict.fromkeys(("Pass", "Trace", "Dropout"), lambda x: x),  # the rate of dropout is 0
    "Cosine": torch.cos,
    "Floor": lambda x: x.detach().floor(),
    "Negate": torch.neg,
    "RectifiedLinear": torch.relu,
    "StopGradient": torch.Tensor.detach,
    "Log": log,
    "Sqrt": sqrt,
    "Reciprocal": lambda x: divide(1, x),
    "Plus": operator.add,
    "Minus": operator.sub,
    "ElementTimes": operator.mul,
    "ElementDivide": divide,
    "ElementMax": torch.maximum,
    "ElementMin": torch.minimum,
    "ElementMod": torch.fmod,
    "LogPlus": torch.logaddexp,
    "Equal": _comparison(operator.eq),
    "NotEqual": _comparison(operator.ne),
    "Less": _comparison(operator.lt),
    "LessEqual": _comparison(operator.le),
    "Greater": _comparison(operator.gt),
    "GreaterEqual": _comparison(operator.ge),
    "If": lambda condition, then, otherwise: where(condition != 0, then, otherwise),
    "Clip": lambda low, high, x: where(x < low, low, where(x > high, high, x)),
    "PerDimMeanVarNormalization": lambda x, mean, inverse: (x - mean) * inverse,
    "PerDimMeanVarDeNormalization": lambda x, mean, inverse: x / inverse + mean,
}


def elementwise(node, *operands):
    return ELEMENTWISE[node.op.name](*(ranked(x, len(node.type.shape)) for x in operands))


_OF_NOTHING = {"max": -math.inf, "min": math.inf, "argmax": -1, "argmin": -1}


def reduced(reduction, x):
    """Along the last axis."""
    if x.shape[-1] == 0 and reduction in _OF_NOTHING:
        return x.new_full(x.shape[:-1], _OF_NOTHING[reduction])
    if reduction in ("max", "min"):
        best = getattr(x, f"a{reduction}")(-1, keepdim=True)
        return with_gradient_of(where(x == best, x, 0).sum(-1), best[..., 0])  # every tie gets all of it
    return getattr(x, reduction.replace("logsum", "logsumexp"))(-1).double()


def _axes_last(x, axes):
    """Those axes as one, which comes last."""
    kept = [axis + 1 for axis in range(x.dim() - 1) if axis not in axes]
    return x.permute(0, *kept, *(axis + 1 for axis in sorted(axes, reverse=True))).flatten(1 + len(kept))


def reduction(node, x):
    return reduced(node.attrs["reduction"], _axes_last(x, node.attrs["axes"]))


def softmax(node, x):
    if node.op.name == "Hardmax":
        return shaped(torch.nn.functional.one_hot(flat(x).argmax(1), node.type.size).double(), *node.type.shape)
    axes = [axis + 1 for axis in node.attrs["axes"]]
    x = x - x.amax(axes, keepdim=True).detach()
    total = x.exp().sum(axes, keepdim=True)
    return x.exp() / total if node.op.name == "Softmax" else x - total.log()


def running_sum(node, x):
    axis = node.attrs["axis"] + 1
    return x.flip(axis).cumsum(axis).flip(axis) if node.attrs["reverse"] else x.cumsum(axis)


def sort(node, x):
    axis = node.attrs["axis"] + 1
    values, positions = x.sort(stable=True, dim=axis, descending=node.attrs["descending"])
    return (positions.double() if node.attrs["positions"] else values).narrow(axis, 0, node.attrs["count"])


def one_hot(node, index):
    return torch.stack([index == number for number in range(node.type.shape[0])], 1).double()


def slice_(node, x):
    axis, begin = node.attrs["axis"], node.attrs["begin"]
    return x.narrow(axis + 1, begin, node.attrs["end"] - begin)


def crop(node, x, *_):
    (left, top), (width, height) = node.attrs["offsets"], node.type.shape[:2]
    return x[:, left : left + width, top : top + height]


def transpose(node, x):
    return ranked(x, len(node.type.shape)).transpose(node.attrs["axis1"] + 1, node.attrs["axis2"] + 1)


def steps_of(*operands):
    return next((len(x) for x in operands if len(x) != 1), 1)


def splice(node, *pieces):
    axis, shape = node.attrs["axis"], node.type.shape
    whole = (steps_of(*pieces), *shape[:axis], -1, *shape[axis + 1 :])
    return torch.cat([ranked(x, len(shape)).expand(whole) for x in pieces], axis + 1)


def times(node, a, b):
    left, right = (x.type for x in node.inputs)
    if node.op.name == "Times":
        k = math.prod(right.shape[: node.attrs["contracted"]])
        a = shaped(a, left.size // k, k)
    else:
        k = right.shape[0]
        a = shaped(a, k, left.size // k).mT
    return shaped(torch.einsum("tmk,tkn->tmn", a, shaped(b, k, right.size // k)), *node.type.shape)


def look_up(node, index, table):
    """`GatherPacked` from a table, which has no dynamic axis."""
    return table[0][..., index.long()].movedim(table.dim() - 2, 0)


def cosine(x, y):
    x, y = flat(x), flat(y)
    return divide(divide((x * y).sum(1), sqrt((x * x).sum(1))), sqrt((y * y).sum(1)))


def weighted(labels, scores):
    """A class with no weight may have the score minus infinity."""
    return labels * where((labels == 0) & (scores == -math.inf), 0, scores)


def cross_entropy_along(node, labels, z):
    axis, rank = node.attrs["axis"] + 1, len(node.type.shape)
    labels, z = ranked(labels, rank), ranked(z, rank)
    return z.logsumexp(axis) - weighted(labels, z).sum(axis)


def errors_along(node, labels, z):
    axis, rank = node.attrs["axis"] + 1, z.dim() - 1
    wrong = (ranked(labels, rank) != (z == z.amax(axis, keepdim=True))).any(axis, keepdim=True)
    return wrong.double().flatten(1).mean(1)


RULES = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), softmax),
    **dict.fromkeys(("Times", "TransposeTimes"), times),
    "ReduceElements": reduction,
    "Reshape": lambda node, x: shaped(x, *node.type.shape),
    "CumSum": running_sum,
    "Sort": sort,
    "OneHot": one_hot,
    "Slice": slice_,
    "Crop": crop,
    "TransposeDimensions": transpose,
    "RowStack": splice,
    "KhatriRaoProduct": lambda node, a, b: flat(flat(a)[:, :, None] * flat(b)[:, None, :]),
    "GatherPacked": look_up,
    "ReconcileDynamicAxis": lambda node, x, _: x,
    "CosDistance": lambda node, x, y: cosine(x, y),
    "CrossEntropyWithSoftmax": cross_entropy_along,
    "ClassificationError": errors_along,
}
