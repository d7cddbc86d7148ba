"""Made-up data that a network accepts, for `brainc bench`."""

from __future__ import annotations

import numpy as np

from brainc.driver.parameters import host_type
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Node
from brainc.formats.data import Csr, Minibatch, Samples
from brainc.lowering.rules.context import shape_of

MOST_RANDOM_VALUES = 2**31


def random_minibatch(selection: Selection, sequences: int, length: int) -> Minibatch:
    """Every axis gets the same lengths, so that axes which the network brings together agree."""
    values = sequences * length * max(sum(1 if n.type.sparse else n.type.size for n in selection.inputs), 1)
    if values > MOST_RANDOM_VALUES:
        raise error(f"the random data would have {values:,} values", help="lower --sequences or --length")
    random, real = np.random.default_rng(0), host_type(selection.precision)
    spread = random.integers(0, length // 2 + 1, sequences // 2)
    lengths = random.permutation(length + np.concatenate([spread, -spread, np.zeros(sequences % 2, np.int64)]))
    rows = sequences * length
    indices = selection.indices
    conditions = {n.inputs[0] for n in selection.nodes if n.op.name == "Where"}

    def data(node: Node) -> np.ndarray | Csr:
        shape = (rows, *shape_of(node))
        if node.type.sparse:
            return Csr(np.arange(rows + 1), random.integers(0, node.type.size, rows), np.ones(rows, real))
        if node in indices:
            return np.zeros(shape, real)  # the one index that is always in range
        return random.integers(0, 2, shape).astype(real) if node in conditions else random.standard_normal(shape, real)

    return Minibatch({node.name: Samples(data(node), lengths) for node in selection.inputs}, np.arange(sequences), 1)
