"""Batch normalisation, and the nodes that apply statistics of the training data."""

from __future__ import annotations

import math

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Origin, Value, label
from brainc.lowering.rules.context import Context, lowers, shape_of
from brainc.lowering.rules.elementwise import divide, reciprocal
from brainc.lowering.sequences import axis_of


def _total(x: Value) -> Value:
    """Of each feature, over all samples and positions."""
    return b.reduce_rows("sum", b.reduce("sum", x, [1], keep=True), None)


def _inverse_deviation(variance: Value, epsilon: float) -> Value:
    return b.div(1, b.apply("sqrt", b.add(variance, epsilon)))


def _mixed(old: Value, new: Value, share: Value) -> Value:
    return b.add(b.mul(b.sub(1, share), old), b.mul(share, new))


def _gradient(
    dy: Value, y: Value, x: Value, scale: Value, bias: Value, mean: Value, inverse: Value, weight: Value
) -> tuple[Value, Value, Value]:
    """`weight` is the share that one value of x has in the statistics."""
    centred = b.sub(x, mean)
    d_bias, d_scale = _total(dy), b.mul(_total(b.mul(dy, centred)), inverse)
    pull = b.add(b.mul(centred, b.mul(b.mul(d_scale, inverse), weight)), b.mul(d_bias, weight))
    return b.mul(b.sub(dy, pull), b.mul(scale, inverse)), d_scale, d_bias


def _share_of_minibatch(time_constant: float, samples: Value, seen: Value) -> Value:
    """In the running statistics. The first minibatch replaces them, and an empty one leaves them."""
    if time_constant < 0:
        share = b.div(samples, b.add(samples, seen))
    elif time_constant == 0:
        share = b.constant(1, samples.dtype)
    else:  # 1 - exp(-r) would lose its digits for a small r
        ratio = b.mul(b.cast(samples, DType.DOUBLE), -1 / time_constant)
        share = b.cast(b.sub(1, b.exp(ratio)), samples.dtype)
    return b.where(b.gt(samples, 0), b.where(b.eq(seen, 0), 1, share), 0)


def _running(context: Context, parameter: Node) -> Value:
    """A layer that is applied twice in one step updates its statistics twice."""
    return b.reshape(context.updates.get(parameter.name) or context.dense(parameter), (parameter.type.size, 1))


@lowers("BatchNormalization")
def _batch_normalization(context: Context, node: Node) -> Value:
    features, epsilon = node.inputs[1].type.size, node.attrs["epsilon"]
    x = b.reshape(context.operand(node, 0), (features, node.type.size // features))
    scale, bias = (b.reshape(context.operand(node, i), (features, 1)) for i in (1, 2))
    old_mean, old_variance, *old_count = (b.stop_gradient(_running(context, state)) for state in node.inputs[3:])
    if not context.mode.training:
        return b.add(b.mul(b.sub(x, old_mean), b.mul(scale, _inverse_deviation(old_variance, epsilon))), bias)

    fixed = b.stop_gradient(x)
    samples = b.cast(b.table("count", axis_of(x)), x.dtype)
    values = b.mul(samples, x.shape[1])
    weight, mean = reciprocal(values), divide(_total(fixed), values)
    centred = b.sub(fixed, mean)
    squares = _total(b.mul(centred, centred))
    inverse = _inverse_deviation(divide(squares, values), epsilon)

    # Without a count, statistics that are still zero have seen nothing.
    seen = old_count[0] if old_count else b.add(b.apply("abs", old_mean), old_variance)
    time_constant, blend = node.attrs["normalizationTimeConstant"], node.attrs["blendTimeConstant"]
    share = _share_of_minibatch(time_constant, samples, seen)
    new_mean = _mixed(old_mean, mean, share)
    unbiased = b.div(squares, b.sub(values, 1))
    new_variance = b.where(b.gt(values, 1), _mixed(old_variance, unbiased, share), old_variance)
    counted = b.where(b.eq(seen, 0), samples, 0) if time_constant == blend == math.inf else samples
    for state, value in zip(node.inputs[3:], (new_mean, new_variance, b.add(seen, counted)), strict=False):
        context.updates[state.name] = label(b.reshape(value, shape_of(state)), Origin(state.name, node.span))

    if blend:
        own = b.where(b.eq(seen, 0), 1, b.div(samples, b.add(samples, blend)))
        mean, weight = _mixed(new_mean, mean, own), b.mul(weight, own)
        inverse, centred = _mixed(_inverse_deviation(new_variance, epsilon), inverse, own), b.sub(fixed, mean)
    y = b.add(b.mul(centred, b.mul(scale, inverse)), bias)
    return b.stated(y, _gradient, x, scale, bias, mean, inverse, weight)


@lowers("PerDimMeanVarNormalization", "PerDimMeanVarDeNormalization")
def _per_dimension(context: Context, node: Node) -> Value:
    x, mean, inverse = (context.operand(node, i) for i in range(3))
    if node.op.name == "PerDimMeanVarNormalization":
        return b.mul(b.sub(x, mean), inverse)
    return b.add(b.div(x, inverse), mean)
