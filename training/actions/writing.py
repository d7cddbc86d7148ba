"""The `write` action: the values of some nodes for a reader's data, as text or through a `writer`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.parameters import require_statistics
from brainc.driver.parts import InParts
from brainc.driver.selection import Selection
from brainc.dsl.config.blocks import Block
from brainc.dsl.diagnostics.errors import error
from brainc.dsl.network.graph import Network, Node
from brainc.formats import atomic
from brainc.formats.data import Minibatch
from brainc.formats.files import counted
from brainc.formats.images.maps import read_labels
from brainc.formats.outputs.write_action import PRECISION, Format, NodeText
from brainc.formats.packing import flatten
from brainc.lowering.ir.graph import Axis
from brainc.runtime.layout import Layouts
from brainc.training.actions.inspection import show
from brainc.training.actions.speech_writers import Outputs, node_blocks
from brainc.training.job import Job
from brainc.training.readers.reader import START, Batch, require_built
from brainc.training.readers.sources import Source

_TEXTS = {
    "prologue": "prologue",
    "epilogue": "epilogue",
    "element_separator": "elementSeparator",
    "sample_separator": "sampleSeparator",
    "sequence_prologue": "sequencePrologue",
    "sequence_epilogue": "sequenceEpilogue",
    "sequence_separator": "sequenceSeparator",
}
Sink = Callable[[str], object]


def write(job: Job) -> None:
    block = job.block
    _refuse_unbuilt(block)
    if writer := block.get("writer"):
        require_built(writer)
        _write_utterances(job, writer, selection_of(job))
        return
    path, form, selection = block.require("outputPath"), _format(block), selection_of(job)
    texts = [NodeText(form, name, node.type.shape) for name, node in selection.outputs.items()]
    for text in texts:
        if form.type == "category" and form.labels and not text.has_labels:
            size = selection.outputs[text.name].type.size
            message = f"`{text.name}` has {size} classes and `labelMappingFile` {len(form.labels)} labels"
            job.log.warn(f"{message}, so numbers are written", block.get("format").span)

    require_statistics(selection.network, selection.roots)
    model, total = BoundNetwork(selection, job.backend, mixed=True), 0
    with ExitStack() as stack:
        batches, source = batches_of(job, selection, stack)
        read = [block.get("modelPath", ""), *([source.chunks.path, *source.files] if source else [])]
        texts = [replace(text, key_of=source.keys) for text in texts] if source and source.keys else texts
        sinks = [(text, _sink(path, text.name, read, stack)) for text in texts]
        for _, sink in sinks:
            sink(form.prologue)
        for number, (batch, compute) in enumerate(with_functions(batches, model, selection)):
            # On standard output each node's text follows all of the one before, so each goes through the parts alone.
            one_by_one = path == "-" and len(compute.split(batch.minibatch)) > 1
            for together in [[sink] for sink in sinks] if one_by_one else [sinks]:
                _write_minibatch(compute, batch.minibatch, number, together)
            total += batch.samples
            job.log.line(f"Minibatch[{number}]: ActualMBSize = {batch.samples}")
            if path == "-":
                show("\n")
        for _, sink in sinks:
            sink(form.epilogue)
    job.log.line(f"Written to {path}*")
    job.log.line(f"Total Samples Evaluated = {total}")


def selection_of(job: Job) -> Selection:
    network = job.network()
    if os.path.isfile(job.block.get("modelPath", "")):
        job.warn_if_untrained(network, "runs")
    return Selection(network, _outputs(job, network), job.precision)


def _write_utterances(job: Job, writer: Block, selection: Selection) -> None:
    blocks = node_blocks(writer, selection.outputs.values())
    require_statistics(selection.network, selection.roots)
    model, total, done = BoundNetwork(selection, job.backend, mixed=True), 0, 0
    with ExitStack() as stack:
        batches, source = batches_of(job, selection, stack)
        assert source  # the nodes have axes, which come from inputs
        writers = dict(zip(selection.outputs, map(Outputs(job, writer, source, stack).open, blocks), strict=True))
        for batch, compute in with_functions(batches, model, selection):
            for results, layouts, part in compute(batch.minibatch):
                # An utterance that is left out keeps its line in the writer's script.
                utterances = part.ids.tolist() if source.listed else range(done, done + len(part.ids))
                for name, write_one in writers.items():
                    sequences = sequences_of(results[name], layouts, compute.axes[name])
                    for utterance, frames in zip(utterances, sequences, strict=True):
                        write_one(utterance, frames)
                done += len(part.ids)
            total += batch.samples
    job.log.line(f"Written {counted(done, 'utterance')}")
    job.log.line(f"Total Samples Evaluated = {total}")


def with_functions(
    batches: Iterable[Batch], model: BoundNetwork, selection: Selection
) -> Iterator[tuple[Batch, InParts]]:
    """Each minibatch, and what computes the outputs. That is built once, as the first shows which inputs are sparse."""
    for number, batch in enumerate(batches):
        if not number:
            compute = InParts(model, selection.outputs, batch.minibatch, lambda lowering: lowering.exact)
        yield batch, compute


def sequences_of(result: Tensor, layouts: Layouts, axis: Axis | None) -> list[np.ndarray]:
    """Each with a row for each sample."""
    assert axis
    return np.split(flatten(result.cpu().numpy()), np.cumsum(layouts[axis].lengths)[:-1])


def _write_minibatch(
    compute: InParts, minibatch: Minibatch, number: int, sinks: Sequence[tuple[NodeText, Sink]]
) -> None:
    for place, (results, layouts, part) in enumerate(compute(minibatch)):
        for text, sink in sinks:
            array = results[text.name].cpu().numpy()
            if axis := compute.axes[text.name]:
                rows, lengths, ids = flatten(array), layouts[axis].lengths.tolist(), part.ids.tolist()
            elif place:
                continue
            else:  # as in CNTK, a matrix is one sequence of its columns
                rows = array.reshape(-1, (*text.shape, 1)[0])
                lengths, ids = [len(rows)], [0]
            for sequence in text.minibatch(number, rows, lengths, ids, continued=place > 0):
                sink(sequence)


def batches_of(job: Job, selection: Selection, stack: ExitStack) -> tuple[Iterable[Batch], Source | None]:
    """And what they come from. Nodes that need no input are written once."""
    if not selection.inputs:
        return [Batch(Minibatch({}, np.zeros(0, np.int64), 1.0), 0, START)], None
    block = job.block
    reader = job.reader("reader", selection.network, selection.inputs, randomize=False, in_order=True)
    batches = reader.minibatches(block.get("minibatchSize", (2048,))[0], samples=block.get("epochSize") or None)
    return stack.enter_context(closing(batches)), reader.source


def _sink(path: str, node: str, read: list[str], stack: ExitStack) -> Sink:
    if path == "-":
        return show
    if {"/", "\\", "\0"} & set(node):
        raise error(f"the name of the node `{node}` cannot be part of a file's name", help="write to `outputPath = -`")
    path = f"{path}.{node}"
    if os.path.realpath(path) in map(os.path.realpath, read):
        raise error(f"the results would replace {path}, which this command reads", help="choose another `outputPath`")
    with atomic.writing(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    file = stack.enter_context(atomic.replacing(path))
    return lambda text: file.write(text.encode(errors="replace"))


def _outputs(job: Job, network: Network) -> dict[str, Node]:
    named = job.named_nodes("outputNodeNames", network)
    if not (nodes := network.groups["output"] if named is None else named):
        help = "name some in `outputNodeNames`, or in the network's `outputNodes`"
        raise error(f"{job.block.title} has no nodes to write", job.block.span, help=help)
    return {node.name: node for node in nodes}


def _format(block: Block) -> Format:
    keys = block.get("format")
    if keys is None:
        return Format()
    kind, precision = keys.get("type", "real"), keys.get("precisionFormat", "")
    if not PRECISION.fullmatch(precision):
        raise keys.find("precisionFormat").error("`precisionFormat` must be a width, a precision or both, as in `8.3`")
    path = keys.get("labelMappingFile") if kind != "real" else None
    texts = {field: keys.find(key).text for field, key in _TEXTS.items() if keys.get(key) is not None}
    labels = read_labels(path) if path else ()
    return Format(kind, labels, keys.get("transpose", True), precision, keys=block.get("writeSequenceKey"), **texts)


def _refuse_unbuilt(block: Block) -> None:
    if setting := block.get("nodeUnitTest") and block.find("nodeUnitTest"):
        raise error("`nodeUnitTest` is not supported", setting.key_span, help="`brainc run --grad` gives gradients")
