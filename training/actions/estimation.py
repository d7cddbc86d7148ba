"""Passes over a reader's data that estimate statistics: the one before training, and the action `bnstat`."""

from __future__ import annotations

import math
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

import numpy as np

from brainc.driver.bound import BoundNetwork, to_host, with_options
from brainc.driver.parameters import require_statistics
from brainc.driver.statistics import find_statistics, merged, moments_of
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch
from brainc.formats.models.opening import is_model, write_model
from brainc.formats.sequences import take
from brainc.lowering.rules.context import shape_of
from brainc.training.actions.evaluation import MINIBATCH_SIZE
from brainc.training.job import Job
from brainc.training.locking import holding
from brainc.training.readers.reader import START, Reader

PRECOMPUTE_SIZE = 256  # the least that is worth a wait for the device


def _own_shares(job: Job, minibatches: Iterable[Minibatch]) -> Iterator[Minibatch]:
    return (take(minibatch, *job.workers.share(len(minibatch.ids))) for minibatch in minibatches)


def precompute(job: Job, model: BoundNetwork, passes: Sequence[Sequence[Node]], size: int, samples: int | None) -> None:
    job.log.line(f"Precomputing --> {sum(map(len, passes))} PreCompute nodes found.")
    for nodes in passes:
        inputs = model.inputs([node.inputs[0] for node in nodes])
        reader = job.reader("reader", model.network, inputs, randomize=True, splitting=job.workers)
        with closing(reader.minibatches(max(size, PRECOMPUTE_SIZE), samples=samples)) as batches:
            shares = _own_shares(job, (batch.minibatch for batch in batches))
            model.set(find_statistics(model, nodes, shares, job.workers.gather))
    job.log.line("Precomputing --> Completed.")


def _endless(reader: Reader, size: int) -> Generator[Minibatch]:
    position = START
    while True:
        with closing(reader.minibatches(size, position, samples=None)) as batches:
            for batch in batches:
                position = batch.position
                yield batch.minibatch


def _estimate(job: Job, model: BoundNetwork, node: Node, minibatches: Iterable[Minibatch]) -> None:
    """The average of the minibatches' means and unbiased variances, in which each counts by its size."""
    shares = job.workers.gather(
        [found[node.name] for found in moments_of(model, [node], _own_shares(job, minibatches))]
    )
    wholes = [merged(parts) for parts in zip(*shares, strict=True)]
    if not (spread := [whole for whole in wholes if whole.count > 1]):
        help = "raise `minibatchSize`"
        raise error(f"`{node.name}` sees no minibatch with two values to take a variance of", node.span, help=help)
    variances = [whole.squares / (whole.count - 1) for whole in spread]
    variance = np.average(variances, axis=0, weights=[whole.count for whole in spread])
    everything = merged(wholes)
    samples = everything.count * node.inputs[1].type.size // node.type.size
    values = zip(node.inputs[3:], (everything.mean, variance, samples), strict=False)
    model.set({state.name: np.reshape(value, shape_of(state)) for state, value in values})


def bnstat(job: Job) -> None:
    block, network = job.block, job.network()
    path = block.get("newModelPath") or block.require("modelPath") + ".PBN"
    if os.path.isfile(path) and not is_model(path):
        raise error(f"the new model would replace {path}, which is no model", block.span, help="change `newModelPath`")
    nodes = [node for node in network.nodes if node.op.name == "BatchNormalization"]
    if not nodes:
        raise error("the model has no batch normalisation to estimate statistics for", block.span)
    require_statistics(network, nodes)
    model = BoundNetwork.for_training(network, nodes, job.precision, job.backend)
    reader = job.reader("reader", network, model.inputs(nodes), randomize=True, splitting=job.workers)
    minibatches = _endless(reader, block.get("minibatchSize", (MINIBATCH_SIZE,))[0])
    with job.log.bar("Estimating statistics") as advance, closing(minibatches):
        for done, node in enumerate(nodes, 1):
            job.log.line(f"Estimating Statistics --> {node.name}")
            _estimate(job, model, node, islice(minibatches, block.get("itersPerNode", 30)))
            advance(done / len(nodes))
    values = to_host(model.tensors)
    for warning in model.unfit_statistics(values):
        job.log.report(warning)
    if job.workers.writes:
        frozen = dict.fromkeys(("normalizationTimeConstant", "blendTimeConstant"), math.inf)
        with holding(path), with_options(nodes, frozen):
            write_model(path, network, values)
