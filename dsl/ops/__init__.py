"""The operations that a node can have, by CNTK's names for them."""

from brainc.dsl.network.graph import Op
from brainc.dsl.ops import (
    convolution,
    criteria,
    crop,
    elementwise,
    lattices,
    leaves,
    normalization,
    ordered,
    pairs,
    pooling,
    products,
    reductions,
    sequences,
    stacks,
    transcripts,
    views,
)
from brainc.dsl.ops.older import others, sampling, words

_MODULES = (
    *(leaves, elementwise, views, crop, reductions, ordered, products, sequences, pairs),
    *(convolution, pooling, normalization, criteria, transcripts, lattices, stacks),
    *(words, sampling, others),
)
OPS: dict[str, Op] = {op.name: op for module in _MODULES for op in module.OPS}

# CNTK still takes these, in its scripts and its models.
FORMER_NAMES = {
    "Delay": "PastValue",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarDeNormalizationNode": "PerDimMeanVarDeNormalization",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RNN": "OptimizedRNNStack",
    "RowSlice": "Slice",
    "StableSigmoid": "Sigmoid",
    "Transpose": "TransposeDimensions",
}
