"""Products with weights as generated code for a CPU."""

from __future__ import annotations

from collections.abc import Callable

from brainc.lowering.ir import build as b
from brainc.lowering.ir import primitives as p
from brainc.lowering.ir.graph import Graph, Type, Value, rewrite

MOST_WEIGHTS = 2**20  # outside a loop, a product with more than these is left to the library, unless that is slow
_LEAST_SIDE = 64  # of such weights; narrower ones would not fill a panel
PanelColumns = Callable[[int, int], int]  # a tile's width, from the bytes of an element and the result's columns


def is_by_weights(value: Value) -> bool:
    """Whether it multiplies each row's matrix by one that all rows share."""
    return isinstance(value.op, p.MatMul) and value.axis is not None and value.inputs[1].axis is None


def tiled(product: Value, panel_columns: PanelColumns) -> Value:
    assert isinstance(product.op, p.MatMul)
    real = product.dtype.computed_in
    x, weights = (b.cast(operand, real) for operand in product.inputs)
    x = b.transpose(x, (1, 0)) if product.op.transpose_a else x
    op = p.TiledProduct(product.op.transpose_b, panel_columns(real.bytes, product.shape[1]))
    return b.cast(Value(op, (x, weights), Type(product.shape, real, product.axis)), product.dtype)


def _summed(product: Value) -> Value:
    real = product.dtype.computed_in
    operands = tuple(b.cast(operand, real) for operand in product.inputs)
    return b.cast(Value(p.SummedProduct(), operands, Type(product.shape, real)), product.dtype)


def tile_products(graph: Graph, panel_columns: PanelColumns, slow_library: bool = False) -> dict[str, Value]:
    """Those that are quicker as generated code."""

    def pays(weights: Value) -> bool:
        return weights.type.size <= MOST_WEIGHTS or (slow_library and min(weights.shape) >= _LEAST_SIDE)

    def rule(value: Value) -> Value:
        if is_by_weights(value) and pays(value.inputs[1]):
            return tiled(value, panel_columns)
        is_summed = isinstance(value.op, p.MatMul) and value.axis is None and value.inputs[0].axis is not None
        return _summed(value) if is_summed and pays(value) else value

    return rewrite(graph, rule)
