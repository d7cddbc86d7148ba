"""The operations that a node can have, by CNTK's names for them."""

from brainc.dsl.ops import elementwise, leaves, products, reductions, sequences, views
from brainc.dsl.ops.base import Op

OPS: dict[str, Op] = {
    op.name: op for module in (leaves, elementwise, views, reductions, products, sequences) for op in module.OPS
}
