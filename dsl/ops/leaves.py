"""Nodes with no inputs: data, its axes, parameters and constants."""

from __future__ import annotations

import math
import os
from typing import Any

from brainc.dsl import limits
from brainc.dsl.diagnostics.includes import find_file
from brainc.dsl.diagnostics.source import read_text
from brainc.dsl.network.graph import UNTYPED, Axes, Field, Node, Op
from brainc.dsl.network.types import DEFAULT_AXIS, Shape, Type, show_shape
from brainc.dsl.ops import kinds
from brainc.dsl.ops.base import Fault
from brainc.dsl.ops.kinds import signature
from brainc.dsl.ops.windows import LAYOUT, channels_first

_NORMAL = ("gaussian", "normal", "TruncNormal", "glorotNormal", "heNormal")
_RANDOM = ("uniform", "uniform1", "xavier", "glorotUniform", "heUniform", *_NORMAL)


def _axis_name(value: Any) -> Node | str:
    if isinstance(value, str) or (isinstance(value, Node) and isinstance(value.op, DynamicAxis)):
        return value
    raise kinds.Unsuitable("a `DynamicAxis ()` or its name")


class DynamicAxis(Op):
    """The axis has the node's name. That of a loaded model has its own, as the option `name`."""

    arity = (0, 0)
    has_value = False

    def infer(self, node: Node, axes: Axes) -> Type:
        return UNTYPED


class Input(Op):
    arity = (0, 0)
    fields = signature(
        shape=Field(kinds.shape, None),
        dynamicAxis=Field(_axis_name, ""),
        isImage=Field(kinds.flag, False),
        imageWidth=Field(kinds.whole(1), None),
        imageHeight=Field(kinds.whole(1), None),
        imageChannels=Field(kinds.whole(1), None),
        imageLayout=LAYOUT,
    )

    def prepare(self, node: Node) -> None:
        options = node.options
        if options["isImage"]:
            width, height, channels = (options[f"image{side}"] for side in ("Width", "Height", "Channels"))
            options["shape"] = (channels, width, height) if channels_first(node) else (width, height, channels)
        if options["shape"] is None or not all(options["shape"]):
            raise Fault("needs all of its dimensions; those of an input cannot be inferred")

    def infer(self, node: Node, axes: Axes) -> Type:
        given = node.options["dynamicAxis"]
        name, maker = (
            (given.options.get("name", given.name), given)
            if isinstance(given, Node)
            else (given or DEFAULT_AXIS.name, node)
        )
        return Type(node.options["shape"], axes.axis(name, name, maker), sparse=self.name == "SparseInputValue")


class Parameter(Op):
    arity = (0, 0)
    fields = signature(
        shape=Field(kinds.shape),
        learningRateMultiplier=Field(kinds.number, 1.0),
        init=Field(
            kinds.choice("", *_RANDOM, "bilinear", "zero", "fixedValue", "fromValue", "fromFile", "fromLiteral"), ""
        ),
        initValueScale=Field(kinds.number, 1.0),
        initFilterRank=Field(kinds.whole(0, limits.RANK), 0),
        initOutputRank=Field(kinds.whole(-limits.RANK, limits.RANK), 1),
        initValue=Field(kinds.number_or_text, ""),
        value=Field(kinds.number, 0.0),
        initFromFilePath=Field(kinds.text, ""),
        initFromLiteral=Field(kinds.text, ""),
        initValues=Field(kinds.several(kinds.number), None, own=True),
        randomSeed=Field(kinds.whole(), -1),
    )

    def prepare(self, node: Node) -> None:
        given = node.options
        kept = ("shape", "learningRateMultiplier", "initValueScale", "initFilterRank", "initOutputRank")
        options = node.options = {name: given[name] for name in kept} | {"literal": False, "seed": 0}
        if not 0 <= given["learningRateMultiplier"] < math.inf:
            raise Fault("needs a `learningRateMultiplier` of at least 0")
        init, value = given["init"], given["initValue"]
        literal = given["initFromLiteral"] or (value if isinstance(value, str) else "")
        if not init:
            sources = {"fromFile": given["initFromFilePath"], "fromLiteral": literal, "fromValue": value != ""}
            init = next((source for source, present in sources.items() if present), "uniform")
        if given["initValues"] is not None:
            if len(given["initValues"]) != math.prod(given["shape"]) or not given["initValues"]:
                raise Fault(f"has {len(given['initValues'])} values for the shape {show_shape(given['shape'])}")
            options |= {"init": "values", "values": list(given["initValues"])}
        elif init in ("fromFile", "fromLiteral"):
            text = _matrix_file(given["initFromFilePath"], node) if init == "fromFile" else literal
            rows = _matrix(text, f"`{given['initFromFilePath']}`" if init == "fromFile" else "its literal")
            options["shape"] = _fitted(given["shape"], len(rows), len(rows[0]))
            options |= {"init": "values", "values": [x for column in zip(*rows, strict=True) for x in column]}
        elif init in ("zero", "fixedValue", "fromValue"):
            fill = 0.0 if init == "zero" else value if isinstance(value, float) else given["value"]
            options |= {"init": "fixedValue", "value": fill}
        else:
            # A negative seed asks for the next of the network's counter.
            options |= {"init": init, "seed": given["randomSeed"] if init in _RANDOM else 0}

    def infer(self, node: Node, axes: Axes) -> Type:
        node.attrs = {name: value for name, value in node.options.items() if name != "shape"}
        return Type(node.options["shape"])


def literal_options(value: float) -> dict[str, Any]:
    """The options of the constant that a bare number becomes."""
    unused = {"initValueScale": 1.0, "initFilterRank": 0, "initOutputRank": 1, "seed": 0}
    return {
        "shape": (1,),
        "learningRateMultiplier": 0.0,
        "init": "fixedValue",
        "value": value,
        "literal": True,
    } | unused


def _matrix_file(name: str, node: Node) -> str:
    path = find_file(name, [node.span.file])
    if path is None:
        folder = os.path.dirname(node.span.file) or "."
        raise Fault(
            f"cannot find the file `{name}`", help=f"it is looked for from the working directory and `{folder}`"
        )
    return read_text(path, limits.MATRIX_FILE_BYTES, node.span)


def _matrix(text: str, origin: str) -> list[list[float]]:
    rows: list[list[float]] = []
    for number, line in enumerate(text.splitlines(), 1):
        row = []
        for word in line.split():
            try:
                row.append(float(word))
            except ValueError:
                raise Fault(f"finds `{word[:30]}` in line {number} of {origin}, which is not a number") from None
        if row and rows and len(row) != len(rows[0]):
            raise Fault(f"finds {len(row)} values in line {number} of {origin}, and {len(rows[0])} in the first row")
        if row:
            rows.append(row)
    if not rows:
        raise Fault(f"finds no values in {origin}")
    return rows


def _fitted(declared: Shape, rows: int, columns: int) -> Shape:
    """The declared shape with its zeros filled in from a matrix, whose rows are the first axis."""
    rest = list(declared[1:])
    if not rest and columns > 1:
        rest = [0]
    if rest and rest[-1] == 0 and all(rest[:-1]):
        rest[-1] = columns // math.prod(rest[:-1])
    if declared[0] not in (0, rows) or math.prod(rest) != columns:
        raise Fault(f"has the shape {show_shape(declared)}, but its values are {rows} rows of {columns}")
    return (rows, *rest)


OPS = (DynamicAxis("DynamicAxis"), Input("InputValue"), Input("SparseInputValue"), Parameter("LearnableParameter"))
