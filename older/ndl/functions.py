"""NDL's functions. Those that take only nodes are the operations themselves, by their names."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from brainc.dsl.diagnostics.includes import find_file
from brainc.dsl.network.graph import REQUIRED
from brainc.dsl.ops import OPS
from brainc.formats.files import counted
from brainc.older.ndl.arguments import Arguments, Number
from brainc.older.ndl.scopes import Recipe

Function = Callable[[Arguments], Recipe]

RANDOM = ("uniform", "gaussian", "heNormal")
ALIASES = {
    **{"InputValue": "Input", "SparseInputValue": "SparseInput", "LearnableParameter": "Parameter"},
    **{"Image": "ImageInput", "SparseImage": "SparseImageInput", "Const": "Constant", "Delay": "PastValue"},
    **{"ReLU": "RectifiedLinear", "Cos": "Cosine", "Convolve": "Convolution", "SE": "SquareError"},
    **{"ErrorPrediction": "ClassificationError", "CEWithSM": "CrossEntropyWithSoftmax"},
    **{"CBCEWithSM": "ClassBasedCrossEntropyWithSoftmax", "SEWithSM": "SequenceWithSoftmax"},
    **{"CosDist": "CosDistance", "CosWithNegSamples": "CosDistanceWithNegativeSamples"},
    **{"L1Reg": "MatrixL1Reg", "L2Reg": "MatrixL2Reg", "ColumnwiseCrossProduct": "KhatriRaoProduct"},
    **{"PerDimMVNorm": "PerDimMeanVarNormalization", "PerDimMVDeNorm": "PerDimMeanVarDeNormalization"},
    **dict.fromkeys(("Scale", "RowElementTimes", "ColumnElementTimes"), "ElementTimes"),
    "GMMLL": "GMMLogLikelihood",
}


class End(float):
    """Where a `RowSlice` ends, with the count of rows that the user wrote."""

    count: Number


def _plain(operation: str, call: Arguments) -> Recipe:
    """CNTK gives these no options. One that the operation cannot do without is read all the same."""
    op, count = OPS[operation], len(call.values)
    least, most = op.arity
    if not least <= count <= most:
        wanted = f"{least}" if least == most else f"at least {least}" if count < least else f"at most {most}"
        raise call.fail(f"is given {counted(count, 'node')}, and takes {wanted}")
    needed = {name: name for name, field in op.fields.items() if field.default is REQUIRED}
    options = call.given(call.numbers, **needed)
    if missing := [name for name in needed if name not in options]:
        raise call.fail(f"needs the option `{missing[0]}`")
    return Recipe(operation, call.values, {name: x[0] if len(x) == 1 else x for name, x in options.items()})


def _layout(call: Arguments, default: str) -> str:
    layout = call.option("imageLayout", call.choice("HWC", "legacy", "CHW", "cudnn"), default)
    return "HWC" if layout in ("HWC", "legacy") else "CHW"


def _dimensions(call: Arguments, *, is_image: bool) -> tuple[Number, ...]:
    if len(call.values) < (3 if is_image else 1):
        raise call.fail("needs a width, a height and a number of channels" if is_image else "needs its dimensions")
    sizes = tuple(map(call.number, call.values))
    if is_image and _layout(call, "HWC") == "HWC":
        return (*sizes[:-3], sizes[-1], *sizes[-3:-1])
    return sizes


def _input(operation: str, call: Arguments, *, is_image: bool) -> Recipe:
    if is_image:
        call.expect("width, height, channels", "width, height, channels, images")
        call.values = call.values[:3]
    shape = _dimensions(call, is_image=is_image)
    return Recipe(operation, (), {"shape": shape, **call.given(call.text, dynamicAxis="dynamicAxis")})


def _parameter(call: Arguments, *, is_image: bool) -> Recipe:
    init = call.option("init", call.choice(*RANDOM, "fixedValue", "fromFile", "bilinear"), "uniform")
    options: dict[str, Any] = {"shape": _dimensions(call, is_image=is_image), "init": init}
    random = call.given(call.number, initValueScale="initValueScale", randomSeed="randomSeed")
    value, path = call.option("value", call.number, 0.0), call.option("initFromFilePath", call.text)
    kernel = [call.option(side, call.number) for side in ("kernelWidth", "kernelHeight")]
    if init in RANDOM:
        options |= random
    elif init == "fixedValue":
        options["value"] = value
    elif init == "bilinear":
        options["shape"] = _bilinear_shape(call, options["shape"], kernel)
    elif path:
        options["initFromFilePath"] = find_file(path, [call.site.span.file]) or path
    else:
        raise call.fail("needs an `initFromFilePath` with `init=fromFile`")
    options |= call.given(call.number, learningRateMultiplier="learningRateMultiplier")
    learns = [call.option(name, call.flag, True) for name in ("needGradient", "needsGradient", "computeGradient")]
    return Recipe("LearnableParameter", (), options if all(learns) else options | {"learningRateMultiplier": 0.0})


def _bilinear_shape(call: Arguments, declared: tuple[Number, ...], kernel: list[Any]) -> tuple[float, ...]:
    """The same values in the same order, with the axes that tell the kernel's size."""
    if not all(kernel):
        raise call.fail("needs `kernelWidth` and `kernelHeight` with `init=bilinear`")
    shape = (*kernel, declared[0], declared[0])
    if math.prod(declared) not in (0, math.prod(shape)):
        raise call.fail("needs the dimensions (channels, kernelWidth * kernelHeight * channels) with `init=bilinear`")
    return shape


def constant(value: float, shape: tuple[float, ...] = (1, 1)) -> Recipe:
    options = {"shape": shape, "init": "fixedValue", "value": value, "learningRateMultiplier": 0.0}
    return Recipe("LearnableParameter", (), options)


def _constant(call: Arguments) -> Recipe:
    call.expect("value")
    return constant(call.number(call.values[0]), tuple(call.option(side, call.number, 1) for side in ("rows", "cols")))


def _delay(operation: str, call: Arguments) -> Recipe:
    call.expect("rows, x", "rows, cols, x")
    options = {"shape": (call.number(call.values[0]),)}
    options |= call.given(call.number, timeStep="delayTime", defaultHiddenActivation="defaultHiddenActivity")
    if (step := call.option("timeStep", call.number, 1)) != 1:
        options["timeStep"] = step
    return Recipe(operation, call.values[-1:], options)


def _row_slice(call: Arguments) -> Recipe:
    call.expect("start, count, x")
    start, count = map(call.number, call.values[:2])
    for number, least in ((start, 0), (count, 1)):
        if number < least or not number.is_integer():
            raise call.fail(f"needs a whole number of at least {least} here, not {number:g}", number.name)
    end = End(start + count)
    end.count = count
    return Recipe("Slice", call.values[2:], {"beginIndex": start, "endIndex": end})


def _row_repeat(call: Arguments) -> Recipe:
    call.expect("x, count")
    return Recipe("RowRepeat", call.values[:1], {"numRepeats": call.number(call.values[1])})


def _reshape(call: Arguments) -> Recipe:
    call.expect("x, rows")
    sides = ("imageWidth", "imageHeight", "imageChannels")
    rows, image = call.number(call.values[1]), call.given(call.number, **dict(zip(sides, sides, strict=True)))
    if _layout(call, "HWC") == "CHW" and any(image.values()):
        return Recipe("Reshape", call.values[:1], {"shape": tuple(image.get(side, 0) for side in sides)})
    return Recipe("LegacyReshape", call.values[:1], {"numRows": rows, **image})


def _transpose(call: Arguments) -> Recipe:
    call.expect("x")
    return Recipe("TransposeDimensions", call.values, {"axis1": 1, "axis2": 2})


def _windows(call: Arguments) -> dict[str, Any]:
    return {
        "kernelShape": call.numbers(call.values[-1]),
        **call.given(call.numbers, strideShape="stride", dimPadLower="lowerPad", dimPadUpper="upperPad"),
        **call.given(call.flags, dimPadding="autoPadding"),
        "imageLayout": _layout(call, "CHW"),
    }


def _convolution(call: Arguments) -> Recipe:
    call.expect("W, x, {kernel}", "W, x, kernelWidth, kernelHeight, maps, strideWidth, strideHeight")
    if len(call.values) == 3:
        options = _windows(call) | call.given(call.numbers, mapCount="mapCount", dimOutputShape="outputShape")
        options |= call.given(call.flags, dimSharing="sharing") | call.given(call.flag, transpose="transpose")
        return Recipe("Convolution", call.values[:2], options)
    width, height, maps, *stride = map(call.number, call.values[2:])
    options = {"kernelShape": (width, height), "mapCount": (maps,), "strideShape": tuple(stride)}
    options |= {"dimPadding": (call.option("zeroPadding", call.flag, False),), "imageLayout": _layout(call, "HWC")}
    return Recipe("Convolution", call.values[:2], options)


def _pooling(call: Arguments) -> Recipe:
    call.expect("x, kind, {kernel}")
    return Recipe("Pooling", call.values[:1], _windows(call) | {"pool": call.choice("max", "average")(call.values[1])})


def _unpooling(call: Arguments) -> Recipe:
    call.expect("x, pooled, {kernel}")
    return Recipe("MaxUnpooling", call.values[:2], _windows(call))


def _planar_pooling(operation: str, call: Arguments) -> Recipe:
    call.expect("x, width, height, strideWidth, strideHeight")
    names = ("windowWidth", "windowHeight", "horizontalSubsample", "verticalSubsample")
    options: dict[str, Any] = dict(zip(names, map(call.number, call.values[1:]), strict=True))
    return Recipe(operation, call.values[:1], options | {"imageLayout": _layout(call, "HWC")})


def _batch_normalization(call: Arguments) -> Recipe:
    call.expect("x, scale, bias, mean, variance", "x, scale, bias, mean, variance, count")
    call.option("engine", call.choice("cntk", "cudnn"))
    numbers = ("normalizationTimeConstant", "blendTimeConstant", "epsilon")
    options = call.given(call.number, **dict(zip(numbers, numbers, strict=True)))
    options |= call.given(call.flag, spatial="spatial", disableRegularization="disableRegularization")
    return Recipe("BatchNormalization", call.values, options | {"imageLayout": _layout(call, "CHW")})


def _crop(call: Arguments) -> Recipe:
    call.expect("x, like", "x, like, xOffset, yOffset")
    if len(call.values) == 4 and call.is_number(call.values[2]):
        across, down = map(call.number, call.values[2:])
        return Recipe("Crop", call.values[:2], {"xOffset": across, "yOffset": down})
    return Recipe("Crop", call.values)


_OWN: dict[str, Function] = {
    "Input": partial(_input, "InputValue", is_image=False),
    "SparseInput": partial(_input, "SparseInputValue", is_image=False),
    "ImageInput": partial(_input, "InputValue", is_image=True),
    "SparseImageInput": partial(_input, "SparseInputValue", is_image=True),
    "Parameter": partial(_parameter, is_image=False),
    "ImageParameter": partial(_parameter, is_image=True),
    "Constant": _constant,
    "PastValue": partial(_delay, "PastValue"),
    "FutureValue": partial(_delay, "FutureValue"),
    "RowSlice": _row_slice,
    "RowRepeat": _row_repeat,
    "Reshape": _reshape,
    "Transpose": _transpose,
    "Convolution": _convolution,
    "Pooling": _pooling,
    "MaxUnpooling": _unpooling,
    "MaxPooling": partial(_planar_pooling, "MaxPooling"),
    "AveragePooling": partial(_planar_pooling, "AveragePooling"),
    "BatchNormalization": _batch_normalization,
    "Crop": _crop,
}


@cache
def functions() -> dict[str, tuple[str, Function]]:
    """Each with its name, by that name in lower case."""
    found: dict[str, Function] = {name: partial(_plain, name) for name, op in OPS.items() if op.arity[0]} | _OWN
    found |= {alias: found[name] for alias, name in ALIASES.items() if name in found}
    return {name.lower(): (name, function) for name, function in found.items()}
