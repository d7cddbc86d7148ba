"""Finds the node where a NaN began."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from brainc.dsl.diagnostics import Diagnostic, Error
from brainc.dsl.graph import Node
from brainc.formats.data import Minibatch
from brainc.lowering.lower import INPUTS, PARAMETER, lower
from brainc.training.measuring import Measurer, Phase
from brainc.training.model import with_options

ADVICE = "lower the learning rate, or set `clippingThresholdPerSample`"
_AT_ONCE = 64  # nodes whose values are held together


class NotANumber(Error):
    """Training has met a NaN."""

    def keeping(self, path: str) -> Error:
        first = self.diagnostics[0]
        return Error(replace(first, notes=(*first.notes, f"the last good model is {path}")))


def in_parameter(node: Node, where: str) -> NotANumber:
    message = f"training has stopped {where}: the parameter `{node.name}` is no longer finite"
    notes = ("its gradient or its update produced that, while the criterion was still a number",)
    return NotANumber(Diagnostic(message, node.span, notes=notes, help=ADVICE))


def _faults(measurer: Measurer, minibatch: Minibatch, size: int, phase: Phase, seed: int) -> list[tuple[str, int, int]]:
    """For each node and part: how many samples have a NaN, and whether it has an infinity."""
    model, found = measurer.model, []
    nodes = [node for node in measurer.needed if node.op.has_value and not node.type.sparse]
    for start in range(0, len(nodes), _AT_ONCE):
        outputs = {node.name: node for node in nodes[start : start + _AT_ONCE]}
        with with_options(model.normalizations, dict(phase.normalization)):
            values = lower(model.network, outputs, model.precision, model.feeds(minibatch), phase.mode).exact
        function = model.backend.function(values)
        for tensors, layouts in measurer.each_part(minibatch, size, phase, seed):
            for name, tensor in function(tensors, layouts).items():
                array = tensor.cpu().numpy()
                rows = np.isnan(array).reshape(-1, values[name].type.size).any(1)
                found.append((name, int(rows.sum()), int(np.isinf(array).any())))
    return found


def _first(nodes: Iterable[Node], rows: dict[str, int]) -> Node | None:
    """Within a cycle every node may hold NaN, and the one where it began has more of them than its inputs."""
    spoilt = [node for node in nodes if rows.get(node.name)]
    clean = (node for node in spoilt if not any(rows.get(x.name) for x in node.inputs))
    begins = (node for node in spoilt if all(rows.get(x.name, 0) < rows[node.name] for x in node.inputs))
    return next(clean, None) or next(begins, None) or next(iter(spoilt), None)


def blame(measurer: Measurer, minibatch: Minibatch, size: int, phase: Phase, seed: int, where: str) -> NotANumber:
    rows: dict[str, int] = {}
    infinite = set()
    for share in measurer.workers.gather(_faults(measurer, minibatch, size, phase, seed)):
        for name, count, has_infinity in share:
            rows[name] = rows.get(name, 0) + count
            infinite |= {name} if has_infinity else set()
    criterion = measurer.nodes[0]
    running = {state for node in measurer.model.normalizations for state in node.inputs[3:]}
    rows = {node.name: rows.get(node.name, 0) for node in measurer.needed if node not in running}  # already updated
    node = _first(measurer.needed, rows) or criterion
    if node.op.name == PARAMETER:
        return in_parameter(node, where)
    message = (
        f"training has stopped {where}: `{criterion.name}` is NaN, which `{node.name}` ({node.title}) produced first"
    )
    overflow = next((x for x in measurer.needed if x.name in infinite), None)
    notes = (f"the first node with an infinite value is `{overflow.name}`",) if overflow else ()
    help = "check the data" if node.op.name in INPUTS else ADVICE
    return NotANumber(Diagnostic(message, node.span, notes=notes, help=help))
