"""`brainc run --check-nan`: looks at every node before a pass over the data, and at the results after it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from brainc.driver.bound import BoundNetwork
from brainc.driver.nans.evidence import Evidence, evidence_for, titled
from brainc.driver.nans.gradients import first_in_gradient
from brainc.driver.nans.search import NAN, Data, Finding, Grader, to_numpy
from brainc.driver.selection import Graphs, is_learnable
from brainc.dsl.diagnostics.errors import Diagnostic, Error
from brainc.dsl.network.graph import Node
from brainc.formats.data import Minibatch
from brainc.lowering.lower import INPUTS, PARAMETER


class NanCheck:
    """Each of its methods raises `Error` about the first NaN that it finds. `first` shows which inputs come sparse."""

    def __init__(self, bound: BoundNetwork, first: Minibatch) -> None:
        self._selection, self._bound, self._first = bound.selection, bound, first

    def _probe(self, nodes: Sequence[Node]) -> Grader:
        return Grader(self._bound, nodes, self._first)

    def nodes(self, nodes: Sequence[Node], minibatches: Iterable[Minibatch]) -> None:
        """Reads on after a NaN, so that the node that is named does not depend on the size of the minibatches."""
        probe, spoilt = self._probe(nodes), set[Node]()
        first: tuple[Finding, Data] | None = None
        for minibatch in minibatches:
            data = Data(*self._bound.supply(minibatch))
            if finding := probe.first_nan(data):
                first = first if first and first[0].rank <= finding.rank else (finding, data)
                spoilt.update(node for node in nodes if finding.grades.get(node, NAN) == NAN)
        if first is None:
            return
        node, evidence = first[0].spot.node, evidence_for(first[0], probe, first[1])
        if node.op.name in INPUTS:
            raise _error(node, f"the input `{node.name}` holds a NaN", evidence, "correct the data file")
        if node.op.name == PARAMETER:
            kind = "parameter" if is_learnable(node) else "constant"
            help = "" if node.options.get("literal") else "give it other values with --params"
            raise _error(node, f"the {kind} `{node.name}` holds a NaN", evidence, help)
        outputs = self._selection.roots
        if set(nodes).issuperset(outputs) and spoilt.isdisjoint(outputs):
            evidence = evidence._replace(notes=(*evidence.notes, "it goes no further: a later node leaves it out"))
        raise _error(node, f"{titled(node)} makes the first NaN", evidence)

    def results(self, results: Mapping[str, Tensor], graphs: Graphs, data: Data) -> None:
        """Once `nodes` has passed, only a gradient should be able to hold a NaN."""
        if (name := next((name for name, x in results.items() if np.isnan(to_numpy(x)).any()), None)) is None:
            return
        if graphs.differentiated and name in graphs.wanted:
            network, probe = self._selection.network, self._probe(self._selection.nodes)
            if found := first_in_gradient(network, graphs.differentiated, graphs.wanted, name, probe, data):
                node, evidence = found
                evidence = evidence._replace(notes=(*evidence.notes, f"no node's value is NaN, but `{name}` is"))
                raise _error(node, f"the gradient through {titled(node)} makes the first NaN", evidence)
        note = "the back end orders the arithmetic in its own way, which matters for infinite or very large values"
        raise self._in_result(name, "holds a NaN, though no node makes one when it is computed alone", note)

    def total(self, name: str, total: Tensor) -> None:
        """Of a gradient that was summed over the minibatches."""
        if np.isnan(to_numpy(total)).any():
            raise self._in_result(name, "holds a NaN", "it is inf for some minibatches, and -inf for others")

    def _in_result(self, name: str, fault: str, note: str) -> Error:
        node = self._selection.outputs.get(name) or self._selection.network.find(name.removeprefix("grad."))
        return Error(Diagnostic(f"`{name}` {fault}", node.span, notes=(note,)))


def _error(node: Node, message: str, evidence: Evidence, help: str = "") -> Error:
    found = node.site.diagnostic(f"{message}, at {evidence.place}" if evidence.place else message, evidence.labels)
    return Error(replace(found, notes=(*evidence.notes, *found.notes), help=evidence.help or help))
