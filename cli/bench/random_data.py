"""Made-up data that a network accepts, for `brainc bench`."""

from __future__ import annotations

import numpy as np

from brainc.cli.data import refuse_lattices
from brainc.driver.parameters import host_type
from brainc.driver.selection import Selection
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Node
from brainc.formats.data import Csr, Minibatch, Samples
from brainc.formats.sequences import runs
from brainc.lowering.rules.context import shape_of

MOST_RANDOM_VALUES = 2**31
_FRAMES_A_LABEL = 4


def random_minibatch(selection: Selection, sequences: int, length: int) -> Minibatch:
    """Every axis but a transcript's gets the same lengths, so that axes which the network brings together agree."""
    values = sequences * length * max(sum(1 if n.type.sparse else n.type.size for n in selection.inputs), 1)
    if values > MOST_RANDOM_VALUES:
        raise error(f"the random data would have {values:,} values", help="lower --sequences or --length")
    refuse_lattices(selection)
    random, real = np.random.default_rng(0), host_type(selection.precision)
    spread = random.integers(0, length // 2 + 1, sequences // 2)
    lengths = random.permutation(length + np.concatenate([spread, -spread, np.zeros(sequences % 2, np.int64)]))
    rows = sequences * length
    indices = selection.indices
    conditions = {n.inputs[0] for n in selection.nodes if n.op.name == "Where"}
    word_classes = {n.inputs[0] for n in selection.nodes if n.op.name == "ClassBasedCrossEntropyWithSoftmax"}
    transcripts = _transcripts(selection, lengths, random)

    def data(node: Node) -> np.ndarray | Csr:
        shape = (rows, *shape_of(node))
        if node.type.sparse:
            return Csr(np.arange(rows + 1), random.integers(0, node.type.size, rows), np.ones(rows, real))
        if node in word_classes:  # the first word, in a class of its own
            return np.tile(np.array([0, 0, 0, 1], real), rows).reshape(shape)
        if node in indices:
            return np.zeros(shape, real)  # the one index that is always in range
        return random.integers(0, 2, shape).astype(real) if node in conditions else random.standard_normal(shape, real)

    streams = {node.name: transcripts.get(node) or Samples(data(node), lengths) for node in selection.inputs}
    return Minibatch(streams, np.arange(sequences), 1)


def _transcripts(selection: Selection, frames: np.ndarray, random: np.random.Generator) -> dict[Node, Samples]:
    """For the labels of CTC: never the blank, and a label for every few frames."""
    real, found = host_type(selection.precision), {}
    axes = [node.type.axis for node in selection.inputs]
    for node in selection.nodes:
        if node.op.name == "CTC":
            labels = node.inputs[1]
            lengths = frames // _FRAMES_A_LABEL if axes.count(labels.type.axis) == 1 else frames
            values = np.ones(lengths.sum(), real)
        elif node.op.name == "ForwardBackward":
            labels, lengths = node.inputs[0].inputs[0], frames
            values = 1 + (runs(np.zeros_like(frames), frames) % _FRAMES_A_LABEL == 0).astype(real)
        else:
            continue
        classes = np.setdiff1d(np.arange(labels.type.size), [node.attrs["blank"]])
        if len(classes):
            found[labels] = Samples(
                Csr(np.arange(len(values) + 1), random.choice(classes, len(values)), values), lengths
            )
    return found
