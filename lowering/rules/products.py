"""`Times` and `TransposeTimes`. With shapes reversed, A * B is the (n, k) matrix B times the (k, m) matrix A."""

from __future__ import annotations

import math
from dataclasses import replace

from brainc.dsl.graph import Node
from brainc.lowering import build as b
from brainc.lowering.context import Context, lowers
from brainc.lowering.sparse import Sparse
from brainc.lowering.values import DType, Value


def _product(x: Value, weights: Value, transposed: bool, stored: DType) -> Value:
    """x times `weights`, which is (k, m), or (m, k) if `transposed`."""
    k, m = weights.shape[::-1] if transposed else weights.shape
    n = x.type.size // k
    if m == 1 or k == 1 or (n == 1 and weights.axis):
        # No number is used twice in a sample, so a library has nothing to gain, and these fuse.
        matrix = b.transpose(weights, (1, 0)) if transposed else weights
        return b.reduce("sum", b.mul(b.reshape(x, (n, k, 1)), matrix), [1])
    product = b.matmul(b.cast(b.reshape(x, (n, k)), stored), b.cast(weights, stored), transpose_b=transposed)
    return b.cast(product, x.dtype)


@lowers("Times", "TransposeTimes")
def _times(context: Context, node: Node) -> Value:
    left, right = node.inputs
    transposed = node.op.name == "TransposeTimes"
    k = math.prod(right.type.shape[: 1 if transposed else node.attrs["contracted"]])
    m, n = left.type.size // k, right.type.size // k
    axis = context.axis(node)

    def sparse_product(sparse: Sparse, matrix: Value, flipped: bool) -> Value:
        def of_dense(sample: Value) -> Value:
            return _product(b.broadcast(sample, sparse.shape), matrix, flipped, context.stored)

        return sparse.times(b.transpose(matrix, (1, 0)) if flipped else matrix, of_dense)

    a, x = context.values[left], context.values[right]
    if isinstance(a, Sparse) and a.axis == axis and not isinstance(x, Sparse):
        matrix = b.reshape(context.operand(node, 1), (n, k))
        if transposed or m == 1:
            return b.transpose(sparse_product(a, matrix, True), (1, 0))
        if not a.moves:
            by_column = b.add(b.mul(b.apply("remainder", a.indices, m), k), b.apply("quotient", a.indices, m))
            return b.transpose(sparse_product(replace(a, indices=by_column), matrix, True), (1, 0))
    weights = b.reshape(context.operand(node, 0), (m, k) if transposed else (k, m))
    if isinstance(x, Sparse) and x.axis == axis:
        return sparse_product(x, weights, transposed)
    return _product(context.operand(node, 1), weights, transposed, context.stored)
