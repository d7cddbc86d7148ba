"""Error rates of a minibatch that is run in parts. A rate does not add up, but the three sums that it is made of do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from torch import Tensor

from brainc.driver.updates import placeholder
from brainc.dsl.network.graph import Node
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import DType, Graph
from brainc.lowering.lower import Lowering
from brainc.lowering.rules.speech.transcripts import error_rate
from brainc.runtime.backends import Backend, Function
from brainc.runtime.layout import Layouts

_SUMS = "sums of the error rates"
_SUMS_EACH = 3


class Rates:
    """Those among the measured nodes. `totals` names the tensor that has `sizes` numbers for the nodes in turn."""

    def __init__(self, nodes: Sequence[Node], sizes: Sequence[int], totals: str, backend: Backend) -> None:
        self._nodes, self._sizes, self._totals, self._backend = nodes, sizes, totals, backend
        self.nodes = [node for node in nodes if node.op.name == "EditDistanceError"]

    @property
    def additive(self) -> list[Node]:
        """What has to add up over the parts: the other nodes, and the rates' operands."""
        return [x for node in self._nodes for x in (node.inputs if node in self.nodes else [node])]

    def sums(self, lowering: Lowering) -> Graph:
        terms = [b.reshape(b.cast(x, DType.DOUBLE), (1,)) for node in self.nodes for x in lowering.ratios[node.name]]
        return {_SUMS: b.concat(terms, 0)} if terms else {}

    @cached_property
    def _mend(self) -> Function:
        totals = placeholder(self._totals, (sum(self._sizes),), DType.DOUBLE)
        sums = placeholder(_SUMS, (_SUMS_EACH * len(self.nodes),), DType.DOUBLE)
        found = [b.narrow(totals, 0, *bounds) for bounds in pairwise(accumulate(self._sizes, initial=0))]
        for number, node in enumerate(self.nodes):
            places = range(number * _SUMS_EACH, (number + 1) * _SUMS_EACH)
            found[self._nodes.index(node)] = error_rate(*(b.narrow(sums, 0, at, at + 1) for at in places))
        return self._backend.function({"mended": b.concat(found, 0)})

    def of_the_whole(self, added: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From the parts' results, added up."""
        results = dict(added)
        if self.nodes:
            given = {self._totals: results[self._totals], _SUMS: results.pop(_SUMS)}
            results[self._totals] = self._mend(given, Layouts({}, 1))["mended"]
        return results
