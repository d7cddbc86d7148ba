"""What training says when it meets a NaN."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from brainc.driver.bound import with_options
from brainc.driver.nans.evidence import Evidence, evidence_for, titled
from brainc.driver.nans.search import Data, Grader
from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch
from brainc.lowering.lower import INPUTS, PARAMETER
from brainc.training.measuring import Measurer, Phase

ADVICE = "lower the learning rate, or set `clippingThresholdPerSample`"


class NotANumber(Error):
    """Training has met a NaN."""

    def keeping(self, path: str) -> Error:
        first = self.diagnostics[0]
        return Error(replace(first, notes=(*first.notes, f"the last good model is {path}")))


def in_parameter(node: Node, where: str) -> NotANumber:
    message = f"training has stopped {where}: the parameter `{node.name}` is no longer finite"
    notes = ("its gradient or its update produced that, while the criterion was still a number",)
    return NotANumber(Diagnostic(message, node.span, notes=notes, help=ADVICE))


class _Suspect(NamedTuple):
    rank: int
    name: str
    evidence: Evidence


def _suspects(measurer: Measurer, minibatch: Minibatch, size: int, phase: Phase, seed: int) -> list[_Suspect]:
    """One for each of this worker's parts of the minibatch that has a NaN."""
    model, found = measurer.model, []
    running = set(model.running)  # the step has updated these
    nodes = [node for node in measurer.needed if node not in running]
    with with_options(model.normalizations, dict(phase.normalization)):
        probe = Grader(model, nodes, minibatch, phase.mode)
    for data in map(Data._make, measurer.each_part(minibatch, size, phase, seed)):
        if finding := probe.first_nan(data):
            found.append(_Suspect(finding.rank, finding.spot.node.name, evidence_for(finding, probe, data)))
    return found


def nan_in_minibatch(
    measurer: Measurer, minibatch: Minibatch, size: int, phase: Phase, seed: int, where: str
) -> NotANumber:
    criterion = measurer.nodes[0]
    shares = measurer.workers.gather(_suspects(measurer, minibatch, size, phase, seed))
    summed = _Suspect(0, criterion.name, Evidence(""))  # infinities of both signs, which met only in the total
    _, name, evidence = min((x for share in shares for x in share), key=lambda x: x.rank, default=summed)
    node = measurer.model.network.by_name[name]
    if node.op.name == PARAMETER:
        return in_parameter(node, where)
    message = f"training has stopped {where}: `{criterion.name}` is NaN, which {titled(node)} produced first"
    notes = evidence.notes
    if evidence.place:
        counted = "; samples count from the start of this piece of the sequence" if phase.mode.streaming else ""
        notes = (f"it is at {evidence.place}{counted}", *notes)
    help = "check the data" if node.op.name in INPUTS else ADVICE
    return NotANumber(Diagnostic(message, node.span, evidence.labels, notes, help))
