"""One rule for each operation of the node graph. Importing the modules registers their rules."""

from brainc.lowering.rules import (  # noqa: F401
    criteria,
    delays,
    dropout,
    dynamic,
    elementwise,
    normalization,
    ordered,
    pairs,
    products,
    ranking,
    reductions,
    sources,
    stacks,
    views,
)
from brainc.lowering.rules.images import convolution, pooling, regions  # noqa: F401
from brainc.lowering.rules.older import others, sampling, words  # noqa: F401
from brainc.lowering.rules.speech import lattices, transcripts  # noqa: F401
