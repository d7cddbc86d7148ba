"""Translates the elementwise functions, products, reductions and criteria of CNTK's Python API."""

from __future__ import annotations

import math
from functools import reduce

from brainc.dsl.ops import lattices
from brainc.formats.models.cntk_protobuf.draft import (
    ALL,
    ALL_STATIC,
    DYNAMIC,
    Draft,
    Tensor,
    axes_of,
    position,
    translates,
)
from brainc.formats.models.cntk_protobuf.file import ModelFault, StoredAxis, StoredRecord

_UNARY = "Negate Sigmoid Tanh Exp Log Sqrt Floor Abs Reciprocal Softmax Hardmax LogSoftmax Dropout Pass StopGradient "
_UNARY += "Sin Sinh Cosh Asin Acos Atan Asinh Atanh LabelsToGraph"
_BINARY = "Plus Minus ElementTimes LogPlus Equal NotEqual Less LessEqual Greater GreaterEqual"
_RENAMED = {"ReLU": "RectifiedLinear", "StableSigmoid": "Sigmoid", "Cos": "Cosine", "NoOp": "Pass", "Cast": "Pass"}
# brainc's operation, the order in which it takes the operands, how many may be left out, and whether it is a scalar.
_PLAIN = {
    **{name: (name, (0,), 0, False) for name in _UNARY.split()},
    **{name: (ours, (0,), 0, False) for name, ours in _RENAMED.items()},
    **{name: (name, (0, 1), 0, False) for name in _BINARY.split()},
    "Select": ("If", (0, 1, 2), 0, False),
    "Clip": ("Clip", (1, 2, 0), 0, False),
    "SumAll": ("SumElements", (0,), 0, True),
    "SquaredError": ("SquareError", (0, 1), 0, True),
    "CrossEntropyWithSoftmax": ("CrossEntropyWithSoftmax", (1, 0), 0, True),
    "ClassificationError": ("ClassificationError", (1, 0, 2), 1, True),
    "Logistic": ("Logistic", (1, 0, 2), 1, True),
    "LambdaRank": ("LambdaRank", (1, 0, 2), 0, True),
    "NDCG": ("NDCG1Eval", (1, 0, 2), 0, True),
    "CosDistance": ("CosDistance", (0, 1), 0, True),
    "CosDistanceWithNegativeSamples": ("CosDistanceWithNegativeSamples", (0, 1, 2, 3), 0, False),
}
_ALONG_AXES = ("Softmax", "Hardmax", "LogSoftmax")
ELEMENTWISE = [name for name in (*_UNARY.split(), *_RENAMED, *_BINARY.split()) if name not in _ALONG_AXES]
ELEMENTWISE += ["Select", "Clip", "ELU", "StraightThrough", "Tan", "Pow", "ConstantOp"]
_MOST_FACTORS = 8
_OVER_STEPS = -2  # as `inferInputRankToMap`, it asks for the sum of a sequence's products


def _register(name: str, operation: str, order: tuple[int, ...], optional: int, scalar: bool) -> None:
    @translates(name, operands=range(len(order) - optional, len(order) + 1))
    def rule(d: Draft, _: StoredRecord, *operands: Tensor) -> Tensor:
        result = d(operation, *(operands[i] for i in order[: len(operands)]))
        result.scalar |= scalar
        return result


for _name, _row in _PLAIN.items():
    _register(_name, *_row)


@translates("ForwardBackward", operands=2)
def _forward_backward(d: Draft, attributes: StoredRecord, graph: Tensor, scores: Tensor) -> Tensor:
    blank, delay = (attributes.one(key, int) for key in ("BlankTokenId", "DelayConstraint"))
    y = d("ForwardBackward", graph, scores, blankTokenId=blank, delayConstraint=delay)
    y.scalar = True
    return y


@translates("EditDistanceError", operands=2)
def _edit_distance(d: Draft, attributes: StoredRecord, a: Tensor, b: Tensor) -> Tensor:
    keys = {"subPen": "SubstitutionPenalty", "delPen": "DeletionPenalty", "insPen": "InsertionPenalty"}
    penalties = {name: attributes.one(key, float) for name, key in keys.items()}
    squash, ignored = attributes.one("SquashInputs", bool), attributes.many("TokensToIgnore", int)
    y = d("EditDistanceError", a, b, squashInputs=squash, tokensToIgnore=ignored, perSecondInput=True, **penalties)
    y.scalar = True
    return y


@translates(lattices.WITH_INPUT, operands=4)
def _lattice_criterion(d: Draft, attributes: StoredRecord, *operands: Tensor) -> Tensor:
    kinds = dict.fromkeys(lattices.FILES, str) | {name: type(value) for name, value in lattices.DEFAULTS.items()}
    options = {name: attributes.one(name[0].upper() + name[1:], kind) for name, kind in kinds.items()}
    result = d(lattices.WITH_INPUT, *operands, **options)
    result.scalar = True
    return result


@translates("ELU")
def _elu(d: Draft, _: StoredRecord, x: Tensor) -> Tensor:
    negative = d("Less", x, 0)
    return d("If", negative, d("Minus", d("Exp", d("If", negative, x, 0)), 1), x)


@translates("StraightThrough")
def _straight_through(d: Draft, _: StoredRecord, x: Tensor) -> Tensor:
    """The sign, with the gradient of x between -1 and 1."""
    clipped = d("Clip", -1, 1, x)
    return d("Plus", d("If", d("Greater", x, 0), 1, -1), d("Minus", clipped, d("StopGradient", clipped)))


@translates("Tan")
def _tan(d: Draft, _: StoredRecord, x: Tensor) -> Tensor:
    return d("ElementTimes", d("Sin", x), d("Reciprocal", d("Cosine", x)))


@translates("Pow", operands=2)
def _power(d: Draft, _: StoredRecord, base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.number in range(1, _MOST_FACTORS + 1) and exponent.shape in ((), (1,) * len(base.shape), (1,)):
        return reduce(lambda y, x: d("ElementTimes", y, x), [base] * int(exponent.options["initValue"]))
    size = d("Exp", d("ElementTimes", exponent, d("Log", d("If", base, d("Abs", base), 1))))
    half = d("ElementTimes", exponent, 0.5)
    sign = d("If", d("Equal", d("Floor", half), half), 1, -1)
    sign = d("If", d("Less", base, 0), d("If", d("Equal", d("Floor", exponent), exponent), sign, math.nan), 1)
    return d("If", base, d("ElementTimes", sign, size), d("Equal", exponent, 0))


def _like(d: Draft, value: Tensor, x: Tensor) -> Tensor:
    if x.node.type.axis:
        value = d("ReconcileDynamicAxis", value, x)
    value.scalar = x.scalar
    return value


@translates("ConstantOp")
def _constant(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    return _like(d, d.filled(attributes.one("fillValue", float), x.shape), x)


@translates("EyeLike")
def _eye(d: Draft, _: StoredRecord, x: Tensor) -> Tensor:
    if len(x.shape) != 2:
        raise ModelFault("is supported only for an operand with two static axes")
    return _like(d, d("Equal", d.positions(x.shape[0], 0), d.positions(x.shape[1], 1)), x)


@translates("Times", operands=2)
def _times(d: Draft, attributes: StoredRecord, a: Tensor, b: Tensor) -> Tensor:
    rank = attributes.one("outputRank", int)
    y = d("Times", a, b, outputRank=rank)
    y.scalar = not a.shape[:rank] + b.shape[y.node.attrs["contracted"] :]
    if attributes.one("inferInputRankToMap", int, -1) == _OVER_STEPS:
        return d("ReduceElements", y, reductionOp="Sum", axis="sequence")
    return y


@translates("TransposeTimes", operands=2)
def _transpose_times(d: Draft, _: StoredRecord, a: Tensor, b: Tensor) -> Tensor:
    y = d("TransposeTimes", a, b)
    y.scalar = False
    return y


@translates("ReduceElements")
def _reduce(d: Draft, attributes: StoredRecord, x: Tensor) -> Tensor:
    how, keep = attributes.one("reductionOpName", str), attributes.one("reductionKeepDimensions", bool, True)
    axes, rank, y = axes_of(attributes), len(x.shape), x
    symbols = {axis.number for axis in axes}
    if symbols & {ALL, ALL_STATIC}:
        static = set(range(rank))
    else:
        static = {position(axis, rank) for axis in axes if axis.number != DYNAMIC}
    if ALL in symbols:
        y = d("ReduceElements", y, reductionOp=how, axis="all")
    elif static or ALL_STATIC in symbols:
        y = d("ReduceElements", y, reductionOp=how, axis=[i + 1 for i in sorted(static)] or 0, keepDimensions=keep)
    for axis in axes:
        if axis.number == DYNAMIC:
            y = d("ReduceElements", y, reductionOp=how, axis="sequence" if axis.ordered else "batch")
    shape = tuple(1 if i in static else size for i, size in enumerate(x.shape) if keep or i not in static)
    if not shape and y is not x:
        y.scalar = True
    return d.reshape(y, shape)


def _register_sampling(operation: str) -> None:
    @translates(operation)
    def rule(d: Draft, attributes: StoredRecord, weights: Tensor) -> Tensor:
        count, repeats = attributes.one("numSamples", int), attributes.one("allowDuplicates", bool)
        y = d(operation, weights, sizeOfSampledSet=count, allowDuplicates=repeats)
        return y if operation == "RandomSample" else d.reshape(y, weights.shape)


for _name in ("RandomSample", "RandomSampleInclusionFrequency"):
    _register_sampling(_name)


@translates("TopK")
def _top(d: Draft, attributes: StoredRecord, x: Tensor) -> list[Tensor]:
    count, axis = attributes.one("numItems", int), position(attributes.one("axis", StoredAxis), len(x.shape))
    if axis or not 0 < count <= x.shape[0]:
        raise ModelFault(f"cannot take the best {count} along axis {axis + 1}")
    positions, values, indices = d.positions(x.shape[0], 0), [], []
    for _ in range(count):
        indices.append(d("ReduceElements", x, reductionOp="Argmax", axis=1))
        best = d("Equal", positions, indices[-1])
        values.append(d("ReduceElements", d("If", best, x, 0), reductionOp="Sum", axis=1))
        x = d("If", best, -math.inf, x)
    return [d.splice(values, 0), d.splice(indices, 0)]
