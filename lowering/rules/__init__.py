"""One rule for each operation of the node graph. Importing the modules registers their rules."""

from brainc.lowering.rules import (  # noqa: F401
    convolution,
    criteria,
    delays,
    dropout,
    dynamic,
    elementwise,
    normalization,
    ordered,
    pairs,
    pooling,
    products,
    ranking,
    reductions,
    regions,
    sources,
    stacks,
    views,
)
