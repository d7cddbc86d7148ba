"""The action `write` with an `LUSequenceWriter`: the best labels of each sample, and a line for each sequence."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from brainc.driver.bound import BoundNetwork
from brainc.driver.parameters import require_statistics
from brainc.dsl.config.blocks import Block
from brainc.dsl.config.older_keys import LU_WRITER
from brainc.dsl.diagnostics.errors import error, suggest
from brainc.dsl.network.graph import Node
from brainc.formats.images.maps import read_labels
from brainc.training.actions import writing
from brainc.training.actions.speech_writers import Outputs
from brainc.training.job import Job


def write(job: Job) -> None:
    """Any other writer is the usual action's."""
    writer = job.block.get("writer")
    if not writer or writer.section is not LU_WRITER:
        writing.write(job)
        return
    selection = writing.selection_of(job)
    blocks = {name: _block_of(writer, node) for name, node in selection.outputs.items()}
    labels = {name: read_labels(block.require("token")) for name, block in blocks.items()}
    require_statistics(selection.network, selection.roots)
    model, total = BoundNetwork(selection, job.backend, mixed=True), 0
    with ExitStack() as stack:
        batches, source = writing.batches_of(job, selection, stack)
        assert source  # the nodes have axes, which come from inputs
        outputs = Outputs(job, writer, source, stack, also_read=[block.get("token") for block in blocks.values()])
        files = {name: outputs.file(block.require("file"), block.span_of("file")) for name, block in blocks.items()}
        for batch, compute in writing.with_functions(batches, model, selection):
            for results, layouts, _ in compute(batch.minibatch):
                for name, file in files.items():
                    for sequence in writing.sequences_of(results[name], layouts, compute.axes[name]):
                        file.write(_line(sequence, labels[name], blocks[name].get("nbest", 1)).encode())
            total += batch.samples
    job.log.line(f"Total Samples Evaluated = {total}")


def _block_of(writer: Block, node: Node) -> Block:
    blocks = {name.lower(): block for name, block in writer.named_blocks().items()}
    if node.name.lower() not in blocks:
        help = suggest(node.name, blocks) or f"add `{node.name} = {{ file = ...; token = ... }}`"
        raise error(f"{writer.title} has no block for the node `{node.name}`", writer.span, help=help)
    if not node.type.axis:
        raise error(f"`{node.name}` has no value for each sequence", node.span, help="write it to `outputPath`")
    return blocks[node.name.lower()]


def _line(scores: np.ndarray, labels: Sequence[str], count: int) -> str:
    """As in CNTK, values beyond the labels do not count, and of several labels none with a score of 0 is written."""
    scores = scores[:, : len(labels)]
    if count == 1:
        chosen = scores.argmax(axis=1)
    else:
        best = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        chosen = best[np.take_along_axis(scores, best, axis=1) != 0]
    return "".join(f"{labels[k]} " for k in chosen.tolist()) + "\n"
