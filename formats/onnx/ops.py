"""The primitives in ONNX's operators. A tensor has a leading dimension of rows if its value has an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.ops.windows import Window
from brainc.formats.onnx import functions
from brainc.formats.onnx.graph import OnnxGraph
from brainc.formats.onnx.layouts import LayoutTensors
from brainc.formats.onnx.where import emitted
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import PER_SEQUENCE, DType, Type, Value
from brainc.lowering.sequences import axis_of

NOWHERE = 2**31 - 1
Reducer = Callable[[str, str, DType], str]  # (sum, prod, max or min; a tensor; its type) -> a tensor


@dataclass(frozen=True)
class OnnxPool(p.FromBuffers):
    """The maximum or the sum of each window, where the windows move along the last three dimensions at most."""

    maximum: bool
    windows: tuple[Window, ...]

    gradient = p.never_differentiated

    def expected_type(self, y: Value) -> Type:
        return replace(y.inputs[0].type, shape=y.shape)

    def keeps_to_its_row(self, y: Value) -> bool:
        return True


def translate(value: Value, inputs: Sequence[str], layouts: LayoutTensors) -> str:
    g, op, lead = layouts.graph, value.op, 1 if value.axis else 0
    x, shape = inputs[0] if inputs else "", (-1,) * lead + value.shape

    def sizes(like: Value) -> str:
        return g.sizes(layouts.count(value.axis) if value.axis else None, like.shape)

    match op:
        case p.Map("cast"):
            return g.cast(x, value.dtype)
        case p.Map(function):
            return functions.apply(g, function, aligned(g, value, inputs, value.inputs), value.dtype)
        case p.Constant():
            return g.filled(op.value, value.dtype, sizes(value)) if shape else g.constant(op.value, value.dtype)
        case p.Iota():
            return g.reshape(g.arange(g.constant([value.type.size])), shape)
        case p.Rows():
            return g.arange(layouts.count(axis_of(value)))
        case p.Table(column):
            read = {"start": layouts.starts, "end": layouts.ends, "sequence": layouts.sequence, "count": layouts.count}
            table = read[column](axis_of(value.inputs[0]))
            return g.reshape(table, ()) if column == "count" else table
        case p.Reshape():
            return g.reshape(x, shape)
        case p.Broadcast():
            return g("Expand", aligned(g, value, inputs, value.inputs)[0], g.constant((1,) * lead + value.shape))
        case p.Transpose(order):
            return g("Transpose", x, perm=[*range(lead), *(d + lead for d in order)])
        case p.Slice(dim, begin):
            return g.narrow(x, dim + lead, begin, begin + value.shape[dim])
        case p.Concat(dim):
            pairs = zip(inputs, value.inputs, strict=True)
            pieces = [g("Expand", y, sizes(v)) if lead and not v.axis else y for y, v in pairs]
            return g("Concat", *pieces, axis=dim + lead)
        case p.Spread() if value.inputs[0].axis:
            return g("Gather", x, layouts.sequence(axis_of(value)))
        case p.Spread():
            return g("Expand", x, sizes(value))
        case p.Agree() | p.Checked() | p.Relabel() | p.Keys():
            return x
        case p.Reduce() | p.ReduceRows():
            operands = aligned(g, value.inputs[0], inputs, value.inputs)
            return reduce_with(g, op.reduction, operands, value.inputs[0].dtype, *_reducers(value, op, layouts))
        case p.Gather():
            index, rest = _flat_index(g, value.inputs[0], op, inputs[1:], value.inputs[-1])
            table = g.reshape(x, (-1, *rest))
            return g.reshape(
                g("Gather", g.with_spare_row(table, value.dtype, rest) if op.holes else table, index), shape
            )
        case p.Scatter():
            index, rest = _flat_index(g, value, op, inputs[2:], value.inputs[-1])
            base = g.with_spare_row(g.reshape(x, (-1, *rest)), value.dtype, rest)
            total = g.scatter(base, index, g.reshape(inputs[1], (-1, *rest)), len(rest), "add")
            return g.reshape(g.narrow(total, 0, 0, -1), shape)
        case p.RangeSum():
            ends, rest = g.reshape(inputs[2], (-1,)), value.inputs[0].shape
            zeros = g.filled(0, value.dtype, g.sizes(g.length(ends), rest))
            return g.reshape(g.scatter(zeros, g.owners(ends, g.length(x)), x, len(rest), "add"), shape)
        case p.Compact():
            return emitted(value, op, x, layouts)
        case p.Search():
            source = axis_of(value.inputs[0])
            before = g("Gather", layouts.starts(axis_of(value)), layouts.sequence(source))
            return g.owners(g("Add", x, before), layouts.count(axis_of(value)))
        case p.Order(dim):
            return _order(g, op, x, dim + lead, value.shape[dim])
        case p.MatMul():
            return g("MatMul", *map(_matrix, (g, g), inputs, value.inputs, (op.transpose_a, op.transpose_b)))
        case p.Convolution():
            return g.reshape(_convolution(g, value, op, inputs), shape)
        case OnnxPool():
            return g.reshape(_pool(g, op, x), shape)
    name, span = (value.origin.node, value.origin.span) if value.origin else ("a node", None)
    help = "choose outputs that do not depend on it, with `--node`"
    raise error(f"`{name}` cannot be exported: ONNX has no operator for what it computes", span, help=help)


def aligned(g: OnnxGraph, like: Value, tensors: Sequence[str], values: Sequence[Value]) -> list[str]:
    """Puts missing static dimensions after the rows, where broadcasting would put them before."""
    rank = len(like.shape)
    return [
        g.reshape(x, (-1, *(1,) * (rank - len(v.shape)), *v.shape)) if v.axis and len(v.shape) < rank else x
        for x, v in zip(tensors, values, strict=True)
    ]


def _order(g: OnnxGraph, op: p.Order, keys: str, dim: int, size: int) -> str:
    """ONNX does not say where NaN belongs. In double there is room for it above the infinity of floats."""
    wide, infinite, beyond = g.cast(keys, DType.DOUBLE), *(g.constant(x, DType.DOUBLE) for x in (1e300, math.inf))
    keys, results = g("Where", g("IsNaN", keys), beyond, g("Min", wide, infinite)), [g.fresh("TopK") for _ in range(2)]
    g.add("TopK", [keys, g.constant([size])], results, axis=dim, largest=int(op.descending))
    return results[1]


def _matrix(g: OnnxGraph, x: str, value: Value, transposed: bool) -> str:
    return g("Transpose", x, perm=[0, 2, 1] if value.axis else [1, 0]) if transposed else x


def _reducers(
    value: Value, op: p.Reduce | p.ReduceRows, layouts: LayoutTensors
) -> tuple[Reducer, Callable[[str], str]]:
    """A function that reduces as `value` does, and one that makes its result fit the operand again."""
    g, source = layouts.graph, value.inputs[0]
    if isinstance(op, p.Reduce) or value.axis is None:
        first = 1 if source.axis else 0  # the rows come before a sample's dimensions
        dims = g.constant([first + d for d in op.dims] if isinstance(op, p.Reduce) else [0])
        return lambda how, x, _: g(f"Reduce{how.title()}", x, dims, keepdims=0), lambda y: g("Unsqueeze", y, dims)
    sequence, sizes = layouts.sequence(axis_of(source)), g.sizes(layouts.count(PER_SEQUENCE), source.shape)

    def reduce(how: str, x: str, dtype: DType) -> str:
        wide = DType.DOUBLE if how == "sum" and dtype.is_real else dtype  # rows are added one after another
        base = g.filled(p.NEUTRAL[how] if dtype.is_real or how == "sum" else NOWHERE, wide, sizes)
        merge = {"sum": "add", "prod": "mul"}.get(how, how)
        return g.cast(g.scatter(base, sequence, g.cast(x, wide), len(source.shape), merge), dtype)

    return reduce, lambda y: g("Gather", y, sequence)


def reduce_with(
    g: OnnxGraph, how: str, inputs: Sequence[str], real: DType, reduce: Reducer, back: Callable[[str], str]
) -> str:
    """Any reduction, from ONNX's plain ones. `back` makes a result fit the operand again."""
    x = inputs[0]
    if how in ("sum", "prod") or (how in p.NEUTRAL and not real.is_real):
        return reduce(how, x, real)
    zero = g.constant(0, real)
    extreme = reduce("min" if how == "min" else "max", x, real)
    if how == "logsum":
        peak = g("Where", g("IsInf", extreme), zero, extreme)
        total = reduce("sum", g("Exp", g("Sub", x, back(peak))), real)
        return g("Add", g("Log", total), peak)
    extreme = g("Add", extreme, reduce("sum", g("Where", g("IsNaN", x), x, zero), real))  # ONNX may skip a NaN
    if how != "argmax":
        return extreme
    best, nowhere = g("Or", g("Equal", x, back(extreme)), g("IsNaN", x)), g.constant(NOWHERE)
    first = reduce("min", g("Where", best, inputs[1], nowhere), DType.INDEX)
    return g("Where", g("GreaterOrEqual", first, nowhere), g.constant(-1), first)


def _flat_index(
    g: OnnxGraph, target: Value, op: p.Gather | p.Scatter, indices: Sequence[str], last: Value
) -> tuple[str, tuple[int, ...]]:
    """One index into the target's rows and slots together, -1 at holes; and the shape that each one picks."""
    index, hole = indices[-1], g.constant(-1)
    if op.by_row and op.by_slot:
        row = g("Mul", g.reshape(indices[0], (-1, *(1,) * len(last.shape))), g.constant(target.shape[0]))
        index = g("Where", g("Less", index, g.constant(0)), hole, g("Add", row, index))
    return g.reshape(g("Max", index, hole) if op.holes else index, (-1,)), target.shape[
        1:
    ] if op.by_slot else target.shape


def _convolution(g: OnnxGraph, value: Value, op: p.Convolution, inputs: Sequence[str]) -> str:
    geometry = {"strides": op.stride, "pads": op.padding * 2, "dilations": op.dilation, "group": op.groups}
    if op.role == "y":
        return g("Conv", g.reshape(inputs[0], (-1, *value.inputs[0].shape[1:])), inputs[1], **geometry)
    kernel, windows = (x.shape[2:] for x in value.inputs)
    axes = zip(value.shape[2:], windows, kernel, op.stride, op.padding, op.dilation, strict=True)
    unreached = [size + 2 * pad - (n - 1) * stride - (k - 1) * d - 1 for size, n, k, stride, pad, d in axes]
    images = g.reshape(inputs[1], (-1, *value.inputs[1].shape[1:]))
    return g("ConvTranspose", images, inputs[0], output_padding=unreached, **geometry)


def _pool(g: OnnxGraph, op: OnnxPool, x: str) -> str:
    first = next((dim for dim, w in enumerate(op.windows) if not w.is_identity), len(op.windows) - 1)
    space = op.windows[first:]
    x = g.reshape(x, (-1, math.prod(w.size for w in op.windows[:first]), *(w.size for w in space)))
    for dim, w in enumerate(space, 2):
        if w.start > 0:
            x = g.narrow(x, dim, w.start, w.size)
    geometry = {
        "kernel_shape": [w.kernel for w in space],
        "strides": [w.stride for w in space],
        "pads": [*(max(-w.start, 0) for w in space), *(max(w.end - w.size, 0) for w in space)],
    }
    if op.maximum:
        return g("MaxPool", x, **geometry)
    cells = g.constant(math.prod(w.kernel for w in space), DType.FLOAT)
    return g("Mul", g("AveragePool", x, count_include_pad=1, **geometry), cells)
