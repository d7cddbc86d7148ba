"""The operations that a node can have, by CNTK's names for them."""

from brainc.dsl.network.graph import Op
from brainc.dsl.ops import (
    convolution,
    criteria,
    crop,
    elementwise,
    leaves,
    normalization,
    ordered,
    pairs,
    pooling,
    products,
    reductions,
    sequences,
    stacks,
    views,
)

_MODULES = (
    *(leaves, elementwise, views, crop, reductions, ordered, products, sequences, pairs),
    *(convolution, pooling, normalization, criteria, stacks),
)
OPS: dict[str, Op] = {op.name: op for module in _MODULES for op in module.OPS}
