"""Rare operations that belong to no family."""

from __future__ import annotations

import math

from brainc.dsl.diagnostics.errors import Diagnostic
from brainc.dsl.network.graph import Node
from brainc.lowering import sequences
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Axis, DType, Type, Value
from brainc.lowering.rules.context import Context, lowers
from brainc.lowering.rules.criteria import flat_operand, total
from brainc.lowering.rules.elementwise import divide
from brainc.lowering.rules.products import product

_LARGEST_SHORT = 2**15 - 1


@lowers("Diagonal")
def _diagonal(context: Context, node: Node) -> Value:
    size = node.type.size
    flat = b.reshape(context.operand(node, 0), (size * size,))
    return b.narrow(b.reshape(b.pad(flat, 0, 0, size), (size, size + 1)), 1, 0, 1)


def _given_gradient(dy: Value, y: Value, prediction: Value, derivative: Value) -> tuple[Value]:
    return (b.mul(dy, derivative),)


@lowers("DummyCriterion")
def _dummy_criterion(context: Context, node: Node) -> Value:
    objective, derivative, prediction = (flat_operand(context, node, i) for i in range(3))
    return b.stated(total(objective), _given_gradient, prediction, b.stop_gradient(derivative))


@lowers("EnvironmentInput")
def _environment(context: Context, node: Node) -> Value:
    return b.constant(context.mode.training, context.real)


@lowers("GMMLogLikelihood")
def _gaussian_mixture(context: Context, node: Node) -> Value:
    operands = (context.operand(node, i) for i in range(4))
    prior, means, log_deviations, x = (b.reshape(operand, (operand.type.size,)) for operand in operands)
    size = x.type.size
    offsets = b.sub(x, b.reshape(means, (prior.type.size, size)))
    distances = b.mul(b.reduce("sum", b.mul(offsets, offsets), [1]), b.exp(b.mul(log_deviations, -2)))
    surprises = b.add(b.mul(distances, 0.5), b.mul(b.add(log_deviations, math.log(math.tau) / 2), size))
    return b.sub(b.reduce("logsum", b.sub(prior, surprises)), b.reduce("logsum", prior))


def _passed_through(dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (dy,)


def _quantized(x: Value, shift: int) -> Value:
    """Rounded, half away from 0, to the steps of a 16-bit integer with `shift` bits to spare."""
    size = b.apply("abs", x)
    scale = divide(b.constant(_LARGEST_SHORT / 2**shift, x.dtype), b.reduce("max", size, keep=True))
    rounded = divide(b.apply("floor", b.add(b.mul(size, scale), 0.5)), scale)
    return b.stated(b.where(b.lt(x, 0), b.neg(rounded), rounded), _passed_through, x)


@lowers("QuantizedTimes")
def _quantized_times(context: Context, node: Node) -> Value:
    left, right = (_quantized(context.operand(node, i), shift) for i, shift in enumerate(node.attrs["shifts"]))
    inner = math.prod(node.inputs[1].type.shape[: node.attrs["contracted"]])
    return product(right, b.reshape(left, (inner, left.type.size // inner)), False, context.stored)


def _new_axis(context: Context, node: Node, counts: Value) -> tuple[Axis, sequences.Runs]:
    """The node's axis, which has so many steps for each of its operand's."""
    assert node.type.axis is not None
    name = node.type.axis.name
    if name not in context.selections:
        complaint = Diagnostic(f"`{node.name}` would make too many samples", node.span)
        context.selections[name] = sequences.where(b.cast(counts, DType.DOUBLE), name, complaint)
        context.axes[name] = sequences.axis_of(context.selections[name].index)
    return context.axes[name], context.selections[name]


@lowers("LegacyReshape")
def _restack(context: Context, node: Node) -> Value:
    x, size = context.dense(node.inputs[0]), node.type.size
    source = sequences.axis_of(x)
    if size < x.type.size:
        count = x.type.size // size
        axis, runs = _new_axis(context, node, b.filled(count, Type((), DType.INDEX, source)))
        return b.gather(b.reshape(x, (count, size)), runs.index, b.apply("remainder", b.time(axis), count))
    count = size // x.type.size
    place = b.apply("remainder", b.time(source), count)
    axis, runs = _new_axis(context, node, b.eq(place, 0))
    message = f"`{node.name}` stacks {count} steps, and is given a sequence whose length is no multiple of that"
    ok = b.spread(b.eq(b.apply("remainder", b.lengths(source), count), 0), source)
    place = Value(p.Checked(Diagnostic(message, node.span)), (place, ok), place.type)
    return b.scatter(x, Type((count, *x.shape), x.dtype, axis), b.sub(runs.high, 1), place)
