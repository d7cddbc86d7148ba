"""The `write` action: the values of some nodes for a reader's data, as text."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import torch

from brainc.dsl.config.blocks import Block
from brainc.dsl.config.config import Command, Config
from brainc.dsl.diagnostics import Diagnostic, error, suggest
from brainc.dsl.graph import Network, Node
from brainc.formats import atomic
from brainc.formats.data import Minibatch, Stream
from brainc.formats.image_maps import read_labels
from brainc.formats.packing import flatten
from brainc.formats.written import PRECISION, Format, NodeText
from brainc.lowering.context import shape_of
from brainc.lowering.values import PRECISIONS
from brainc.runtime.backends import Backend, Function, default_device
from brainc.training.evaluation import require_statistics
from brainc.training.feeding import host_type
from brainc.training.inspection import log, show, warn
from brainc.training.job import untrained
from brainc.training.model import Model
from brainc.training.readers import START, Batch, open_reader
from brainc.training.selection import Selection

_TEXTS = {
    "prologue": "prologue",
    "epilogue": "epilogue",
    "element_separator": "elementSeparator",
    "sample_separator": "sampleSeparator",
    "sequence_prologue": "sequencePrologue",
    "sequence_epilogue": "sequenceEpilogue",
    "sequence_separator": "sequenceSeparator",
}
Report = Callable[[Diagnostic], None]
Result = tuple[np.ndarray, list[int], list[int]]  # flat rows, and the sequences' lengths and ids


def write(config: Config, command: Command, backend: str) -> None:
    block, report = command.block, partial(warn, config)
    _refuse_unbuilt(block)
    path, form, network = block.require("outputPath"), _format(block), config.network(command)
    for warning in untrained(block, network, "runs") if os.path.isfile(block.get("modelPath", "")) else ():
        report(warning)
    selection = Selection(network, _outputs(block, network, report), PRECISIONS[config.top.get("precision", "float")])
    texts = [NodeText(form, name, node.type.shape) for name, node in selection.outputs.items()]
    for text in texts:
        if form.type == "category" and form.labels and not text.has_labels:
            size = selection.outputs[text.name].type.size
            message = f"`{text.name}` has {size} classes and `labelMappingFile` {len(form.labels)} labels"
            report(Diagnostic(f"{message}, so numbers are written", block.get("format").span, severity="warning"))

    device = torch.device("cpu") if block.get("deviceId") == -1 else default_device()
    compute, total = _Computer(selection, Backend.choose(backend, device)), 0
    with ExitStack() as stack:
        batches, read = _batches(block, selection, stack, report)
        sinks = [_sink(path, text.name, [*read, block.get("modelPath", "")], stack) for text in texts]
        for sink in sinks:
            sink(form.prologue)
        for number, batch in enumerate(batches):
            results = compute(batch.minibatch)
            for text, sink in zip(texts, sinks, strict=True):
                sink("".join(text.minibatch(number, *results[text.name])))
            total += batch.samples
            log(f"Minibatch[{number}]: ActualMBSize = {batch.samples}")
            if path == "-":
                show("\n")
        for sink in sinks:
            sink(form.epilogue)
    log(f"Written to {path}*\nTotal Samples Evaluated = {total}")


class _Computer:
    """Its function is built for the first minibatch, which shows the inputs that are fed sparsely."""

    def __init__(self, selection: Selection, backend: Backend) -> None:
        roots = list(selection.outputs.values())
        require_statistics(selection.network, roots)
        self._selection, self._model = selection, Model(selection.network, roots, selection.precision, backend)
        self._function: Function | None = None

    @torch.no_grad()
    def __call__(self, minibatch: Minibatch) -> dict[str, Result]:
        selection, model = self._selection, self._model
        if self._function is None:
            self._values = selection.graphs(model.feeds(minibatch)).outputs
            self._function = model.backend.function(self._values)
        tensors, layouts = model.supply(selection.inputs, minibatch)
        results: dict[str, Result] = {}
        for name, tensor in self._function(tensors, layouts).items():
            array, axis = tensor.cpu().numpy(), self._values[name].axis
            if axis:
                results[name] = flatten(array), layouts[axis].lengths.tolist(), minibatch.ids.tolist()
            else:  # as in CNTK, a matrix is one sequence of its columns
                rows = array.reshape(-1, (*selection.outputs[name].type.shape, 1)[0])
                results[name] = rows, [len(rows)], [0]
        return results


def _batches(block: Block, selection: Selection, stack: ExitStack, report: Report) -> tuple[Iterable[Batch], list[str]]:
    """And the files that they come from. Nodes that need no input are written once."""
    if not selection.inputs:
        return [Batch(Minibatch({}, np.zeros(0, np.int64), 1.0), 0, START)], []
    aliases = selection.network.aliases
    streams = [
        Stream(node.name, shape_of(node), node.type.sparse, tuple(name for name in aliases if aliases[name] is node))
        for node in selection.inputs
    ]
    dtype = host_type(selection.precision)
    reader = open_reader(
        block.require("reader"), streams, dtype, randomize_by_default=False, warn=report, in_order=True
    )
    batches = reader.minibatches(block.get("minibatchSize", (2048,))[0], samples=block.get("epochSize") or None)
    return stack.enter_context(closing(batches)), [reader.path]


def _sink(path: str, node: str, read: list[str], stack: ExitStack) -> Callable[[str], object]:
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


def _outputs(block: Block, network: Network, report: Report) -> dict[str, Node]:
    def named() -> Iterator[Node]:
        known, setting = network.aliases | network.by_name, block.find("outputNodeNames")
        for item in setting.items() if setting else ():
            if item.text in known:
                yield known[item.text]
            else:
                message = f"the network has no node `{item.text[:100]}`, so `outputNodeNames` leaves it out"
                report(Diagnostic(message, item.span, help=suggest(item.text[:100], known), severity="warning"))

    nodes = list(named()) if block.get("outputNodeNames") else network.groups["output"]
    if not nodes:
        help = "name some in `outputNodeNames`, or in the network's `outputNodes`"
        raise error(f"{block.title} has no nodes to write", block.span, help=help)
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
    if setting := block.find("writer"):
        raise error("`writer` is not supported", setting.key_span, help="write text with `outputPath` and `format`")
    if setting := block.get("nodeUnitTest") and block.find("nodeUnitTest"):
        raise error("`nodeUnitTest` is not supported", setting.key_span, help="`brainc run --grad` gives gradients")
