"""How a person would write one node: with an operator, with a function of the library, or else spelt out."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from brainc.dsl.evaluate.stdlib import definitions
from brainc.dsl.export.rebuilding import NodeRecord
from brainc.dsl.ops import OPS, lattices

# How tightly the operators that are written here bind, in the order of the grammar's rules.
_BINDING = {":": 1, **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 2), "+": 3, "-": 3, "*": 4, ".*": 4, "/": 4}
ATOM = 100  # binds more tightly than any operator
_SYMBOLS = {"Plus": "+", "Minus": "-", "Times": "*", "ElementTimes": ".*", "Equal": "==", "NotEqual": "!="} | {
    "ElementDivide": "/",
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
}
_WINDOWS = "stride=strideShape autoPadding=dimPadding lowerPad=dimPadLower upperPad=dimPadUpper imageLayout="
_KERNELS = f"0 1 kernelShape mapDims=mapCount {_WINDOWS} sharing=dimSharing dilation=dimDilation"
_OLD_WINDOWS = "0 windowWidth windowHeight horizontalSubsample verticalSubsample imageLayout="
_DELAY = "shape 0 timeStep= initialState=1 defaultHiddenActivation="
# A function and its arguments: a number is an input, `*` all of them, a word an option, and `a=b` is passed by name.
_CALLS = {
    "Across": "Across 0 1 causal= window=",
    "AveragePooling": f"AveragePooling {_OLD_WINDOWS}",
    "BatchNormalization": "BatchNormalization 0 1 2 3 4 runCount=5 spatial= normalizationTimeConstant= "
    "blendTimeConstant= epsilon= disableRegularization= imageLayout=",
    "ClassificationError": "ClassificationError 0 1 axis=",
    "Convolution": f"Convolution {_KERNELS}",
    "ConvolutionTranspose": f"ConvolutionTranspose {_KERNELS} outputShape=dimOutputShape",
    "Crop": "Crop 0 1 xOffset= yOffset=",
    "CrossEntropyWithSoftmax": "CrossEntropyWithSoftmax 0 1 axis=",
    "CTC": "CTC 0 1 blank=",
    "CumSum": "CumSum 0 axis= reverse=",
    "Dropout": "Dropout 0 rate=",
    "EditDistanceError": "EditDistanceError 0 1 subPen= delPen= insPen= squashInputs= tokensToIgnore= perSecondInput=",
    "EnvironmentInput": "EnvironmentInput propertyName",
    "ForwardBackward": "ForwardBackward 0 1 blankTokenId delayConstraint=",
    "FutureValue": f"FutureValue {_DELAY}",
    "If": "BS.Boolean.If 0 1 2",
    lattices.WITH_INPUT: f"{lattices.WITH_INPUT} 0 1 2 3 {' '.join(lattices.FILES)} {'= '.join(lattices.DEFAULTS)}=",
    "LegacyReshape": "Reshape 0 numRows imageWidth= imageHeight= imageChannels=",
    "Logistic": "Logistic 0 1",
    "LogSoftmax": "LogSoftmax 0 axis=",
    "MaxPooling": f"MaxPooling {_OLD_WINDOWS}",
    "MaxUnpooling": f"MaxUnpooling 0 1 kernelShape {_WINDOWS}",
    "OneHot": "OneHot 0 numClasses",
    "OptimizedRNNStack": "OptimizedRNNStack 0 1 hiddenDims numLayers= bidirectional= recurrentOp=",
    "PastValue": f"PastValue {_DELAY}",
    "Pooling": f"Pooling 0 pool kernelShape {_WINDOWS} ceilOutDim=ceilOut includePad=poolIncludePad",
    "QuantizedTimes": "QuantizedTimes 0 1 bitSmoothingA=bitShiftA bitSmoothingB=bitShiftB outputRank=",
    "RandomSample": "CNTK2.GetRandomSample 0 sizeOfSampledSet allowDuplicates",
    "RandomSampleInclusionFrequency": "CNTK2.GetInclusionFrequency 0 sizeOfSampledSet allowDuplicates",
    "RectifiedLinear": "ReLU 0",
    "Reshape": "NewReshape 0 shape beginAxis= endAxis=",
    "ROIPooling": "ROIPooling 0 1 roiOutputShape spatialScale=featureScale",
    "RowRepeat": "RowRepeat 0 numRepeats",
    "RowStack": "Splice * axis=",
    "SequenceFirst": "BS.Sequences.First 0",
    "SequenceLast": "BS.Sequences.Last 0",
    "Slice": "Slice beginIndex endIndex 0 axis=",
    "Softmax": "Softmax 0 axis=",
    "Times": "Times 0 1 outputRank=",
    "TransposeDimensions": "TransposeDimensions 0 axis1 axis2",
}
_SAME_ON_ALL_AXES = ("dimPadLower", "dimPadUpper", "dimSharing", "dimDilation")  # by default


class Text(NamedTuple):
    """An expression as it is written, with how tightly it binds, so that it gets parentheses only if it needs them."""

    text: str
    binding: int = ATOM
    is_number: bool = False

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def written(value: Any) -> str:
    if isinstance(value, Text):  # a name in the place of its value
        return value.text
    if isinstance(value, list | tuple):
        return written(value[0]) if len(value) == 1 else f"({':'.join(map(written, value))})"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):  # the language has no escapes
        return "'" + re.sub(r"[^\w .*#:,()\[\]<>=+-]", lambda match: f"%{ord(match[0]):02X}", value) + "'"
    if not math.isfinite(value):
        return "(0/0)" if math.isnan(value) else "(1/0)" if value > 0 else "(-1/0)"
    return repr(value).removesuffix(".0")


def number(value: float) -> Text:
    text = written(value)
    return Text(text, 0 if text[0] == "-" else ATOM, is_number=True)


def spell(record: NodeRecord, operands: Sequence[Text]) -> Text:
    """An expression for a node that has inputs."""
    fields, operation = OPS[record.operation].fields, record.operation
    options = {name: value for name, value in record.options.items() if value != fields[name].default}
    options.pop("inferInputRankToMap", None)  # all shapes are written out
    if options.get("axis") == 0:  # all static axes, which is the default wherever it is allowed
        del options["axis"]
    for name in _SAME_ON_ALL_AXES:
        if name in options and set(options[name]) == set(fields[name].default):
            del options[name]
    numbers = sum(x.is_number for x in operands)
    inverts = operation == "ElementDivide" and operands[0].is_number  # `1 / x` would be read as `Reciprocal`
    if operation in _SYMBOLS and not (options or inverts) and numbers < (1 if operation == "Times" else 2):
        symbol, (left, right) = _SYMBOLS[operation], operands
        return Text(f"{left.within(_BINDING[symbol])} {symbol} {right.within(_BINDING[symbol] + 1)}", _BINDING[symbol])
    if operation == "ReduceElements":
        kind = options.pop("reductionOp").replace("Plus", "Sum")
        pattern = f"{'' if kind.startswith('Arg') else 'Reduce'}{kind} 0 axis= keepDimensions="
    elif operation == "Sort":
        pattern = _sorting(options)
    elif operation == "ClassificationError" and len(operands) == 3 and operands[2].is_number:
        pattern = "ClassificationError 0 1 topN=2"
    else:
        plain = " ".join([operation, *map(str, range(len(operands)))])
        function = f"{operation}Transpose" if options.pop("transpose", False) else operation
        pattern = _CALLS.get(function, plain)
    call = _call(pattern, record.options, options, operands) if pattern.split()[0] in definitions() else None
    return call or _spelt_out(record, operands)


def _sorting(options: dict[str, Any]) -> str:
    """The call for a `Sort`. The options that the function's name implies are removed."""
    positions = options.pop("positions", False)
    if "count" in options and options.pop("descending", False):
        return f"{'ArgTopK' if positions else 'TopK'} 0 count axis="
    return f"{'Argsort' if positions else 'Sort'} 0 axis= descending="


def _array(operands: Sequence[Text]) -> str:
    return f"({' : '.join(x.within(_BINDING[':'] + 1) for x in operands)})"


def _call(
    pattern: str, options: Mapping[str, Any], changed: Mapping[str, Any], operands: Sequence[Text]
) -> Text | None:
    """None if the function cannot take all the operands and the options that are not at their defaults."""
    function, *parameters = pattern.split()
    left = {str(i): x.text for i, x in enumerate(operands)} if "*" not in parameters else {"*": _array(operands)}
    left |= {name: written(value) for name, value in changed.items() if value is not None}
    arguments = []
    for parameter in parameters:
        name, by_name, source = parameter.partition("=")
        if not by_name:
            arguments.append(left.pop(name) if name in left else written(options[name]))
        elif (source or name) in left:
            arguments.append(f"{name}={left.pop(source or name)}")
    return None if left else Text(f"{function} ({', '.join(arguments)})")


def _spelt_out(record: NodeRecord, operands: Sequence[Text]) -> Text:
    members = [f"operation = '{record.operation}'", f"inputs = {_array(operands)}"]
    members += [f"{name} = {written(value)}" for name, value in record.options.items()]
    return Text(f"new ComputationNode {{ {'; '.join(members)} }}")


def names_needed(record: NodeRecord) -> set[str]:
    """The names that a node's expression looks up, other than its inputs. No node may hide them."""
    texts = [spell(record, [Text("0", is_number=flag)] * len(record.inputs)).text for flag in (False, True)]
    needed = {re.split(r"\W", text)[0] for text in texts}
    # A record takes the members that it lacks from the scopes around it.
    return needed | {"operation", "inputs", "tag", *OPS[record.operation].fields} if "new" in needed else needed
