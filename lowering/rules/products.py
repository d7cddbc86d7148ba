"""`Times` and `TransposeTimes`. With shapes reversed, A * B is the (n, k) matrix B times the (k, m) matrix A."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Value
from brainc.lowering.rules.context import Context, Lowered, lowers
from brainc.lowering.sparse import Sparse


def _dense_product(x: Value, weights: Value, transposed: bool, stored: DType) -> Value:
    k, m = weights.shape[::-1] if transposed else weights.shape
    n = x.type.size // k
    if m == 1 or k == 1 or (n == 1 and weights.axis):
        # No number is used twice in a sample, so a library has nothing to gain, and these fuse.
        matrix = b.transpose(weights, (1, 0)) if transposed else weights
        return b.reduce("sum", b.mul(b.reshape(x, (n, k, 1)), matrix), [1])
    result = b.matmul(b.cast(b.reshape(x, (n, k)), stored), b.cast(weights, stored), transpose_b=transposed)
    return b.cast(result, x.dtype)


def product(x: Lowered, weights: Value, transposed: bool, stored: DType) -> Value:
    """x times `weights`, which is (k, m), or (m, k) if `transposed`."""
    if isinstance(x, Value):
        return _dense_product(x, weights, transposed, stored)
    of_dense = partial(_dense_product, weights=weights, transposed=transposed, stored=stored)
    return x.times(b.transpose(weights, (1, 0)) if transposed else weights, of_dense)


def _drawn_rows(context: Context, sample: Node, table: Value) -> Value:
    """The product of a `RandomSample` with a table that has a row for each class."""
    classes = b.spread(context.drawn[sample], table.axis)
    return b.gather(table, b.rows(table.axis) if table.axis else None, classes)


@lowers("Times", "TransposeTimes")
def _times(context: Context, node: Node) -> Value:
    left, right = node.inputs
    transposed = node.op.name == "TransposeTimes"
    k = math.prod(right.type.shape[: 1 if transposed else node.attrs["contracted"]])
    m, n = left.type.size // k, right.type.size // k
    axis = context.axis(node)

    picks = [y in context.drawn and y.type.shape[0] == k and not (axis and axis.pairing) for y in node.inputs]
    if picks[0] and transposed:
        table = b.transpose(b.reshape(context.operand(node, 1), (n, k)), (1, 0))
        return b.transpose(_drawn_rows(context, left, table), (1, 0))
    if picks[1] and not transposed:
        return _drawn_rows(context, right, b.reshape(context.operand(node, 0), (k, m)))

    # Inside a loop the other operand follows from the state, and a step cannot read it entry by entry.
    a, x = (context.dense(y) if node in context.loop_axes else context.values[y] for y in (left, right))
    if isinstance(a, Sparse) and a.axis == axis and not isinstance(x, Sparse):
        matrix = b.reshape(context.operand(node, 1), (n, k))
        if transposed or m == 1:
            return b.transpose(product(a, matrix, True, context.stored), (1, 0))
        if not a.moves:
            by_column = b.add(b.mul(b.apply("remainder", a.indices, m), k), b.apply("quotient", a.indices, m))
            return b.transpose(product(replace(a, indices=by_column), matrix, True, context.stored), (1, 0))
    weights = b.reshape(context.operand(node, 0), (m, k) if transposed else (k, m))
    stays_sparse = isinstance(x, Sparse) and x.axis == axis
    return product(x if stays_sparse else context.operand(node, 1), weights, transposed, context.stored)


@lowers("KhatriRaoProduct")
def _outer(context: Context, node: Node) -> Value:
    left, right = context.operand(node, 0), context.operand(node, 1)
    return b.mul(b.reshape(left, (left.type.size,)), b.reshape(right, (right.type.size, 1)))
