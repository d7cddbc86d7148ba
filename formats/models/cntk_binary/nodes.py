"""What each operation stores in CNTK's binary format, version by version, as the options of a `NodeRecord`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from brainc.dsl import limits, ops
from brainc.dsl.ops import lattices
from brainc.formats.models.cntk_binary.stream import ByteReader, shortest

# Keys that start with `_` are no options of the operation: `cntk_binary_graph` makes something of them.
Options = dict[str, Any]

FORMER_NAMES = ops.FORMER_NAMES | dict.fromkeys(("ColumnElementTimes", "RowElementTimes", "Scale"), "ElementTimes")
_STORE_NOTHING = """
    Abs Acos Asin Asinh Atanh ClassBasedCrossEntropyWithSoftmax ClassificationError Clip CosDistance
    CosDistanceWithNegativeSamples Cosh Cosine Diagonal DummyCriterion GMMLogLikelihood
    CrossEntropy CrossEntropyWithSoftmax DiagTimes DynamicAxis ElementTimes EpochAccumulator Equal Exp Floor
    GatherPacked Greater GreaterEqual Hardmax If KhatriRaoProduct LambdaRank Less LessEqual Log LogPlus LogSoftmax
    Logistic LookupTable MatrixL1Reg MatrixL2Reg Minus NDCG1Eval Negate NotEqual PackedIndex Pass
    PerDimMeanVarDeNormalization PerDimMeanVarNormalization Plus Reciprocal ReconcileDynamicAxis RectifiedLinear
    ScatterPacked Sigmoid Sin Sinh Softmax Sqrt SquareError StopGradient SumColumnElements SumElements Tanh
"""
_FORMER_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}
_AFTER_A_NODE = ("float", "double", "ENodeList")
_SAMPLES_PER_MINIBATCH = 16  # CNTK's guess, for files that counted minibatches


def _layout(s: ByteReader) -> str:
    return s.choice("image layout", "HWC", "CHW")


def _input(s: ByteReader) -> Options:
    rows, _ = s.numbers("QQ")
    shape = s.shape(maybe_image=True)
    if rows and rows != math.prod(shape):
        shape = (rows,)
    axis = s.text() if s.version >= 8 and s.count("dynamic axes", 1, "I") else ""
    s.since(10, "f", None)
    return {"shape": shape or (1,), "dynamicAxis": axis}


def _parameter(s: ByteReader) -> Options:
    if s.version >= 3:
        rate, shape = shortest(s.number("f"), 4), s.shape()
    else:
        learns, rows, columns = s.numbers("?QQ")
        rate = float(learns)
        shape = (rows, columns) if rows else s.shape(maybe_image=True) + ((columns,) if columns > 1 else ())
    values = s.matrix()
    if len(values) != math.prod(shape) or not len(values):
        raise s.damaged(f"it has {len(values):,} values, and its shape has {math.prod(shape):,}")
    return {"shape": shape or (1,), "learningRateMultiplier": rate, "_values": values}


def _statistic(s: ByteReader) -> Options:
    computed, values = s.number("?"), s.matrix()
    return {"_values": values if computed else None}


def _times(s: ByteReader) -> Options:
    rank, mapped = s.since(3, "Q", 1), s.since(12, "i", -1)
    return {"outputRank": rank, "_sum": {-2: "sequence", -3: "batch"}.get(mapped)}


def _transpose_times(s: ByteReader) -> Options:
    if _times(s)["outputRank"] != 1:
        raise s.unsupported("`TransposeTimes` is supported only with an `outputRank` of 1")
    return {}


def _transpose(s: ByteReader) -> Options:
    first, second = s.numbers("ii") if s.version >= 3 else (1, 2)
    if s.version < 25 or first or second:
        return {"axis1": first, "axis2": second}
    order = s.numbers(f"{s.count('axes', limits.RANK)}Q")
    if sorted(order) != list(range(len(order))):
        raise s.damaged(f"{order} is no order of axes")
    return {"_order": order}


def _reshape(s: ByteReader) -> Options:
    (begin, end), shape = s.numbers("ii"), s.shape()
    if not shape and begin > 1:  # axes of size 1 go, by merging with a neighbour
        begin -= 1
    elif not shape and end:
        end += 1
    return {"beginAxis": begin, "endAxis": end, "shape": shape or (0,)}


def _legacy_reshape(s: ByteReader) -> Options:
    rows, image = s.number("Q"), s.shape(maybe_image=True)
    if len(image) != 3 or not any(image):
        image = (1, rows, 1)
    return {"numRows": rows, "imageChannels": image[0], "imageWidth": image[1], "imageHeight": image[2]}


def _slice(s: ByteReader) -> Options:
    cuts = []
    for _ in range(s.count("axes", limits.RANK, "i") if s.version >= 22 else 1):
        begin, length = s.numbers("qq")
        cuts.append({"beginIndex": begin, "endIndex": begin + length, "axis": s.since(3, "i", 1)})
        if s.since(27, "i", 1) != 1:
            raise s.unsupported("a `Slice` with a stride is not supported")
    return {"_cuts": cuts}


def _reduce(s: ByteReader) -> Options:
    axes = s.numbers(f"{s.count('axes', limits.RANK, 'i') if s.version >= 27 else 1}i")
    special = [axis for axis in (-1, -2, -3, 0) if axis in axes]  # each outranks those after it
    options = {"axis": special[0] if special else axes, "reductionOp": s.text()}
    return options | {"keepDimensions": s.since(24, "?", None)}


def _where(s: ByteReader) -> Options:
    if s.version >= 11:
        s.text()
    return {}


def _delay(s: ByteReader) -> Options:
    steps = s.number("i")
    shape = s.shape() if s.version >= 4 else s.numbers("QQ")[:1]
    return {"timeStep": steps, "shape": shape or (1,), "defaultHiddenActivation": s.real() if s.version >= 2 else 0.1}


def _windows(s: ByteReader) -> tuple[Options, Options, Options]:
    """Convolution and pooling store the same fields: those for both, those for the first, and those for the second."""
    if s.version < 5:
        raise s.damaged(f"version {s.version} of the format did not have this operation")
    kernel, maps, stride, sharing, automatic = s.shape(), s.shape(), s.shape(), s.flags(), s.flags()
    both = {"kernelShape": kernel, "strideShape": stride or None, "dimPadding": automatic or (False,)}
    options: Options = both | {"dimPadLower": s.shape() or None, "dimPadUpper": s.shape() or None}
    pool, options["imageLayout"] = s.choice("kind of pooling", "none", "max", "average"), _layout(s)
    s.number("Q")
    convolution = {"mapCount": maps or None, "dimSharing": sharing or None, "transpose": s.since(9, "?", False)}
    result = s.shape() if s.version >= 20 else ()
    convolution["dimOutputShape"] = result if any(result) else None
    return (
        options,
        convolution,
        {"pool": pool, "ceilOut": s.since(21, "?", False), "poolIncludePad": s.since(23, "?", False)},
    )


def _convolution(s: ByteReader) -> Options:
    if s.version < 5:
        *sizes, maps = s.numbers("4QI")
        options = {"kernelShape": sizes[:2], "strideShape": sizes[2:], "mapCount": maps, "imageLayout": _layout(s)}
        return options | {"dimPadding": s.numbers("?Q")[0]}
    both, own, _ = _windows(s)
    options = both | own
    if s.number("?"):  # two axes: the kernel covers all channels, whatever its third entry says
        options |= {name: value[:2] for name, value in both.items() if isinstance(value, tuple)}
        options["dimSharing"] = None
    return options | {"dimDilation": (s.shape() if s.version >= 18 else ()) or None}


def _pooling(s: ByteReader) -> Options:
    both, _, own = _windows(s)
    return both | own


def _old_pooling(s: ByteReader) -> Options:
    options = {"windowWidth": s.number("I"), "imageLayout": _layout(s)}
    return options | dict(
        zip(("windowHeight", "horizontalSubsample", "verticalSubsample"), s.numbers("3Q"), strict=True)
    )


def _regions(s: ByteReader) -> Options:
    shape = s.shape()
    if s.version < 26:
        return {"roiOutputShape": shape}
    return {
        "roiOutputShape": shape,
        "pool": s.choice("kind of pooling", "none", "max", "average"),
        "featureScale": s.number("d"),
    }


def _crop(s: ByteReader) -> Options:
    x, y = s.numbers("dd")
    known = all(0 <= offset <= limits.TENSOR_SIZE for offset in (x, y))  # until then they are the largest double
    return {"xOffset": int(x), "yOffset": int(y)} if known else {}


def _batch_normalization(s: ByteReader) -> Options:
    blend, layout, count, epsilon = 0.0, "CHW", 0, 0.0
    if s.version >= 6:
        (spatial, constant, blend), layout = s.numbers("?dd"), _layout(s)
        count = (0 if s.number("?") else 1) if s.version == 19 else s.number("Q")
        epsilon, _ = s.numbers("d?")
    else:  # the node had a version of its own
        own, _, _, spatial, constant = s.numbers("ii??d")
        if not 0x10001 <= own <= 0x10004:
            raise s.damaged(f"{own:#x} is no version of `BatchNormalization`")
        if own >= 0x10002:
            layout, count = _layout(s), s.number("Q")
        if own >= 0x10003:
            epsilon, _ = s.numbers("d?")
        if own < 0x10004:
            constant = 0.0
    options = {"spatial": spatial, "normalizationTimeConstant": constant, "blendTimeConstant": blend}
    count *= _SAMPLES_PER_MINIBATCH if s.version < 13 else 1
    return options | {"epsilon": epsilon, "imageLayout": layout, "_count": count}


def _dropout(s: ByteReader) -> Options:
    if s.version >= 16:  # a seed and a position; in version 16 on Windows the seed has 4 bytes
        short = s.version == 16 and any(s.has(marker, 12) for marker in _AFTER_A_NODE)
        s.take(12 if short else 16)
    return {}


def _sampling(s: ByteReader) -> Options:
    return {"allowDuplicates": s.number("?"), "sizeOfSampledSet": s.number("Q")} | _dropout(s)


def _quantized_times(s: ByteReader) -> Options:
    return {"outputRank": _times(s)["outputRank"], "bitShiftA": s.number("Q"), "bitShiftB": s.number("Q")}


def _noise_contrastive(s: ByteReader) -> Options:
    if not any(s.has(marker) for marker in _AFTER_A_NODE):  # the oldest files lack the mode
        s.choice("mode of evaluation", "softmax", "unnormalised", "by the labels")
    return {}


def _edit_distance(s: ByteReader) -> Options:
    options: Options = {name: shortest(s.number("f"), 4) for name in ("subPen", "delPen", "insPen")}
    options["squashInputs"] = s.number("?")
    return options | {"tokensToIgnore": s.numbers(f"{s.count('tokens to ignore', limits.TENSOR_SIZE)}Q")}


def _stack(s: ByteReader) -> Options:
    (both, layers, hidden), cell = s.numbers("3Q"), s.text()
    options = {"bidirectional": bool(both), "numLayers": layers, "hiddenDims": hidden}
    return options | {"recurrentOp": _FORMER_CELLS.get(cell, cell), "axis": s.since(14, "i", -1)}


def _trace(s: ByteReader) -> Options:
    s.text()
    s.numbers("QQ??")
    s.text()
    s.numbers("??")
    for _ in range(8):
        s.text(width=1)
    s.numbers("QQ")
    return {}


def _lattice(s: ByteReader) -> Options:
    files = {name: s.text() for name in lattices.FILES}
    if not any(s.has(marker, 50) for marker in _AFTER_A_NODE):  # no version tells of a fifth file
        s.text()
    names = "frameDropThresh hSmoothingWeight seqGammarAMF seqGammarLMF seqGammarWordPen seqGammarBMMIFactor"
    return files | dict(zip([*names.split(), "seqGammarUsesMBR", "doReferenceAlign"], s.numbers("6d??"), strict=True))


READERS: dict[str, Callable[[ByteReader], Options]] = {
    **dict.fromkeys(_STORE_NOTHING.split(), lambda s: {}),
    **dict.fromkeys(("InputValue", "SparseInputValue"), _input),
    **dict.fromkeys(("Mean", "InvStdDev"), _statistic),
    **dict.fromkeys(("PastValue", "FutureValue"), _delay),
    **dict.fromkeys(("MaxPooling", "AveragePooling"), _old_pooling),
    **dict.fromkeys(("RandomSample", "RandomSampleInclusionFrequency"), _sampling),
    "BatchNormalization": _batch_normalization,
    "Convolution": _convolution,
    "Crop": _crop,
    "Dropout": _dropout,
    "EditDistanceError": _edit_distance,
    "ForwardBackward": lambda s: {"delayConstraint": s.number("i"), "blankTokenId": s.number("Q")},
    "LabelsToGraph": lambda s: {},
    "LatticeSequenceWithSoftmax": _lattice,
    "EnvironmentInput": lambda s: {"propertyName": s.text()},
    "LearnableParameter": _parameter,
    "LegacyReshape": _legacy_reshape,
    "MaxUnpooling": lambda s: _windows(s)[0],
    "NCEBasedCrossEntropyWithSoftmax": _noise_contrastive,
    "OptimizedRNNStack": _stack,
    "Pooling": _pooling,
    "QuantizedTimes": _quantized_times,
    "ReduceElements": _reduce,
    "Reshape": _reshape,
    "ROIPooling": _regions,
    "RowRepeat": lambda s: {"numRepeats": s.number("Q")},
    "RowStack": lambda s: {"axis": s.since(3, "i", 1)},
    "SequenceWithSoftmax": lambda s: {},
    "Slice": _slice,
    "Times": _times,
    "Trace": _trace,
    "TransposeDimensions": _transpose,
    "TransposeTimes": _transpose_times,
    "Where": _where,
}
