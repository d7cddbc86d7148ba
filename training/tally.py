"""The running totals of the criteria and metrics."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from torch import Tensor

from brainc.driver.merging import Adder
from brainc.training.accumulating import Accumulation
from brainc.training.log import Score
from brainc.training.measuring import TOTALS, Measured


class Tally:
    """Adds up what was measured. A GPU's totals stay on the device until they are asked for."""

    def __init__(self, accumulation: Accumulation, add: Adder) -> None:
        self._accumulation, self._add = accumulation, add
        self._on_device: Mapping[str, Tensor] = {}
        self._totals, self._counts = [0.0] * sum(accumulation.sizes), [0] * len(accumulation.sizes)

    def note(self, measured: Measured) -> None:
        totals = measured.tensors[TOTALS]
        if self._add.backend.is_asynchronous:
            self._on_device = self._add(self._on_device, {TOTALS: totals})
        else:
            self._totals = list(map(operator.add, self._totals, totals.tolist()))
        self._counts = list(map(operator.add, self._counts, measured.counts))

    def scores(self) -> dict[str, Score]:
        totals = self._on_device[TOTALS].tolist() if self._on_device else self._totals
        return self._accumulation.scores(totals, self._counts)
