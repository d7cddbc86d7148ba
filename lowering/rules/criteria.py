"""Criteria and metrics. Sparse labels are read entry by entry."""

from __future__ import annotations

import math
from functools import partial

from brainc.dsl.network.axes import widest
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import DType, Type, Value
from brainc.lowering.rules.context import Context, lowers, shape_of
from brainc.lowering.rules.elementwise import divide, log, reciprocal, sqrt
from brainc.lowering.rules.reductions import exponentials
from brainc.lowering.sequences import axis_of, onto, permute
from brainc.lowering.sparse import Entries, Sparse


def _leader(node: Node) -> Node:
    """The input on whose axis the others are brought."""
    axis = widest(x.type.axis for x in node.inputs)
    return next(x for x in node.inputs if x.type.axis == axis)


def flat_operand(context: Context, node: Node, position: int) -> Value:
    like = node if node.type.axis else _leader(node)
    x = b.spread(context.operand(node, position, like), context.axis(like))
    return b.reshape(x, (x.type.size,))


def total(x: Value) -> Value:
    return b.reduce_rows("sum", b.reduce("sum", x), None)


def _sparse_labels(context: Context, node: Node) -> Sparse | None:
    labels, leader = context.values[node.inputs[0]], _leader(node)
    if not isinstance(labels, Sparse) or node in context.loop_axes:
        return None
    axis, mismatch = context.axis(leader), context.mismatch(node, node.inputs[0], leader)
    return labels if labels.axis == axis else labels.moved(lambda x, _: onto(x, axis, mismatch), axis)


def _label_entries(context: Context, node: Node) -> Entries | None:
    labels = _sparse_labels(context, node)
    return labels.entries(f"labels of {node.name}") if labels else None


def _weighted(weights: Value, x: Value) -> Value:
    """A class that has no weight adds nothing, even if its score is minus infinity."""
    return b.mul(weights, b.where(b.both(b.eq(weights, 0), b.eq(x, -math.inf)), 0, x))


def _scaled_softmax(dy: Value, z: Value, peak: Value, mass: Value) -> Value:
    return b.mul(b.exp(b.sub(z, peak)), b.div(dy, mass))


def _dense_gradient(dy: Value, y: Value, z: Value, labels: Value, peak: Value, mass: Value) -> tuple[Value, Value]:
    """As in CNTK, the scores' gradient takes the labels to sum to 1."""
    surprise = b.sub(b.apply("log", mass), b.sub(z, peak))
    return b.sub(_scaled_softmax(dy, z, peak, mass), b.mul(dy, labels)), b.mul(dy, surprise)


def _sparse_gradient(
    holes: bool, dy: Value, y: Value, z: Value, peak: Value, mass: Value, row: Value, slot: Value, weights: Value
) -> tuple[Value]:
    inputs = _scaled_softmax(dy, z, peak, mass), b.mul(b.neg(dy), weights), row, slot
    return (Value(p.Scatter(True, True, holes), inputs, z.type),)


@lowers("CrossEntropyWithSoftmax")
def _cross_entropy_with_softmax(context: Context, node: Node) -> Value:
    z, sparse = flat_operand(context, node, 1), _label_entries(context, node)
    if "axis" in node.attrs:
        return _cross_entropy_along(context, node, z, sparse)
    peak, mass = exponentials(b.stop_gradient(z), (0,))
    if not sparse:
        labels = flat_operand(context, node, 0)
        surprise = b.sub(b.sub(z, peak), b.apply("log", mass))
        return b.stated(b.neg(total(_weighted(labels, surprise))), _dense_gradient, z, labels, peak, mass)
    row, slot, weights, holes = sparse
    score = b.sub(b.gather(z, row, slot, holes=holes), b.gather(peak, row, holes=holes))
    terms = _weighted(weights, b.sub(score, b.gather(b.apply("log", mass), row, holes=holes)))
    return b.stated(b.neg(total(terms)), partial(_sparse_gradient, holes), z, peak, mass, row, slot, weights)


def _around_classes(node: Node) -> tuple[int, int, int]:
    shape, axis = node.inputs[1].type.shape, node.attrs["axis"]
    return math.prod(shape[axis + 1 :]), shape[axis], math.prod(shape[:axis])


def _cross_entropy_along(context: Context, node: Node, z: Value, entries: Entries | None) -> Value:
    outer, classes, inner = shape = _around_classes(node)
    normaliser = b.reduce("logsum", b.reshape(z, shape), [1])
    if entries is None:
        terms = _weighted(flat_operand(context, node, 0), z)
        return b.sub(normaliser, b.reduce("sum", b.reshape(terms, shape), [1]))
    row, slot, weights, holes = entries
    place = b.add(b.mul(b.apply("quotient", slot, classes * inner), inner), b.apply("remainder", slot, inner))
    terms = _weighted(weights, b.gather(z, row, slot, holes=holes))
    chosen = b.scatter(terms, Type((outer * inner,), z.dtype, z.axis), row, place, holes=holes)
    return b.sub(normaliser, b.reshape(chosen, (outer, inner)))


@lowers("ClassificationError")
def _classification_error(context: Context, node: Node) -> Value:
    z = b.stop_gradient(flat_operand(context, node, 1))
    if "axis" in node.attrs:
        outer, _, inner = shape = _around_classes(node)
        z, labels = b.reshape(z, shape), b.reshape(flat_operand(context, node, 0), shape)
        differs = b.ne(labels, b.cast(b.eq(z, b.reduce("max", z, [1], keep=True)), z.dtype))
        return b.div(b.reduce("sum", b.reduce("max", b.cast(differs, z.dtype), [1])), outer * inner)
    sparse = _sparse_labels(context, node)
    label = (sparse and sparse.argmax()) or b.reduce("argmax", flat_operand(context, node, 0))
    if node.attrs["topN"] == 1:
        return total(b.cast(b.ne(b.reduce("argmax", z), label), z.dtype))
    classes = b.iota(z.shape)
    score = b.gather(z, b.rows(z.axis), label) if z.axis else b.gather(z, slot=label)
    behind = b.where(b.lt(classes, label), b.lt(z, score), b.le(z, score))
    # As for an argmax, NaN beats all numbers, and the first NaN beats the others.
    behind = b.where(b.eq(score, score), behind, b.where(b.lt(classes, label), b.eq(z, z), b.ge(classes, label)))
    rank = b.reduce("sum", b.sub(1, b.cast(behind, z.dtype)))
    return total(b.cast(b.ge(rank, node.attrs["topN"]), z.dtype))


@lowers("CrossEntropy")
def _cross_entropy(context: Context, node: Node) -> Value:
    probabilities, sparse = flat_operand(context, node, 1), _label_entries(context, node)
    if not sparse:
        return b.neg(total(b.mul(flat_operand(context, node, 0), log(probabilities))))
    row, slot, weights, holes = sparse
    terms = b.mul(weights, log(b.gather(probabilities, row, slot, holes=holes)))
    return b.neg(total(b.where(b.ge(row, 0), terms, 0) if holes else terms))


@lowers("SquareError")
def _square_error(context: Context, node: Node) -> Value:
    difference = b.sub(flat_operand(context, node, 0), flat_operand(context, node, 1))
    return total(b.mul(difference, difference))


def _unscaled_gradient(dy: Value, y: Value, x: Value) -> tuple[Value]:
    return (dy,)


@lowers("Logistic")
def _logistic(context: Context, node: Node) -> Value:
    label, probability, *weights = (flat_operand(context, node, i) for i in range(len(node.inputs)))
    terms = b.neg(log(b.add(b.mul(label, probability), b.mul(b.sub(1, label), b.sub(1, probability)))))
    if not weights:
        return total(terms)
    # CNTK scales the value that it reports, but not the gradient.
    weight = b.stop_gradient(weights[0])
    loss = total(b.mul(weight, terms))
    samples = b.cast(b.table("count", terms.axis), terms.dtype) if terms.axis else 1
    return b.stated(divide(b.mul(loss, samples), total(weight)), _unscaled_gradient, loss)


@lowers("MatrixL1Reg", "MatrixL2Reg")
def _norm(context: Context, node: Node) -> Value:
    x = context.dense(node.inputs[0])
    return total(b.apply("abs", x)) if node.op.name == "MatrixL1Reg" else sqrt(total(b.mul(x, x)))


@lowers("EpochAccumulator")
def _accumulator(context: Context, node: Node) -> Value:
    x = b.stop_gradient(context.dense(node.inputs[0]))
    if x.axis is None:
        return x
    return divide(b.reduce_rows("sum", x, None), b.cast(b.table("count", x.axis), x.dtype))


def _inverse_norm(x: Value) -> Value:
    return reciprocal(sqrt(b.reduce("sum", b.mul(x, x), keep=True)))


def _rotated(x: Value, distance: int) -> Value:
    """Row r holds row r + distance of the minibatch, which wraps around."""
    rows, count = b.rows(axis_of(x)), b.table("count", axis_of(x))
    count = b.where(b.gt(count, 0), count, 1)
    ahead = b.apply("remainder", b.constant(distance, DType.INDEX), count)
    return permute(x, *(b.apply("remainder", b.add(rows, shift), count) for shift in (ahead, b.sub(count, ahead))))


@lowers("CosDistance", "CosDistanceWithNegativeSamples")
def _cosine(context: Context, node: Node) -> Value:
    x, partner = flat_operand(context, node, 0), flat_operand(context, node, 1)
    inverse = _inverse_norm(partner)
    pairs = [(partner, inverse)]
    for negative in range(shape_of(node)[0] - 1):
        distance = node.attrs["shift"] + negative
        pairs.append((_rotated(partner, distance), _rotated(inverse, distance)))
    products = [b.mul(b.reduce("sum", b.mul(x, other), keep=True), scale) for other, scale in pairs]
    return b.mul(b.concat(products, 0), _inverse_norm(x))
