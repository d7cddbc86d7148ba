"""Products with weights as generated code for a CPU, which wants the weights packed in panels of a few columns."""

from __future__ import annotations

from collections.abc import Callable

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Type, Value, rewrite

MOST_WEIGHTS = 128 * 128  # outside a loop, a product with more than these is left to the library


def is_by_weights(value: Value) -> bool:
    """Whether it multiplies each row's matrix by one that all rows share."""
    return isinstance(value.op, p.MatMul) and value.axis is not None and value.inputs[1].axis is None


def tiled(product: Value, panel_columns: Callable[[int], int]) -> Value:
    """Packing is only views, so it becomes an ordinary kernel, which a loop runs once before its first step."""
    assert isinstance(product.op, p.MatMul)
    real = product.dtype.computed_in
    x, weights = (b.cast(operand, real) for operand in product.inputs)
    x = b.transpose(x, (1, 0)) if product.op.transpose_a else x
    weights = b.transpose(weights, (1, 0)) if product.op.transpose_b else weights
    (depth, columns), width = weights.shape, panel_columns(real.bytes)
    count = -(-columns // width)
    padded = b.pad(weights, 1, 0, count * width - columns)
    panels = b.transpose(b.reshape(padded, (depth, count, width)), (1, 0, 2))
    result = Value(p.TiledProduct(), (x, panels), Type((x.shape[0], count * width), real, product.axis))
    return b.cast(b.narrow(result, 1, 0, columns), product.dtype)


def tile_small_products(graph: Graph, panel_columns: Callable[[int], int]) -> dict[str, Value]:
    def rule(value: Value) -> Value:
        is_small = is_by_weights(value) and value.inputs[1].type.size <= MOST_WEIGHTS
        return tiled(value, panel_columns) if is_small else value

    return rewrite(graph, rule)
